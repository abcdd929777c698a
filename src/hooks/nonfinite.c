/* A loss that is NaN or infinite fails the run, so that no checkpoint holds the diverged state.
 * Under a loss scaler it is a skipped step, and only one that lasts fails. Retention meanwhile
 * keeps the newest checkpoint that a finite loss followed. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "standard.h"

#define STREAK_KEY "nonfinite/streak"

enum {
    /* A scale that starts at 2^16 and halves on each overflow is at 1 after half as many. */
    LASTING_STREAK = 32,
    /* A run's last step leaves no time to recover. */
    CLOSING_STREAK = 4
};

typedef struct guard {
    const th_options *options; /* its loss_metric changes once the loss is found */
    uint32_t streak;           /* non-finite losses in a row */
    bool scaled;
    bool fails;
    bool warned;
} guard;

static void take_action(th_run *run, guard *self, const th_value *loss) {
    char found[TH_MAX_NAME + 64];
    th_error reason;
    snprintf(found, sizeof found, "%s is %s at step %lld", loss->metric->name,
             isnan(loss->value) ? "NaN" : "infinite", (long long)th_step(run));
    bool is_last = th_step(run) == th_get_progress(run)->last_step;
    if (!self->fails && !self->warned) {
        self->warned = true;
        th_warn(run, "%s; later ones are not reported", found);
    }
    if (!self->fails ||
        (self->scaled && ++self->streak < (is_last ? CLOSING_STREAK : LASTING_STREAK))) {
        return;
    }
    if (self->scaled) {
        snprintf(reason.message, sizeof reason.message,
                 "%s, and has not been finite %u times in a row, which the loss scaler can't mend; "
                 "lower the learning rate, and use start_from to go back",
                 found, self->streak);
    } else {
        snprintf(reason.message, sizeof reason.message,
                 "%s; lower the learning rate, or set on_nonfinite to warn if the loop recovers by "
                 "itself",
                 found);
    }
    th_report(run, loss, 1);
    th_end(run, TH_FAILED, TH_BY_NONFINITE, reason.message);
}

static void after_step(th_run *run, void *user) {
    guard *self = user;
    const th_value *values = NULL;
    size_t count = th_get_all(run, &values);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(values[i].metric->name, self->options->loss_metric) == 0) {
            if (!isfinite(values[i].value)) {
                take_action(run, self, &values[i]);
            } else {
                self->streak = 0;
            }
            return;
        }
    }
}

static void ready(th_run *run, void *user) {
    guard *self = user;
    self->scaled = self->fails && th_scales_loss(run);
    if (self->scaled) {
        th_recall(run, STREAK_KEY, &self->streak, sizeof self->streak);
        th_remember(run, STREAK_KEY, &self->streak, sizeof self->streak);
    }
}

void th_add_nonfinite_guard(th_run *run) {
    const th_options *options = th_get_options(run);
    guard *self = NULL;
    if (strcmp(options->on_nonfinite, "ignore") != 0 && (self = th_allocate(run, sizeof *self))) {
        *self = (guard){.options = options, .fails = strcmp(options->on_nonfinite, "fail") == 0};
        th_add_hook(run, &TH_HOOK(.name = "non-finite loss", .user = self, .ready = ready,
                                  .after_step = after_step));
    }
}
