#include "core/collectives.h"

#include <stdlib.h>

#include "core/run.h"

#define MAX_MESSAGE_BYTES ((size_t)1 << 30)
#define BROKEN "the ranks can't reach each other: a collective of the communicator failed"

/* NOLINTNEXTLINE(readability-non-const-parameter): the table's signature */
static bool lone_all_reduce(void *user, double *values, size_t count, th_reduction reduction) {
    (void)user, (void)values, (void)count, (void)reduction;
    return true;
}

static bool lone_broadcast(void *user, void *data, size_t bytes, int root) {
    (void)user, (void)data, (void)bytes, (void)root;
    return true;
}

static bool lone_all_gather(void *user, const void *mine, void *all, size_t bytes) {
    (void)user;
    memcpy(all, mine, bytes);
    return true;
}

const th_comm th_lone_comm = {.size = sizeof(th_comm),
                              .ranks = 1,
                              .all_reduce = lone_all_reduce,
                              .broadcast = lone_broadcast,
                              .all_gather = lone_all_gather};

int th_rank(const th_run *run) {
    return run->comm.rank;
}

int th_ranks(const th_run *run) {
    return run->comm.ranks;
}

static bool note_result(th_run *run, bool succeeded) {
    if (!succeeded && !run->comm_broken) {
        run->comm_broken = true;
        th_fail(run, BROKEN);
    }
    return succeeded;
}

bool th_all_reduce(th_run *run, double *values, size_t count, th_reduction reduction) {
    return note_result(run, !run->comm_broken &&
                                run->comm.all_reduce(run->comm.user, values, count, reduction));
}

bool th_all_gather(th_run *run, const void *mine, void *all, size_t bytes) {
    return note_result(run,
                       !run->comm_broken && run->comm.all_gather(run->comm.user, mine, all, bytes));
}

bool th_broadcast(th_run *run, void *data, size_t bytes, int root) {
    for (size_t done = 0; done < bytes && !run->comm_broken; done += MAX_MESSAGE_BYTES) {
        size_t piece = bytes - done < MAX_MESSAGE_BYTES ? bytes - done : MAX_MESSAGE_BYTES;
        note_result(run, run->comm.broadcast(run->comm.user, (char *)data + done, piece, root));
    }
    return !run->comm_broken;
}

void th_share_message(th_run *run, th_error *message, int root) {
    if (run->comm.rank == root && run->comm.ranks > 1) {
        th_set_error(message, "rank %d: %s", root, message->message);
    }
    if (!th_broadcast(run, message, sizeof *message, root)) {
        th_set_error(message, BROKEN);
    }
}

th_verdict th_worst_verdict(th_run *run, th_verdict verdict, th_error *error) {
    /* One maximum finds both the verdict and the lowest rank that has it. */
    const int scale = TH_MAX_RANKS + 1;
    double worst = (int)verdict * scale + (TH_MAX_RANKS - run->comm.rank);
    if (!th_all_reduce(run, &worst, 1, TH_MAX)) {
        th_set_error(error, BROKEN);
        return TH_UNUSABLE;
    }
    verdict = (th_verdict)((int)worst / scale);
    if (verdict != TH_SOUND) {
        th_share_message(run, error, TH_MAX_RANKS - (int)worst % scale);
    }
    return verdict;
}

bool th_all_succeeded(th_run *run, bool succeeded, th_error *error) {
    return th_worst_verdict(run, succeeded ? TH_SOUND : TH_UNUSABLE, error) == TH_SOUND &&
           succeeded;
}

static bool all_have_memory(th_run *run, bool have, th_error *error) {
    return th_all_succeeded(run, have || th_set_error(error, "no memory for the ranks' messages"),
                            error);
}

bool th_broadcast_buffer(th_run *run, th_buffer *buffer, int root, th_error *error) {
    uint64_t length = buffer->length;
    th_broadcast(run, &length, sizeof length, root);
    if (run->comm.rank != root) {
        buffer->length = 0;
        buffer->length = th_buffer_reserve(buffer, length) ? length : 0;
    }
    return all_have_memory(run, !buffer->failed, error) &&
           (th_broadcast(run, buffer->data, length, root) || th_set_error(error, BROKEN));
}

static bool same_lines(const char *own, const char *first, th_error *error) {
    size_t start = 0;
    for (size_t i = 0; own[i] == first[i]; i++) {
        if (own[i] == '\0') {
            return true;
        }
        start = own[i] == '\n' ? i + 1 : start;
    }
    own = own[start] ? own + start : "nothing more";
    first = first[start] ? first + start : "nothing more";
    return th_set_error(error, "this rank has %.*s, where rank 0 has %.*s; make the ranks agree",
                        (int)strcspn(own, "\n"), own, (int)strcspn(first, "\n"), first);
}

bool th_same_on_all_ranks(th_run *run, th_buffer *lines, th_error *error) {
    th_buffer received = {0};
    th_buffer *first = run->comm.rank == 0 ? lines : &received;
    bool ok = th_broadcast_buffer(run, first, 0, error) &&
              th_all_succeeded(run, same_lines(th_buffer_text(lines), th_buffer_text(first), error),
                               error);
    th_buffer_free(&received);
    return ok;
}

th_part *th_gather_parts(th_run *run, const void *data, size_t bytes, th_error *error) {
    double longest = (double)bytes;
    th_all_reduce(run, &longest, 1, TH_MAX);
    if (longest > (double)(MAX_MESSAGE_BYTES - 16)) {
        th_set_error(error, "a rank gathers %.0f bytes, and the limit is 1 GiB; send less",
                     longest);
        return NULL;
    }
    /* Each rank's slot is its length, then its bytes, aligned for any type. One more slot holds
     * what this rank sends. */
    const size_t head = 16;
    size_t ranks = (size_t)run->comm.ranks;
    size_t slot = head + ((size_t)longest + head - 1) / head * head;
    th_part *parts = calloc(1, ranks * sizeof(th_part) + (ranks + 1) * slot);
    if (!all_have_memory(run, parts, error) || !parts) {
        free(parts);
        return NULL;
    }
    char *slots = (char *)(parts + ranks);
    char *mine = slots + ranks * slot;
    memcpy(mine, &bytes, sizeof bytes);
    if (bytes > 0) {
        memcpy(mine + head, data, bytes);
    }
    th_all_gather(run, mine, slots, slot);
    for (size_t rank = 0; rank < ranks; rank++) {
        parts[rank].data = slots + rank * slot + head;
        memcpy(&parts[rank].bytes, slots + rank * slot, sizeof bytes);
    }
    return parts;
}
