#include "data/epochs.h"

#include "data/sampler.h"

static void locate_in_own(th_epochs *epochs, th_progress *progress) {
    if (progress->step < epochs->own.last_end) { /* the step that ended it was withdrawn */
        epochs->own.last_end = progress->step;
    }
    bool has_ended = epochs->own.done > 0 && progress->step == epochs->own.last_end;
    int64_t expected = epochs->expected_end > 0 ? epochs->expected_end : TH_UNSET;
    progress->epoch = epochs->own.done - has_ended;
    progress->epochs_done = epochs->own.done;
    progress->epoch_end = has_ended ? progress->step : expected;
    progress->steps_per_epoch = epochs->own.steps > 0 ? epochs->own.steps : TH_UNSET;
}

static void locate_in_fixed(int64_t length, th_progress *progress) {
    progress->epoch = progress->step > 0 ? (progress->step - 1) / length : 0;
    progress->epochs_done = progress->step / length;
    progress->epoch_end = (progress->epoch + 1) * length;
    progress->steps_per_epoch = length;
}

static void locate_in_passes(const th_sampler *sampler, th_progress *progress) {
    th_data_place next = th_place_after(sampler, progress->step);
    bool has_ended = next.pass > 0 && next.sample == 0;
    progress->epoch = next.pass - has_ended;
    progress->epochs_done = next.pass;
    progress->epoch_end = progress->step + (has_ended ? 0 : th_steps_in_pass(sampler, next.sample));
    progress->steps_per_epoch = th_steps_in_pass(sampler, 0);
}

void th_locate_step(th_epochs *epochs, int64_t step, th_progress *progress) {
    bool stays_inside = step == progress->step + 1 && step < progress->epoch_end;
    progress->step = step;
    if (stays_inside) {
        return;
    }
    progress->has_epochs = epochs->own.in_use || epochs->fixed_steps > 0 || epochs->sampler;
    if (epochs->own.in_use) {
        locate_in_own(epochs, progress);
    } else if (epochs->fixed_steps > 0) {
        locate_in_fixed(epochs->fixed_steps, progress);
    } else if (epochs->sampler) {
        locate_in_passes(epochs->sampler, progress);
    }
}

int64_t th_step_of_epochs(const th_epochs *epochs, const th_progress *progress, int64_t count) {
    if (count < 0) {
        return TH_UNSET;
    }
    if (epochs->own.in_use) { /* of the earlier ends, it is only known that they lie behind */
        int64_t step =
            epochs->own.last_end - (count < epochs->own.done && epochs->own.last_end > 0);
        return count <= epochs->own.done ? step : TH_UNSET;
    }
    if (progress->epoch_end < 0 || count > INT64_MAX / 2 / progress->steps_per_epoch) {
        return TH_UNSET;
    }
    int64_t step = progress->epoch_end + (count - 1 - progress->epoch) * progress->steps_per_epoch;
    return step > 0 ? step : 0;
}

void th_expect_end(th_epochs *epochs, int64_t step) {
    epochs->expected_end = step;
    if (step > epochs->own.last_end) {
        epochs->own.steps = step - epochs->own.last_end;
    }
}

void th_note_end(th_epochs *epochs, int64_t step) {
    th_expect_end(epochs, step);
    epochs->expected_end = 0;
    epochs->own.done++;
    epochs->own.last_end = step;
}
