#include "checkpoint/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "checkpoint/catalog.h"
#include "formats/crc.h"
#include "formats/safetensors.h"
#include "system/clock.h"
#include "system/files.h"
#include "system/text.h"

#define WRITE_BYTES ((uint64_t)16 << 20)
#define DIRECT_FROM_BYTES ((uint64_t)1 << 20)

/* Bounds the unwritten pages, and so how long one sync goes without a sign of life. */
#define SYNC_BYTES ((uint64_t)256 << 20)

void th_snapshot_clear(th_snapshot *snapshot) {
    for (size_t i = 0; i < snapshot->file_count; i++) {
        th_tensors_free(&snapshot->files[i].tensors);
    }
    snapshot->file_count = 0;
}

th_tensors *th_snapshot_add_file(th_snapshot *snapshot, const char *name) {
    th_snapshot_file *file = &snapshot->files[snapshot->file_count++];
    *file = (th_snapshot_file){0};
    th_format(file->name.text, sizeof file->name.text, "%s", name);
    return &file->tensors;
}

uint64_t th_snapshot_bytes(const th_snapshot *snapshot) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < snapshot->file_count; i++) {
        bytes += th_round_to_block(th_tensors_bytes(&snapshot->files[i].tensors));
    }
    return bytes;
}

static bool has_own_copy(const th_stored *item) {
    return item->provider && item->provider->copy;
}

bool th_copy_tensor(const th_stored *item, void *destination, th_error *error) {
    if (item->bytes == 0) {
        return true;
    }
    if (!has_own_copy(item)) {
        memcpy(destination, item->tensor.data, item->bytes);
        return true;
    }
    const th_provider *provider = item->provider;
    th_tensor as_listed = item->tensor;
    as_listed.name = th_name_below(provider->name, as_listed.name);
    th_set_error(error, "no reason given");
    return provider->copy(provider->user, &as_listed, destination, error) ||
           th_set_error(error, "can't copy tensor \"%.300s\": %s", item->tensor.name,
                        error->message);
}

static th_copy_result copy_item(th_staging *staging, const th_stored *item, th_error *error) {
    if (!has_own_copy(item) || item->bytes == 0) {
        return th_staging_put(staging, item->tensor.data, item->bytes) ? TH_COPIED
                                                                       : TH_SAVER_GAVE_UP;
    }
    char *place = th_staging_place(staging, item->bytes);
    char *staged = place ? NULL : malloc(item->bytes);
    th_copy_result result = TH_PROVIDER_FAILED;
    if (!place && !staged) {
        th_set_error(error, "no memory to copy tensor \"%.300s\"", item->tensor.name);
    } else if (th_copy_tensor(item, place ? place : staged, error)) {
        th_staging_advance(staging, place ? item->bytes : 0);
        result =
            place || th_staging_put(staging, staged, item->bytes) ? TH_COPIED : TH_SAVER_GAVE_UP;
    }
    free(staged);
    return result;
}

th_copy_result th_snapshot_copy(th_snapshot *snapshot, th_error *error) {
    th_staging *staging = &snapshot->staging;
    th_copy_result result = TH_COPIED;
    for (size_t file = 0; result == TH_COPIED && file < snapshot->file_count; file++) {
        const th_tensors *tensors = &snapshot->files[file].tensors;
        for (size_t i = 0; result == TH_COPIED && i < tensors->count; i++) {
            result = copy_item(staging, &tensors->items[i], error);
        }
        if (result == TH_COPIED &&
            !th_staging_put(staging, NULL, th_round_to_block(staging->put) - staging->put)) {
            result = TH_SAVER_GAVE_UP;
        }
    }
    (result == TH_COPIED ? th_staging_publish : th_staging_cancel)(staging);
    return result;
}

/* On a network file system a folder that another rank just made can look missing for a while, even
 * as mkdir says that it exists. */
static int create_file(const char *checkpoint, const char *path, th_pulse *pulse) {
    int64_t until = th_monotonic_ns() + pulse->timeout_ns;
    for (int64_t pause = TH_MILLISECOND;; pause += pause < TH_SECOND / 2 ? pause : 0) {
        int file = -1;
        if (th_begin_checkpoint(checkpoint)) {
            file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
        }
        if (file >= 0 || (errno != ENOENT && errno != ESTALE) || th_monotonic_ns() > until) {
            return file;
        }
        th_sleep(pause);
        th_pulse_beat(pulse);
    }
}

