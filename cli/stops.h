/* The steps after which test-resume stops a run. */
#ifndef TH_CLI_STOPS_H
#define TH_CLI_STOPS_H

#include "system/buffer.h"

#define MOST_STOPS 4

typedef struct stops {
    int64_t steps[MOST_STOPS]; /* rising, and all before the run's last */
    size_t count;
} stops;

/* An early odd step and a later even one and, if the run gets that far, an epoch's last step and
 * one past it. `last_step` is at least 2, and `epoch_steps` is 0 where it is unknown. */
stops plan_stops(int64_t last_step, int64_t epoch_steps);

/* The early one of those. */
int64_t early_stop(int64_t last_step);

/* Those before `step`, and the very first in any case. */
stops stops_before(const stops *self, int64_t step);

/* Such as "steps 5, 8 and 12". */
void add_stops(th_buffer *text, const stops *self);

#endif
