/* The ranks of a run, and the collectives that are built on their communicator. All ranks get one
 * result. If the communicator itself fails, the run fails, and no further collective is tried. */
#ifndef TH_CONTROL_GROUP_H
#define TH_CONTROL_GROUP_H

#include <trainhooks/eval.h>
#include <trainhooks/ranks.h>

#include "control/requests.h"
#include "formats/manifest.h"

typedef struct th_group {
    int rank;
    int ranks; /* with one, `comm` is never called */
    th_comm comm;
    bool broken;
    th_requests *requests;
} th_group;

/* Takes over the communicator, if there is one, even when it refuses it. */
bool th_group_init(th_group *group, const th_comm *comm, th_requests *requests, th_error *error);

bool th_all_reduce(th_group *group, double *values, size_t count, th_reduction reduction);

/* Of a buffer of doubles that has the same length on all ranks, unless memory was short on one. */
bool th_reduce_buffer(th_group *group, th_buffer *values, th_reduction reduction, th_error *error);

/* Whether it is true on any rank. False if the group is broken. */
bool th_on_any_rank(th_group *group, bool is_true);

/* Of any size. */
bool th_broadcast(th_group *group, void *data, size_t bytes, int root);

/* Gives every rank the root's contents. */
bool th_broadcast_buffer(th_group *group, th_buffer *buffer, int root, th_error *error);

/* Gives every rank the message of `root`, with that rank's number in front if there are several. */
void th_share_message(th_group *group, th_error *message, int root);

/* The worst of the ranks' verdicts, with the message of the lowest rank that gave it. */
th_verdict th_worst_verdict(th_group *group, th_verdict verdict, th_error *error);
bool th_all_succeeded(th_group *group, bool succeeded, th_error *error);

/* Fails, naming the first difference, unless all ranks have the same lines as rank 0. */
bool th_same_on_all_ranks(th_group *group, th_buffer *lines, th_error *error);

/* Brings each rank's bytes, at most 1 GiB, to rank 0. There `parts` becomes an array with a part
 * for each rank, to be freed with free. Elsewhere, and on failure, it becomes NULL. */
bool th_gather(th_group *group, th_part own, th_part **parts, th_error *error);

/* The same, for every rank. */
bool th_all_gather(th_group *group, th_part own, th_part **parts, th_error *error);

#endif
