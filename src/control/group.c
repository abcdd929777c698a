#include "control/group.h"

#include <stdlib.h>

#include "system/sized_structs.h"
#include "system/text.h"

#define MAX_MESSAGE_BYTES ((size_t)1 << 30)
#define BROKEN "the ranks can't reach each other: a collective of the communicator failed"

bool th_group_init(th_group *group, const th_comm *given, th_requests *requests, th_error *error) {
    *group = (th_group){.ranks = 1, .requests = requests};
    th_comm *comm = &group->comm;
    if (!given || !th_copy_sized(comm, sizeof *comm, given, "th_comm", error)) {
        return !given;
    }
    if (!comm->all_reduce || !comm->broadcast || !comm->all_gather || comm->rank < 0 ||
        comm->rank >= comm->ranks || comm->ranks > TH_MAX_RANKS) {
        return th_set_error(error,
                            "option comm is rank %d of %d: it needs 1 to %d ranks and all "
                            "three collectives. For MPI, call th_mpi_comm after MPI_Init",
                            comm->rank, comm->ranks, TH_MAX_RANKS);
    }
    group->rank = comm->rank;
    group->ranks = comm->ranks;
    return true;
}

static bool has_company(const th_group *group) {
    return group->ranks > 1 && !group->broken;
}

static void note_result(th_group *group, bool succeeded) {
    if (!succeeded) {
        group->broken = true;
        th_request_ending(group->requests, TH_FAILED, TH_BY_LOST_RANK, BROKEN);
    }
}

bool th_all_reduce(th_group *group, double *values, size_t count, th_reduction reduction) {
    if (has_company(group)) {
        note_result(group, group->comm.all_reduce(group->comm.user, values, count, reduction));
    }
    return !group->broken;
}

bool th_on_any_rank(th_group *group, bool is_true) {
    double any = is_true;
    return th_all_reduce(group, &any, 1, TH_MAX) && any > 0;
}

bool th_broadcast(th_group *group, void *data, size_t bytes, int root) {
    for (size_t done = 0; done < bytes && has_company(group); done += MAX_MESSAGE_BYTES) {
        size_t piece = bytes - done < MAX_MESSAGE_BYTES ? bytes - done : MAX_MESSAGE_BYTES;
        note_result(group,
                    group->comm.broadcast(group->comm.user, (char *)data + done, piece, root));
    }
    return !group->broken;
}

void th_share_message(th_group *group, th_error *message, int root) {
    if (group->rank == root && group->ranks > 1) {
        th_set_error(message, "rank %d: %s", root, message->message);
    }
    if (!th_broadcast(group, message, sizeof *message, root)) {
        th_set_error(message, BROKEN);
    }
}

th_verdict th_worst_verdict(th_group *group, th_verdict verdict, th_error *error) {
    /* One maximum finds both the verdict and the lowest rank that has it. */
    const int scale = TH_MAX_RANKS + 1;
    double worst = (int)verdict * scale + (TH_MAX_RANKS - group->rank);
    if (!th_all_reduce(group, &worst, 1, TH_MAX)) {
        th_set_error(error, BROKEN);
        return TH_UNUSABLE;
    }
    verdict = (th_verdict)((int)worst / scale);
    if (verdict != TH_SOUND) {
        th_share_message(group, error, TH_MAX_RANKS - (int)worst % scale);
    }
    return verdict;
}

bool th_all_succeeded(th_group *group, bool succeeded, th_error *error) {
    return th_worst_verdict(group, succeeded ? TH_SOUND : TH_UNUSABLE, error) == TH_SOUND &&
           succeeded;
}

static bool all_have_memory(th_group *group, bool have, th_error *error) {
    return th_all_succeeded(group, have || th_set_error(error, "no memory for the ranks' messages"),
                            error);
}

bool th_reduce_buffer(th_group *group, th_buffer *values, th_reduction reduction, th_error *error) {
    size_t count = TH_ITEM_COUNT(double, *values);
    return all_have_memory(group, !values->failed, error) &&
           (count == 0 || th_all_reduce(group, TH_ITEMS(double, *values), count, reduction) ||
            th_set_error(error, BROKEN));
}

bool th_broadcast_buffer(th_group *group, th_buffer *buffer, int root, th_error *error) {
    uint64_t length = buffer->length;
    th_broadcast(group, &length, sizeof length, root);
    if (group->rank != root) {
        buffer->length = 0;
        buffer->length = th_buffer_reserve(buffer, length) ? length : 0;
    }
    return all_have_memory(group, !buffer->failed, error) &&
           (th_broadcast(group, buffer->data, length, root) || th_set_error(error, BROKEN));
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

bool th_same_on_all_ranks(th_group *group, th_buffer *lines, th_error *error) {
    th_buffer received = {0};
    th_buffer *first = group->rank == 0 ? lines : &received;
    bool ok = th_broadcast_buffer(group, first, 0, error) &&
              th_all_succeeded(
                  group, same_lines(th_buffer_text(lines), th_buffer_text(first), error), error);
    th_buffer_free(&received);
    return ok;
}

/* Each rank's slot is its length, then its bytes, aligned for any type. */
enum {
    SLOT_HEAD = 16
};

static void exchange_slots(th_group *group, const char *own, char *all, size_t slot_bytes,
                           bool to_all) {
    const th_comm *comm = &group->comm;
    if (has_company(group)) {
        note_result(group,
                    (to_all ? comm->all_gather : comm->gather)(comm->user, own, all, slot_bytes));
    } else if (all) {
        memcpy(all, own, slot_bytes);
    }
}

static bool gather(th_group *group, th_part own, bool to_all, th_part **parts, th_error *error) {
    double longest = (double)own.bytes;
    *parts = NULL;
    if (th_all_reduce(group, &longest, 1, TH_MAX) &&
        longest > (double)(MAX_MESSAGE_BYTES - SLOT_HEAD)) {
        return th_set_error(error, "a rank gathers %.0f bytes, and the limit is 1 GiB; send less",
                            longest);
    }
    size_t count = to_all || group->rank == 0 ? (size_t)group->ranks : 0;
    size_t slot_bytes = SLOT_HEAD + ((size_t)longest + SLOT_HEAD - 1) / SLOT_HEAD * SLOT_HEAD;
    th_part *list = calloc(1, count * sizeof(th_part) + (count + 1) * slot_bytes);
    if (!all_have_memory(group, list, error) || !list) {
        free(list);
        return false;
    }
    char *slots = (char *)(list + count);
    char *own_slot = slots + count * slot_bytes;
    memcpy(own_slot, &own.bytes, sizeof own.bytes);
    if (own.bytes > 0) {
        memcpy(own_slot + SLOT_HEAD, own.data, own.bytes);
    }
    exchange_slots(group, own_slot, count > 0 ? slots : NULL, slot_bytes, to_all);
    for (size_t rank = 0; rank < count; rank++) {
        list[rank].data = slots + rank * slot_bytes + SLOT_HEAD;
        memcpy(&list[rank].bytes, slots + rank * slot_bytes, sizeof own.bytes);
    }
    if (count > 0 && !group->broken) {
        *parts = list;
    } else {
        free(list);
    }
    return !group->broken || th_set_error(error, BROKEN);
}

bool th_gather(th_group *group, th_part own, th_part **parts, th_error *error) {
    bool ok = gather(group, own, !group->comm.gather, parts, error);
    if (group->rank != 0) {
        free(*parts);
        *parts = NULL;
    }
    return ok;
}

bool th_all_gather(th_group *group, th_part own, th_part **parts, th_error *error) {
    return gather(group, own, true, parts, error);
}
