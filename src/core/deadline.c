#include "core/deadline.h"

#include "core/run.h"

void th_deadline(th_run *run, int64_t elapsed_ns, const char *reason) {
    th_deadline_state *deadline = &run->deadline;
    if (!deadline->set || elapsed_ns < deadline->at_ns) {
        th_disturb(run);
        deadline->set = true;
        deadline->at_ns = elapsed_ns;
        th_format(deadline->reason, sizeof deadline->reason, "%s", reason ? reason : "a deadline");
    }
}

static void stop_unless_it_fits(th_run *run, double now_ns, double work_ns) {
    if (now_ns + work_ns + (double)th_saving_estimate_ns(run) > (double)run->deadline.at_ns) {
        run->deadline.reached = true;
        th_stop(run, run->deadline.reason);
    }
}

void th_deadline_check_next_step(th_run *run) {
    th_deadline_state *deadline = &run->deadline;
    const th_progress *progress = &run->progress;
    int64_t step_ns = progress->step_ns + progress->samples_ns - deadline->samples_seen_ns;
    deadline->samples_seen_ns = progress->samples_ns;
    /* The first step often compiles or fills caches, so the second replaces it as the measure. */
    if (step_ns > deadline->longest_step_ns || progress->steps_done == 2) {
        deadline->longest_step_ns = step_ns;
    }
    /* A request waits for the next agreement, so that many steps must fit. */
    int64_t steps = run->settings.agree_every;
    double work_ns = (double)deadline->longest_step_ns * (double)steps;
    if (th_timer_fires_within(run, TH_EVAL, steps)) {
        work_ns += (double)run->eval.kept.longest_ns;
    }
    stop_unless_it_fits(run, (double)progress->elapsed_ns, work_ns);
}

void th_deadline_check_now(th_run *run) {
    if (run->deadline.set) {
        stop_unless_it_fits(run, (double)th_now(run), 0);
    }
}
