/* The figures behind the console's progress and status.json. */
#include <math.h>

#include "standard.h"

#define SMOOTHING_NS 2e9

enum {
    MOST_VALUES = 256
};

typedef struct stretch {
    double steps;
    double busy_ns;
    double counted_ns;
    double samples;
    double tokens;
} stretch;

typedef struct reporter {
    th_record_kind kind;
    bool smooth;
    th_progress last;  /* at the last record */
    th_progress basis; /* from which the time left is reckoned */
    stretch recent;
} reporter;

static void ready(th_run *run, void *user) {
    reporter *self = user;
    self->last = *th_get_progress(run);
}

static void add_stretch(reporter *self, const th_progress *now) {
    const th_progress *last = &self->last;
    stretch *recent = &self->recent;
    double busy_ns = (double)(now->busy_ns - last->busy_ns);
    double kept = self->smooth ? exp(-busy_ns / SMOOTHING_NS) : 0;
    recent->steps = kept * recent->steps + (double)(now->step - last->step);
    recent->busy_ns = kept * recent->busy_ns + busy_ns;
    if (now->counted_ns > last->counted_ns) {
        recent->counted_ns =
            kept * recent->counted_ns + (double)(now->counted_ns - last->counted_ns);
        recent->samples = kept * recent->samples + (now->samples - last->samples);
        recent->tokens = kept * recent->tokens + (now->tokens - last->tokens);
    }
}

/* The program's own epochs reach max_epochs at a step that can only be estimated. */
static int64_t expected_last_step(const th_run *run, const th_progress *now) {
    double epochs_left = (double)(th_get_options(run)->max_epochs - 1 - now->epoch);
    double step = (double)now->epoch_end + epochs_left * (double)now->steps_per_epoch;
    bool is_estimated = epochs_left >= 0 && now->epoch_end >= now->step && step < 1e15;
    return is_estimated && (now->last_step < 0 || step < (double)now->last_step) ? (int64_t)step
                                                                                 : now->last_step;
}

/* By the wall time that steps have taken, pauses included, since warm-up if that is over. */
static double seconds_left(const th_run *run, reporter *self, const th_progress *now) {
    const th_progress *basis = &self->basis;
    double step_ns = self->recent.busy_ns / self->recent.steps;
    if (basis->steps_done > 0) {
        step_ns = (double)(now->elapsed_ns - basis->elapsed_ns) / (double)(now->step - basis->step);
    }
    if (basis->steps_done == 0 || basis->steps_done < th_get_options(run)->warmup_steps) {
        self->basis = *now;
    }
    int64_t last_step = expected_last_step(run, now);
    return last_step < 0 ? TH_UNSET : fmax((double)(last_step - now->step), 0) * step_ns / 1e9;
}

static double rate(double work, double nanoseconds) {
    return work > 0 && nanoseconds > 0 ? work * 1e9 / nanoseconds : TH_UNSET;
}

static void after_step(th_run *run, void *user) {
    reporter *self = user;
    const th_progress *now = th_get_progress(run);
    if (th_rank(run) != 0) {
        return;
    }
    add_stretch(self, now);
    th_pace pace = {.size = sizeof pace,
                    .last_step = expected_last_step(run, now),
                    .steps_per_epoch = now->steps_per_epoch,
                    .step_seconds = self->recent.busy_ns / self->recent.steps / 1e9,
                    .samples_per_second = rate(self->recent.samples, self->recent.counted_ns),
                    .tokens_per_second = rate(self->recent.tokens, self->recent.counted_ns),
                    .seconds_left = seconds_left(run, self, now)};
    th_value values[MOST_VALUES];
    size_t count = th_get_latest(run, th_get_options(run)->console_metrics, values, MOST_VALUES);
    th_report_pace(run, self->kind, &pace, values, count);
    self->last = *now;
}

/* A stop comes unannounced, and the status must not end with the values of an earlier step. */
static void end(th_run *run, void *user, th_outcome outcome) {
    (void)outcome;
    const reporter *self = user;
    if (self->kind == TH_RECORD_STATUS &&
        th_get_progress(run)->steps_done > self->last.steps_done) {
        after_step(run, user);
    }
}

void th_add_progress(th_run *run, th_record_kind kind, const char *every, bool smooth) {
    reporter *self = th_allocate(run, sizeof *self);
    if (self) {
        self->kind = kind;
        self->smooth = smooth;
        th_add_hook(run,
                    &TH_HOOK(.name = kind == TH_RECORD_STATUS ? "status" : "console", .user = self,
                             .every = every, .ready = ready, .after_step = after_step, .end = end,
                             .at_ends = true, .reporting = true));
    }
}
