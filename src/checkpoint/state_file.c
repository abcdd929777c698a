#include "checkpoint/state_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "formats/crc.h"
#include "formats/safetensors.h"
#include "system/text.h"
#include "system/threads.h"

/* Small enough to be still in the processor's cache when its checksum is taken. */
#define CHUNK_BYTES ((size_t)256 << 10)
#define BYTES_A_READ ((uint64_t)8 << 20)
#define BYTES_A_THREAD ((uint64_t)4 << 20)

enum {
    MOST_THREADS = 4
};

static th_verdict damaged(const th_state_file *state, th_error *error) {
    th_set_error(error, "%s is damaged: %s", state->path.text, error->message);
    return TH_DAMAGED;
}

/* A file that is missing or too short is damage. Any other error says nothing about the file. */
static th_verdict unreadable(const th_state_file *state, th_error *error) {
    th_verdict verdict = errno == ENOENT || errno == ENODATA ? TH_DAMAGED : TH_UNUSABLE;
    if (errno == ENODATA) {
        th_set_error(error, "it is cut short");
        return damaged(state, error);
    }
    th_file_error(error, "read", state->path.text);
    return verdict;
}

static bool accept_head(th_state_file *state, const char *head, uint64_t size,
                        const th_file_seal *seal, th_error *error) {
    if (seal && th_crc(0, head, state->head_bytes) != seal->head_crc) {
        return th_set_error(error, "its list of tensors does not match the manifest's checksum");
    }
    if (!th_safetensors_read_head(head, state->head_bytes, size, &state->tensors, error)) {
        return false;
    }
    return !seal || (state->tensors.block_bytes > 0 && size == seal->bytes) ||
           th_set_error(error, "it is not the file that the manifest describes");
}

static th_verdict read_head(th_state_file *state, int file, uint64_t size, const th_file_seal *seal,
                            th_error *error) {
    char start[8];
    if (!th_read_at(file, start, sizeof start, 0)) {
        return unreadable(state, error);
    }
    if (!th_safetensors_head_bytes(start, size, &state->head_bytes, error)) {
        return damaged(state, error);
    }
    char *head = malloc(state->head_bytes);
    th_verdict verdict = TH_SOUND;
    if (!head || !th_read_at(file, head, state->head_bytes, 0)) {
        verdict = unreadable(state, error);
    } else if (!accept_head(state, head, size, seal, error)) {
        verdict = damaged(state, error);
    }
    free(head);
    return verdict;
}

th_verdict th_state_file_open(th_state_file *state, const char *path, const th_file_seal *seal,
                              th_error *error) {
    uint64_t size = 0;
    *state = (th_state_file){.path = th_absolute(path)};
    int file = th_open_to_read(path, &size);
    if (file < 0) {
        return unreadable(state, error);
    }
    th_verdict verdict = read_head(state, file, size, seal, error);
    close(file);
    return verdict;
}

th_verdict th_state_file_open_image(th_state_file *state, const th_buffer *image, th_error *error) {
    *state = (th_state_file){.path = {"the broadcast state"}, .image = image->data};
    bool ok = th_safetensors_head_bytes(image->data, image->length, &state->head_bytes, error) &&
              accept_head(state, image->data, image->length, NULL, error);
    return ok ? TH_SOUND : TH_UNUSABLE;
}

/* A stretch of a piece's bytes, and where those that are wanted go. */
typedef struct stretch {
    const th_state_file *state;
    const th_stored *piece;
    uint64_t begin;
    uint64_t end;
    uint64_t block_bytes; /* or 0, not to verify it */
    th_runs runs;         /* from the piece to the destination */
    char *destination;
} stretch;

static uint64_t smaller(uint64_t left, uint64_t right) {
    return left < right ? left : right;
}

static void add_stretches(th_buffer *reads, stretch whole) {
    uint64_t block = whole.block_bytes > 0 ? whole.block_bytes : 1;
    uint64_t most = (BYTES_A_READ + block - 1) / block * block;
    uint64_t end = smaller((whole.end + block - 1) / block * block, whole.piece->bytes);
    for (whole.begin -= whole.begin % block; whole.begin < end; whole.begin = whole.end) {
        whole.end = whole.begin + smaller(most, end - whole.begin);
        th_buffer_add(reads, &whole, sizeof whole);
    }
}

