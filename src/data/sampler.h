/* The data order's arithmetic that the rest of the library needs. */
#ifndef TH_DATA_SAMPLER_H
#define TH_DATA_SAMPLER_H

#include <trainhooks/data.h>

/* The samples of a whole step, on all ranks. */
int64_t th_step_size(const th_sampler *sampler);

/* The steps that a pass has left once `sample` lie behind. Sizes and ranks must be positive. */
int64_t th_steps_in_pass(const th_sampler *sampler, int64_t sample);

bool th_sampler_makes_sense(const th_sampler *sampler);

/* Where the next step's batch begins. The sampler must make sense, and start no later. */
th_data_place th_place_after(const th_sampler *sampler, int64_t step);

/* Makes the step after `place` begin there. Earlier steps keep their batches if they lead to it. */
void th_sampler_go_on_from(th_sampler *sampler, th_data_place place);

/* One rank's share of `rows`. */
th_range th_share_of(int64_t rows, int rank, int ranks);

#endif
