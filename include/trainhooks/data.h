/* The order of the data. It is a function of the seed and the step, so there is no cursor to keep.
 * The order for given arguments is the same on every machine and in every release. */
#ifndef TRAINHOOKS_DATA_H
#define TRAINHOOKS_DATA_H

#include "base.h"

TH_BEGIN_DECLARATIONS

/* Writes this rank's sample indices for the open step, and returns how many: batch_size, or fewer
 * (even none) in an epoch's last step. Reports that count for throughput. With NULL it only counts.
 * Needs the options dataset_size and batch_size. */
TH_API size_t th_batch(th_run *run, int64_t *indices);

typedef struct th_sampler {
    size_t size TH_ZERO;
    int64_t dataset_size TH_ZERO;
    int64_t batch_size TH_ZERO; /* on one rank */
    int64_t seed TH_ZERO;
    int rank TH_ZERO;
    int ranks TH_ZERO; /* default 1 */
    bool drop_last TH_ZERO;
} th_sampler;

#define TH_SAMPLER(...) TH_STRUCT(th_sampler, __VA_ARGS__)

/* The sampler that th_batch uses; valid until th_close. */
TH_API const th_sampler *th_get_sampler(const th_run *run);

/* As th_batch, for any step from 1, on any thread: for a loader that works ahead. Each pass over
 * the data (an epoch, unless steps_per_epoch is set) is a new shuffle that holds every sample once.
 * Returns 0 for arguments that make no sense. */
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

TH_END_DECLARATIONS
#endif
