/* Requests, limits and deadlines, and the ending that they lead to. */
#include <math.h>

#include "checkpoint/forecast.h"
#include "formats/secrets.h"
#include "run/run.h"

void th_end(th_run *run, th_outcome outcome, th_cause cause, const char *reason) {
    th_request_ending(&run->requests, outcome, cause, reason);
}

void th_finish(th_run *run, const char *reason) {
    th_end(run, TH_FINISHED, TH_BY_PROGRAM, reason);
}

void th_stop(th_run *run, const char *reason) {
    th_end(run, TH_STOPPED, TH_BY_PROGRAM, reason);
}

void th_fail(th_run *run, const char *format, ...) {
    th_error reason;
    va_list arguments;
    va_start(arguments, format);
    th_format_list(reason.message, sizeof reason.message, format, arguments);
    va_end(arguments);
    th_mask_addresses(reason.message, sizeof reason.message);
    th_end(run, TH_FAILED, TH_BY_PROGRAM, reason.message);
}

void th_checkpoint(th_run *run) {
    th_request_save(&run->requests);
}

bool th_check(th_run *run, bool ok, const th_error *error) {
    return ok || th_request_failure(&run->requests, "%s", error->message);
}

bool th_require_unstarted(th_run *run, const char *name) {
    if (run->phase != TH_OPENED && run->phase != TH_INERT) {
        th_request_failure(&run->requests,
                           "%s comes too late; call it before the first th_next or th_restore",
                           name);
    }
    return run->phase == TH_OPENED;
}

static void decide(th_run *run, const th_ending *ending) {
    if (!run->decided || (ending->outcome == TH_FAILED && run->ending.outcome != TH_FAILED)) {
        run->decided = true;
        run->ending = *ending;
        run->ending.size = sizeof *ending;
    }
    if (run->settings.options.rehearsal && run->ending.outcome == TH_FINISHED) {
        run->ending.outcome = TH_STOPPED;
    }
}

void th_decide_failure(th_run *run, th_cause cause, const char *reason) {
    th_ending ending = {.outcome = TH_FAILED, .cause = run->group.broken ? TH_BY_LOST_RANK : cause};
    ending.cause = run->lease.lost ? TH_BY_TAKEOVER : ending.cause;
    th_format(ending.reason, sizeof ending.reason, "%s", reason);
    decide(run, &ending);
}

void th_decide_requests(th_run *run) {
    th_resolution resolution = th_resolve_requests(&run->group, run->progress.step);
    const th_ending *ending = &resolution.ending;
    run->loop.save_wanted |= resolution.saves;
    if (resolution.ends) {
        decide(run, ending);
    }
    if (resolution.ends && ending->outcome == TH_STOPPED && run->phase != TH_ENDED) {
        th_end(run, TH_STOPPED, ending->cause, ending->reason);
        if (run->group.rank == 0 && !run->settings.options.quiet) {
            th_announce_stop(&run->requests);
        }
    }
}

void th_decide_if_alone(th_run *run) {
    if (run->group.ranks == 1 && run->requests.made && !run->decided) {
        th_decide_requests(run);
    }
}

const th_ending *th_get_ending(const th_run *run) {
    return run->phase >= TH_ENDED && run->decided ? &run->ending : NULL;
}

void th_set_limit(th_run *run, int64_t step, const char *reason) {
    if (step >= 0 && (run->progress.last_step < 0 || step < run->progress.last_step)) {
        run->progress.last_step = step;
        th_format(run->loop.limit_reason, sizeof run->loop.limit_reason, "%s", reason);
    }
}

void th_limit(th_run *run, int64_t step, const char *reason) {
    if (run->phase == TH_STEPPING || run->phase == TH_STEP_ENDED) {
        th_request_failure(
            &run->requests,
            "th_limit comes too late; call it before the first step, or use th_finish");
    } else {
        th_set_limit(run, step, reason ? reason : "reached its limit");
    }
}

void th_agree_on_limit(th_run *run) {
    double latest = run->progress.last_step < 0 ? -INFINITY : -(double)run->progress.last_step;
    if (th_all_reduce(&run->group, &latest, 1, TH_MAX) && isfinite(latest)) {
        th_limit(run, (int64_t)-latest, "reached another rank's limit");
    }
}

void th_deadline(th_run *run, int64_t elapsed_ns, const char *reason) {
    th_set_deadline(&run->deadline, elapsed_ns, reason);
}

void th_check_deadline(th_run *run, double end_ns) {
    if (th_misses_deadline(&run->deadline, end_ns + (double)th_forecast_save_ns(&run->saver))) {
        th_end(run, TH_STOPPED, TH_BY_DEADLINE, run->deadline.reason);
    }
}
