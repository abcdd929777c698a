/* The data order's arithmetic that the rest of the core needs. */
#ifndef TH_CORE_SAMPLER_H
#define TH_CORE_SAMPLER_H

#include <trainhooks/data.h>

/* The whole steps in one pass over the data. Sizes and ranks must be positive. */
int64_t th_steps_per_pass(const th_sampler *sampler);

#endif
