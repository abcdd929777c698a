#include "checkpoint/state_file.h"

#include <errno.h>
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
    _Atomic th_verdict verdict;
    th_error *error;
} reading;

static th_verdict read_pieces(const th_state_file *state, const th_stored *item, char *scratch,
                              th_error *error) {
    uint32_t crc = 0;
    for (uint64_t done = 0; done < item->bytes; done += PIECE_BYTES) {
        size_t bytes = item->bytes - done < PIECE_BYTES ? item->bytes - done : PIECE_BYTES;
        char *place = item->tensor.data ? (char *)item->tensor.data + done : scratch;
        if (!place ||
            !th_read_at(state->file, place, bytes, state->head_bytes + item->offset + done)) {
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

static void read_tensor(void *argument, size_t index) {
    reading *shared = argument;
    const th_stored *item = &shared->state->tensors.items[index];
    if (shared->verdict != TH_SOUND || (!item->tensor.data && !shared->verify_rest)) {
        return;
    }
    th_error error;
    char *scratch = item->tensor.data ? NULL : malloc(PIECE_BYTES);
    th_verdict verdict = read_pieces(shared->state, item, scratch, &error);
    free(scratch);
    th_verdict expected = TH_SOUND;
    if (verdict != TH_SOUND &&
        atomic_compare_exchange_strong(&shared->verdict, &expected, verdict)) {
        *shared->error = error;
    }
}

th_verdict th_state_file_read(th_state_file *state, bool verify_rest, th_error *error) {
    reading shared = {state, verify_rest, TH_SOUND, error};
    size_t threads = th_tensors_bytes(&state->tensors) / BYTES_A_THREAD;
    threads = threads < th_processor_count() ? threads : th_processor_count();
    th_share_work(read_tensor, &shared, state->tensors.count,
                  threads < MOST_THREADS ? threads : MOST_THREADS);
    return shared.verdict;
}

void th_state_file_close(th_state_file *state) {
    if (state->file >= 0) {
        close(state->file);
    }
    state->file = -1;
    th_tensors_free(&state->tensors);
}
