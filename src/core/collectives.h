/* The collectives that the core builds on a communicator's three. All ranks get one result. If the
 * communicator itself fails, the run fails, and no further collective is tried. */
#ifndef TH_CORE_COLLECTIVES_H
#define TH_CORE_COLLECTIVES_H

#include <trainhooks/eval.h>
#include <trainhooks/ranks.h>

#include "formats/manifest.h"
#include "system/buffer.h"

/* The communicator of a process that is alone. */
extern const th_comm th_lone_comm;

bool th_all_reduce(th_run *run, double *values, size_t count, th_reduction reduction);
bool th_all_gather(th_run *run, const void *mine, void *all, size_t bytes);

/* Of any size. */
bool th_broadcast(th_run *run, void *data, size_t bytes, int root);

/* Gives every rank the root's contents. */
bool th_broadcast_buffer(th_run *run, th_buffer *buffer, int root, th_error *error);

/* Gives every rank the message of `root`, with that rank's number in front if there are several. */
void th_share_message(th_run *run, th_error *message, int root);

/* The worst of the ranks' verdicts, with the message of the lowest rank that gave it. */
th_verdict th_worst_verdict(th_run *run, th_verdict verdict, th_error *error);
bool th_all_succeeded(th_run *run, bool succeeded, th_error *error);

/* Fails, naming the first difference, unless all ranks have the same lines as rank 0. */
bool th_same_on_all_ranks(th_run *run, th_buffer *lines, th_error *error);

/* Gives every rank all ranks' bytes, at most 1 GiB each. Free the result, an array with a part for
 * each rank, with free. */
th_part *th_gather_parts(th_run *run, const void *data, size_t bytes, th_error *error);

#endif
