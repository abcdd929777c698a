#include "checkpoint/writing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "checkpoint/catalog.h"
#include "checkpoint/state_file.h"
#include "formats/crc.h"
#include "formats/safetensors.h"
#include "system/clock.h"
#include "system/text.h"

#define WRITE_BYTES ((uint64_t)16 << 20)
#define DIRECT_FROM_BYTES ((uint64_t)1 << 20)

/* Bounds the unwritten pages, and so how long one sync goes without a sign of life. */
#define SYNC_BYTES ((uint64_t)256 << 20)

/* On a network file system a folder that another rank just made can look missing for a while, even
 * as mkdir says that it exists. */
static int create_file(const char *checkpoint, const char *path, th_pulse *pulse) {
    int64_t until = th_monotonic_ns() + pulse->timeout_ns;
    for (int64_t pause = TH_MILLISECOND;; pause += pause < TH_SECOND / 2 ? pause : 0) {
        int file = -1;
        /* What a killed save left under that name may be a link to a checkpoint's file. */
        if (th_begin_checkpoint(checkpoint) && th_remove_file(path)) {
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
        while (from < to) {
            uint64_t block = (from - item->offset) / tensors->block_bytes;
            uint64_t block_end = item->offset + (block + 1) * tensors->block_bytes;
            uint64_t part = (to < block_end ? to : block_end) - from;
            uint32_t *crc = &TH_ITEMS(uint32_t, tensors->crcs)[item->first_crc + block];
            *crc = th_crc(*crc, data + (from - out->done), part);
            from += part;
        }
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
static bool fill_file(output *out, th_staging *staging, th_tensors *tensors, th_file_seal *seal,
                      th_buffer *head) {
    th_error ignored; /* the first head was made, so only memory can be short */
    if (!write_data(out, staging, tensors)) {
        return false;
    }
    head->length = 0;
    if (!th_safetensors_write_head(head, tensors, &ignored)) {
        return false;
    }
    *seal = (th_file_seal){head->length + th_tensors_bytes(tensors),
                           th_crc(0, head->data, head->length)};
    return th_write_at(out->file, head->data, head->length, 0) &&
           ftruncate(out->file, (off_t)seal->bytes) == 0 && fsync(out->file) == 0;
}

bool th_write_data_file(th_staging *staging, th_tensors *tensors, th_data_file *file,
                        const char *checkpoint, th_error *error) {
    th_path path = th_join(checkpoint, th_data_file_name(file->kind, file->rank).text);
    th_buffer head = {0};
    bool ok = th_safetensors_write_head(&head, tensors, error);
    if (ok) {
        output out = {.file = create_file(checkpoint, path.text, &staging->saver->pulse),
                      .head_bytes = head.length};
        ok = out.file >= 0 &&
             th_close_file(out.file, fill_file(&out, staging, tensors, &file->seal, &head));
        if (!ok) {
            th_file_error(error, "write", path.text);
            th_remove_file(path.text); /* at once, since the logs need the room */
        }
    }
    th_buffer_free(&head);
    return ok;
}

static bool link_file(const th_data_file *file, const char *twin, const char *path) {
    th_state_file linked = {0};
    bool ok = th_remove_file(path) && link(twin, path) == 0 &&
              th_state_file_open(&linked, path, &file->seal, &(th_error){""}) == TH_SOUND &&
              th_sync_path(path);
    th_state_file_close(&linked);
    return ok;
}

static bool copy_file(output *out, const char *spare, th_pulse *pulse) {
    uint64_t size = 0;
    int source = th_open_to_read(spare, &size);
    char *piece = source >= 0 ? malloc(WRITE_BYTES) : NULL;
    bool ok = piece;
    while (ok && out->done < size) {
        size_t bytes = size - out->done < WRITE_BYTES ? size - out->done : WRITE_BYTES;
        ok = th_read_at(source, piece, bytes, out->done) && write_piece(out, piece, bytes);
        out->done += bytes;
        th_pulse_beat(pulse);
    }
    free(piece);
    return source >= 0 && th_close_file(source, ok) && fsync(out->file) == 0;
}

bool th_reuse_data_file(const th_data_file *file, const char *checkpoint, const char *twin,
                        const char *spare, th_pulse *pulse, th_error *error) {
    th_file_name name = th_data_file_name(file->kind, file->rank);
    th_path path = th_join(checkpoint, name.text);
    int trial = create_file(checkpoint, path.text, pulse);
    if (trial >= 0 && th_close_file(trial, true) &&
        link_file(file, th_join(twin, name.text).text, path.text)) {
        return true;
    }
    output out = {.file = create_file(checkpoint, path.text, pulse)};
    bool ok = out.file >= 0 &&
              th_close_file(out.file, copy_file(&out, th_join(spare, name.text).text, pulse));
    return ok ? th_verify_file(path.text, &file->seal, error) == TH_SOUND
              : th_file_error(error, "copy the frozen weights to", path.text);
}
