/* The data order's arithmetic that the rest of the library needs. */
#ifndef TH_DATA_SAMPLER_H
#define TH_DATA_SAMPLER_H

#include <trainhooks/data.h>

/* The whole steps in one pass over the data. Sizes and ranks must be positive. */
int64_t th_steps_per_pass(const th_sampler *sampler);

bool th_sampler_makes_sense(const th_sampler *sampler);

/* One rank's share of `rows`. */
th_range th_share_of(int64_t rows, int rank, int ranks);

#endif
