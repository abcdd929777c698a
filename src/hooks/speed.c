/* Speed, from the end of warm-up: on each logging step that of the steps since the last one, and
 * in the summary that of the launch. */
#include <string.h>

#include "standard.h"
#include "step_times.h"

typedef struct speed {
    const th_metric *step_ms;
    const th_metric *samples_per_sec;
    const th_metric *tokens_per_sec;
    const th_metric *mfu;
    th_totals logged; /* at the last logging step */
    th_step_times times;
} speed;

static void report_window(th_run *run, speed *self) {
    const th_totals *start = &self->times.start;
    th_totals now = th_totals_of(self->times.progress);
    const th_totals *timed_from = self->logged.steps > start->steps ? &self->logged : start;
    const th_totals *counted_from =
        self->logged.counted_ns > start->counted_ns ? &self->logged : start;
    th_rates rates = th_rates_between(&self->times, counted_from, &now);
    double window_ns = (double)(now.busy_ns - timed_from->busy_ns);
    th_value values[4] = {
        {self->step_ms, window_ns / (double)(1000000 * (now.steps - timed_from->steps))}};
    size_t count = 1;
    if (rates.has_samples) {
        values[count++] = (th_value){self->samples_per_sec, rates.samples};
    }
    if (rates.has_tokens) {
        values[count++] = (th_value){self->tokens_per_sec, rates.tokens};
    }
    if (rates.has_mfu) {
        values[count++] = (th_value){self->mfu, rates.mfu};
    }
    th_report(run, values, count);
    self->logged = now;
}

static void after_step(th_run *run, void *user) {
    speed *self = user;
    if (th_step_times_add(&self->times) && th_due(run, TH_LOG)) {
        report_window(run, self);
    }
}

static void end(th_run *run, void *user, th_outcome outcome) {
    (void)outcome;
    bool benchmark = strcmp(th_get_options(run)->benchmark, "off") != 0;
    th_step_times_report(&((speed *)user)->times, run, "perf", benchmark ? NULL : "speed: ");
}

void th_add_speed(th_run *run) {
    speed *self = th_rank(run) == 0 ? th_allocate(run, sizeof *self) : NULL;
    if (!self) {
        return;
    }
    self->step_ms = th_declare(run, &TH_METRIC(.name = "perf/step_ms", .unit = "ms"));
    self->samples_per_sec =
        th_declare(run, &TH_METRIC(.name = "perf/samples_per_sec", .unit = "samples/s"));
    self->tokens_per_sec =
        th_declare(run, &TH_METRIC(.name = "perf/tokens_per_sec", .unit = "tokens/s"));
    self->mfu = th_declare(run, &TH_METRIC(.name = "perf/mfu", .format = ".1%"));
    th_step_times_init(&self->times, run);
    th_add_hook(run, &TH_HOOK(.name = "speed", .user = self, .after_step = after_step, .end = end,
                              .reporting = true));
}
