/* Evaluation and samples. Time spent in either is left out of the step time. */
#ifndef TRAINHOOKS_EVAL_H
#define TRAINHOOKS_EVAL_H

#include "base.h"

TH_BEGIN_DECLARATIONS

/* Starts an evaluation, in a step or outside one. Restores first if that has not happened. Every
 * rank takes part, even one with no rows. See th_stop_pending for giving up a long one. */
TH_API void th_eval_begin(th_run *run);

/* Each of the next four feeds the metric eval/NAME. Use one of them for one name. */

/* A batch's mean, weighted by its real rows or tokens. A batch of weight 0 is ignored. */
TH_API void th_eval_add(th_run *run, const char *name, double mean, double weight);
/* A total over all batches and ranks. */
TH_API void th_eval_sum(th_run *run, const char *name, double amount);
/* The sum of all numerators over the sum of all denominators; absent if that is 0. */
TH_API void th_eval_ratio(th_run *run, const char *name, double numerator, double denominator);
/* A value that the caller computed. The lowest rank that gives one decides. */
TH_API void th_eval_set(th_run *run, const char *name, double value);

/* Waits until every rank is through its batches, and returns false if the evaluation was abandoned.
 * A loop that calls th_stop_pending needs this before collectives of its own that follow the
 * batches. Collective. */
TH_API bool th_eval_wait(th_run *run);

typedef struct th_part { /* never grows */
    const void *data;
    size_t bytes;
} th_part;

/* Brings each rank's results, at most 1 GiB a rank, to rank 0. There it returns one part a rank, in
 * rank order, valid until the next gather or th_eval_end. Returns NULL on other ranks, and if the
 * evaluation was abandoned. Collective, inside an evaluation, after the batches. */
TH_API const th_part *th_eval_gather(th_run *run, const void *data, size_t bytes);

/* Combines the ranks' figures, logs them and shows them on the console. th_get then reads them on
 * every rank, until the next boundary. Collective. */
TH_API void th_eval_end(th_run *run);

/* Put these around the work of making samples. */
TH_API void th_samples_begin(th_run *run);
TH_API void th_samples_end(th_run *run);

/* Shows one of rank 0's samples on the console and in TensorBoard. Any part may be NULL. */
TH_API void th_sample(th_run *run, const char *input, const char *target, const char *prediction);

TH_END_DECLARATIONS
#endif
