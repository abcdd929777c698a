#include "stops.h"

#include <string.h>

static void insert_stop(stops *self, int64_t step, int64_t last_step) {
    size_t place = 0;
    while (place < self->count && self->steps[place] < step) {
        place++;
    }
    if (step < 1 || step >= last_step || (place < self->count && self->steps[place] == step)) {
        return;
    }
    memmove(&self->steps[place + 1], &self->steps[place], (self->count - place) * sizeof step);
    self->steps[place] = step;
    self->count++;
}

int64_t early_stop(int64_t last_step) {
    return last_step / 4 | 1;
}

stops plan_stops(int64_t last_step, int64_t epoch_steps) {
    stops plan = {0};
    int64_t early = early_stop(last_step);
    int64_t late = last_step / 3 * 2;
    insert_stop(&plan, early, last_step);
    insert_stop(&plan, late, last_step);
    if (epoch_steps <= 0) {
        return plan;
    }
    int64_t epoch_end = (early + epoch_steps - 1) / epoch_steps * epoch_steps;
    insert_stop(&plan, epoch_end, last_step);
    /* A place in the data is likeliest to be lost inside an epoch that is not the first. */
    if (late < epoch_steps || late % epoch_steps == 0) {
        insert_stop(&plan, epoch_end + 1, last_step);
    }
    return plan;
}

stops stops_before(const stops *self, int64_t step) {
    stops earlier = *self;
    while (earlier.count > 1 && earlier.steps[earlier.count - 1] >= step) {
        earlier.count--;
    }
    return earlier;
}

void add_stops(th_buffer *text, const stops *self) {
    th_buffer_add_text(text, self->count > 1 ? "steps " : "step ");
    for (size_t i = 0; i < self->count; i++) {
        if (i > 0) {
            th_buffer_add_text(text, i + 1 < self->count ? ", " : " and ");
        }
        th_buffer_print(text, "%lld", (long long)self->steps[i]);
    }
}
