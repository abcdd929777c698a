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
#define PIECE_BYTES ((size_t)256 << 10)
#define BYTES_A_THREAD ((uint64_t)16 << 20)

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
    if (!th_safetensors_read_head(head, state->head_bytes, size, &state->tensors,
                                  &state->has_checksums, error)) {
        return false;
    }
    return !seal || (state->has_checksums && size == seal->bytes) ||
           th_set_error(error, "it is not the file that the manifest describes");
}

th_verdict th_state_file_open(th_state_file *state, const char *path, const th_file_seal *seal,
                              th_error *error) {
    uint64_t size = 0;
    char start[8];
    *state = (th_state_file){.path = th_absolute(path)};
    state->file = th_open_to_read(path, &size);
    if (state->file < 0 || !th_read_at(state->file, start, sizeof start, 0)) {
        return unreadable(state, error);
    }
    if (!th_safetensors_head_bytes(start, size, &state->head_bytes, error)) {
        return damaged(state, error);
    }
    char *head = malloc(state->head_bytes);
    th_verdict verdict = TH_SOUND;
    if (!head || !th_read_at(state->file, head, state->head_bytes, 0)) {
        verdict = unreadable(state, error);
    } else if (!accept_head(state, head, size, seal, error)) {
        verdict = damaged(state, error);
    }
    free(head);
    return verdict;
}

typedef struct reading {
    th_state_file *state;
    bool verify_rest;
    size_t stretches;
    _Atomic th_verdict verdict;
    th_error *error;
} reading;

static th_verdict read_tensor(const th_state_file *state, int file, const th_stored *item,
                              char *scratch, th_error *error) {
    uint32_t crc = 0;
    for (uint64_t done = 0; done < item->bytes; done += PIECE_BYTES) {
        size_t bytes = item->bytes - done < PIECE_BYTES ? item->bytes - done : PIECE_BYTES;
        char *place = item->tensor.data ? (char *)item->tensor.data + done : scratch;
        if (!place || !th_read_at(file, place, bytes, state->head_bytes + item->offset + done)) {
            return unreadable(state, error);
        }
        crc = th_crc(crc, place, bytes);
    }
    if (state->has_checksums && crc != item->crc) {
        th_set_error(error, "tensor \"%.300s\" does not match its checksum", item->tensor.name);
        return damaged(state, error);
    }
    return TH_SOUND;
}

/* Reads the tensors that begin in one stretch of the file. Each thread opens the file for itself,
 * since the kernel reads ahead for one position in an open file. */
static void read_stretch(void *argument, size_t stretch) {
    reading *shared = argument;
    const th_state_file *state = shared->state;
    uint64_t stretch_bytes = th_tensors_bytes(&state->tensors) / shared->stretches + 1;
    uint64_t size = 0;
    int own = stretch > 0 ? th_open_to_read(state->path.text, &size) : -1;
    int file = own >= 0 ? own : state->file;
    posix_fadvise(file, 0, 0, POSIX_FADV_SEQUENTIAL);
    char *scratch = shared->verify_rest ? malloc(PIECE_BYTES) : NULL;
    th_verdict verdict = TH_SOUND;
    th_error error;
    for (size_t i = 0;
         i < state->tensors.count && verdict == TH_SOUND && shared->verdict == TH_SOUND; i++) {
        const th_stored *item = &state->tensors.items[i];
        if (item->offset / stretch_bytes == stretch && (item->tensor.data || shared->verify_rest)) {
            verdict = read_tensor(state, file, item, scratch, &error);
        }
    }
    free(scratch);
    if (own >= 0) {
        close(own);
    }
    th_verdict expected = TH_SOUND;
    if (verdict != TH_SOUND &&
        atomic_compare_exchange_strong(&shared->verdict, &expected, verdict)) {
        *shared->error = error;
    }
}

th_verdict th_state_file_read(th_state_file *state, bool verify_rest, th_error *error) {
    size_t threads = th_tensors_bytes(&state->tensors) / BYTES_A_THREAD + 1;
    threads = threads < MOST_THREADS ? threads : MOST_THREADS;
    reading shared = {state, verify_rest, threads, TH_SOUND, error};
    th_share_work(read_stretch, &shared, threads);
    return shared.verdict;
}

void th_state_file_close(th_state_file *state) {
    if (state->file >= 0) {
        close(state->file);
    }
    state->file = -1;
    th_tensors_free(&state->tensors);
}