typedef struct output {
    int file;
    bool direct;
    uint64_t head_bytes;
    uint64_t done;        /* bytes of data */
    size_t next_to_check; /* the first tensor whose checksum is incomplete */
} output;

/* Writing past the page cache is faster, spares the processor, and leaves the training data cached.
 * Not every file system can. */
static void set_direct(output *out, bool direct) {
    out->direct = fcntl(out->file, F_SETFL, direct ? O_DIRECT : 0) == 0 && direct;
}

static void add_to_checksums(output *out, th_tensors *tensors, const char *data, size_t bytes) {
    uint64_t end = out->done + bytes;
    for (; out->next_to_check < tensors->count; out->next_to_check++) {
        th_stored *item = &tensors->items[out->next_to_check];
        uint64_t from = item->offset > out->done ? item->offset : out->done;
        uint64_t to = item->offset + item->bytes < end ? item->offset + item->bytes : end;
        item->crc = th_crc(item->crc, data + (from - out->done), to - from);
        if (to < item->offset + item->bytes) {
            break;
        }
    }
}

static bool write_piece(output *out, const char *data, size_t bytes) {
    uint64_t offset = out->head_bytes + out->done;
    bool ok = th_write_at(out->file, data, bytes, offset);
    if (!ok && out->direct && errno == EINVAL) {
        set_direct(out, false);
        ok = th_write_at(out->file, data, bytes, offset);
    }
    bool sync_due = !out->direct && (out->done + bytes) / SYNC_BYTES > out->done / SYNC_BYTES;
    return ok && (!sync_due || fdatasync(out->file) == 0);
}

static bool write_data(output *out, th_staging *staging, th_tensors *tensors) {
    uint64_t padded = th_round_to_block(th_tensors_bytes(tensors));
    if (padded >= DIRECT_FROM_BYTES) {
        set_direct(out, true);
    }
    while (out->done < padded) {
        size_t bytes = 0;
        uint64_t left = padded - out->done;
        const char *data =
            th_staging_take(staging, left < WRITE_BYTES ? left : WRITE_BYTES, &bytes);
        errno = ECANCELED;
        if (!data || !write_piece(out, data, bytes)) {
            return false;
        }
        add_to_checksums(out, tensors, data, bytes);
        th_staging_release(staging, bytes);
        out->done += bytes;
    }
    if (out->direct) {
        set_direct(out, false);
    }
    return true;
}

/* The head goes in last, when the checksums that it holds are known. */
static bool fill_file(output *out, th_staging *staging, th_snapshot_file *file, th_buffer *head) {
    th_error ignored; /* the first head was made, so only memory can be short */
    if (!write_data(out, staging, &file->tensors)) {
        return false;
    }
    head->length = 0;
    if (!th_safetensors_write_head(head, &file->tensors, &ignored)) {
        return false;
    }
    file->seal = (th_file_seal){head->length + th_tensors_bytes(&file->tensors),
                                th_crc(0, head->data, head->length)};
    return th_write_at(out->file, head->data, head->length, 0) &&
           ftruncate(out->file, (off_t)file->seal.bytes) == 0 && fsync(out->file) == 0;
}

static bool write_file(th_staging *staging, th_snapshot_file *file, const char *checkpoint,
                       th_error *error) {
    th_path path = th_join(checkpoint, file->name.text);
    th_buffer head = {0};
    bool ok = th_safetensors_write_head(&head, &file->tensors, error);
    if (ok) {
        output out = {.file = create_file(checkpoint, path.text, &staging->saver->pulse),
                      .head_bytes = head.length};
        ok = out.file >= 0 && th_close_file(out.file, fill_file(&out, staging, file, &head));
        if (!ok) {
            th_file_error(error, "write", path.text);
            th_remove_file(path.text); /* at once, since the logs need the room */
        }
    }
    th_buffer_free(&head);
    return ok;
}

bool th_snapshot_write(th_snapshot *snapshot, const char *checkpoint, th_error *error) {
    for (size_t i = 0; i < snapshot->file_count; i++) {
        if (!write_file(&snapshot->staging, &snapshot->files[i], checkpoint, error)) {
            th_staging_cancel(&snapshot->staging);
            return false;
        }
    }
    return true;
}
