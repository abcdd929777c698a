/* The data: its order, and its epochs. The order is a function of the seed, and checkpoints hold
 * the place in it, so a program has no cursor to keep. The order for given arguments is the same on
 * every machine and in every release. */
#ifndef TRAINHOOKS_DATA_H
#define TRAINHOOKS_DATA_H

#include "base.h"

TH_BEGIN_DECLARATIONS

/* Writes this rank's sample indices for the open step, and returns how many: batch_size, or fewer
 * (even none) in an epoch's last step. Reports that count for throughput. With NULL it only counts.
 * Needs the options dataset_size, and batch_size or global_batch_size. */
TH_API size_t th_batch(th_run *run, int64_t *indices);

/* A place in the order. It counts samples, so it holds for any batch size and number of ranks. */
typedef struct th_data_place { /* never grows */
    int64_t step;              /* the last one before it */
    int64_t pass;              /* over the data, from 0 */
    int64_t sample;            /* how many of that pass lie behind, on all ranks together */
} th_data_place;

typedef struct th_sampler {
    size_t size TH_ZERO;
    int64_t dataset_size TH_ZERO;
    int64_t batch_size TH_ZERO; /* on one rank */
    int64_t seed TH_ZERO;
    int rank TH_ZERO;
    int ranks TH_ZERO; /* default 1 */
    bool drop_last TH_ZERO;
    int64_t global_batch_size TH_ZERO; /* on all ranks, in place of batch_size */
    th_data_place start TH_ZERO;       /* where the batches of this size begin */
} th_sampler;

#define TH_SAMPLER(...) TH_STRUCT(th_sampler, __VA_ARGS__)

/* The sampler that th_batch uses; valid until th_close. The restore sets its `start`. */
TH_API const th_sampler *th_get_sampler(const th_run *run);

/* As th_batch, for any step after `start`, on any thread: for a loader that works ahead. Each pass
 * over the data (an epoch, unless steps_per_epoch is set) is a new shuffle that holds every sample
 * once. Returns 0 for arguments that make no sense. */
TH_API size_t th_sampler_batch(const th_sampler *sampler, int64_t step, int64_t *indices);

/* For a loader of your own that can only go forward: `while (th_catch_up(run)) next_batch(...);`
 * before the loop. It restores, and is then true once for each step that is done. It is false early
 * if the launch will take no step, as after a stop signal. Collective, as th_restore is. */
TH_API bool th_catch_up(th_run *run);

typedef struct th_range { /* never grows */
    int64_t begin;
    int64_t end; /* one past the last */
} th_range;

/* This rank's share of `rows`, for evaluation. Every row is in one share, with no padding. */
TH_API th_range th_shard(const th_run *run, int64_t rows);

/* Epochs for a program that has a loader of its own. All ranks make these calls alike. */

/* Before the first step: an epoch lasts until th_end_epoch, whatever the options say. */
TH_API void th_own_epochs(th_run *run);

/* Optional: the epoch is expected to end with this step. Work on a cadence in epochs is then due
 * from the start of that step, and the time left can be estimated. */
TH_API void th_expect_epoch_end(th_run *run, int64_t step);

/* The open step is its epoch's last. Between steps, this ends an epoch that has no more of them. An
 * evaluation that falls due only now, and is not taken, is due again in the next step. */
TH_API void th_end_epoch(th_run *run);

/* The samples of a batch that this rank takes for the open or the next step, in place of
 * batch_size. Repeats add up, and th_count overrides them. */
TH_API void th_count_batch(th_run *run, int64_t samples);

TH_END_DECLARATIONS
#endif