uint64_t th_add_reads(th_buffer *reads, const th_state_file *state, th_stored *piece,
                      const th_tensor *part) {
    th_runs runs = th_runs_between(&piece->tensor, part);
    if (runs.count * runs.bytes == 0) {
        return 0;
    }
    add_stretches(reads, (stretch){.state = state,
                                   .piece = piece,
                                   .begin = th_run_start(&runs, 0, 0),
                                   .end = th_run_start(&runs, 0, runs.count - 1) + runs.bytes,
                                   .block_bytes = piece->verified ? 0 : state->tensors.block_bytes,
                                   .runs = runs,
                                   .destination = part->data});
    /* Where one checksum covers a large tensor, each small part of it would cost a whole pass. */
    piece->verified = state->tensors.block_bytes > TH_CHECKED_BYTES;
    return runs.count * runs.bytes;
}

/* The first run that ends after a place in the piece. */
static uint64_t run_reaching(const th_runs *runs, uint64_t place) {
    uint64_t low = 0;
    for (uint64_t high = runs->count; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        if (th_run_start(runs, 0, middle) + runs->bytes <= place) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* Where a chunk can be read to without a copy, or NULL. */
static char *direct_place(const stretch *self, uint64_t begin, uint64_t bytes) {
    const th_runs *runs = &self->runs;
    uint64_t run = run_reaching(runs, begin);
    uint64_t start = run < runs->count ? th_run_start(runs, 0, run) : UINT64_MAX;
    return start <= begin && begin + bytes <= start + runs->bytes
               ? self->destination + th_run_start(runs, 1, run) + (begin - start)
               : NULL;
}

static void scatter(const stretch *self, const char *chunk, uint64_t begin, uint64_t end) {
    const th_runs *runs = &self->runs;
    for (uint64_t run = run_reaching(runs, begin); run < runs->count; run++) {
        uint64_t start = th_run_start(runs, 0, run);
        if (start >= end || !self->destination) {
            break;
        }
        uint64_t from = start > begin ? start : begin;
        memcpy(self->destination + th_run_start(runs, 1, run) + (from - start),
               chunk + (from - begin), smaller(start + runs->bytes, end) - from);
    }
}

/* What one thread has open. */
typedef struct cursor {
    const th_state_file *state;
    int file;
    char *scratch;
} cursor;

static bool fetch(cursor *at, const th_state_file *state, char *place, size_t bytes,
                  uint64_t offset) {
    if (state->image) {
        return memcpy(place, state->image + offset, bytes);
    }
    if (at->state != state) {
        uint64_t size = 0;
        if (at->file >= 0) {
            close(at->file);
        }
        at->state = state;
        at->file = th_open_to_read(state->path.text, &size);
        if (at->file < 0) {
            return false;
        }
        posix_fadvise(at->file, 0, 0, POSIX_FADV_SEQUENTIAL);
    }
    return th_read_at(at->file, place, bytes, offset);
}

static th_verdict read_block(const stretch *self, cursor *at, uint64_t begin, uint64_t end,
                             th_error *error) {
    const th_state_file *state = self->state;
    uint32_t crc = 0;
    for (uint64_t next = begin; next < end; next += CHUNK_BYTES) {
        size_t bytes = smaller(end - next, CHUNK_BYTES);
        char *direct = direct_place(self, next, bytes);
        char *place = direct ? direct : at->scratch;
        if (!place ||
            !fetch(at, state, place, bytes, state->head_bytes + self->piece->offset + next)) {
            return unreadable(state, error);
        }
        crc = self->block_bytes > 0 ? th_crc(crc, place, bytes) : 0;
        if (!direct) {
            scatter(self, place, next, next + bytes);
        }
    }
    const uint32_t *crcs = TH_ITEMS(uint32_t, state->tensors.crcs);
    if (self->block_bytes > 0 && crc != crcs[self->piece->first_crc + begin / self->block_bytes]) {
        th_set_error(error, "tensor \"%.300s\" does not match its checksum",
                     self->piece->tensor.name);
        return damaged(state, error);
    }
    return TH_SOUND;
}

static th_verdict read_stretch(const stretch *self, cursor *at, th_error *error) {
    uint64_t block = self->block_bytes > 0 ? self->block_bytes : self->end - self->begin;
    th_verdict verdict = TH_SOUND;
    for (uint64_t begin = self->begin; verdict == TH_SOUND && begin < self->end; begin += block) {
        verdict = read_block(self, at, begin, begin + smaller(block, self->end - begin), error);
    }
    return verdict;
}

typedef struct reading {
    const stretch *stretches;
    size_t count;
    uint64_t bytes_a_thread;
    _Atomic th_verdict verdict;
    th_error *error;
} reading;

/* Each thread takes neighbouring stretches, with a descriptor of its own, since the kernel reads
 * ahead for one position in an open file. */
static void read_share(void *argument, size_t share) {
    reading *shared = argument;
    cursor at = {.file = -1, .scratch = malloc(CHUNK_BYTES)};
    th_verdict verdict = TH_SOUND;
    th_error error;
    uint64_t before = 0;
    for (size_t i = 0; i < shared->count && verdict == TH_SOUND && shared->verdict == TH_SOUND;
         i++) {
        const stretch *each = &shared->stretches[i];
        if (before / shared->bytes_a_thread == share) {
            verdict = read_stretch(each, &at, &error);
        }
        before += each->end - each->begin;
    }
    free(at.scratch);
    if (at.file >= 0) {
        close(at.file);
    }
    th_verdict expected = TH_SOUND;
    if (verdict != TH_SOUND &&
        atomic_compare_exchange_strong(&shared->verdict, &expected, verdict)) {
        *shared->error = error;
    }
}

static int by_file_and_place(const void *left, const void *right) {
    const stretch *first = left;
    const stretch *second = right;
    if (first->state != second->state) {
        return strcmp(first->state->path.text, second->state->path.text);
    }
    uint64_t places[2] = {first->piece->offset + first->begin,
                          second->piece->offset + second->begin};
    return (places[0] > places[1]) - (places[0] < places[1]);
}

th_verdict th_do_reads(th_buffer *reads, th_error *error) {
    stretch *stretches = TH_ITEMS(stretch, *reads);
    reading shared = {stretches, TH_ITEM_COUNT(stretch, *reads), 0, TH_SOUND, error};
    uint64_t bytes = 0;
    for (size_t i = 0; i < shared.count; i++) {
        bytes += stretches[i].end - stretches[i].begin;
    }
    if (reads->failed) {
        th_set_error(error, "no memory for the list of tensors");
        shared.verdict = TH_UNUSABLE;
    } else if (shared.count > 0) {
        size_t threads = smaller(bytes / BYTES_A_THREAD + 1, MOST_THREADS);
        shared.bytes_a_thread = bytes / threads + 1;
        qsort(stretches, shared.count, sizeof *stretches, by_file_and_place);
        th_share_work(read_share, &shared, threads);
    }
    th_buffer_free(reads);
    return shared.verdict;
}

th_verdict th_verify_file(const char *path, const th_file_seal *seal, th_error *error) {
    th_state_file state;
    th_buffer reads = {0};
    th_verdict verdict = th_state_file_open(&state, path, seal, error);
    for (size_t i = 0; verdict == TH_SOUND && i < state.tensors.count; i++) {
        const th_stored *piece = &state.tensors.items[i];
        add_stretches(&reads, (stretch){.state = &state,
                                        .piece = piece,
                                        .end = piece->bytes,
                                        .block_bytes = state.tensors.block_bytes});
    }
    verdict = verdict == TH_SOUND ? th_do_reads(&reads, error) : verdict;
    th_state_file_close(&state);
    return verdict;
}

void th_state_file_close(th_state_file *state) {
    th_tensors_free(&state->tensors);
}
