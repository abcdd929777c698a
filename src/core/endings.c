#include "core/endings.h"

#include <math.h>

#include "core/run.h"
#include "system/terminal.h"

/* Safe in a signal handler. */
static void request(th_endings *endings, th_request kind, const char *reason) {
    if (atomic_fetch_or(&endings->claimed, 1U << kind) >> kind & 1U) {
        return;
    }
    reason = reason ? reason : "the program asked for it";
    char *copy = endings->reasons[kind].message; /* all zeros so far */
    for (size_t i = 0; reason[i] && i + 1 < sizeof(th_error); i++) {
        copy[i] = reason[i];
    }
    atomic_fetch_or(&endings->requests, 1U << kind);
}

void th_finish(th_run *run, const char *reason) {
    request(&run->endings, TH_WANTS_FINISH, reason);
}

void th_stop(th_run *run, const char *reason) {
    request(&run->endings, TH_WANTS_STOP, reason);
}

void th_fail(th_run *run, const char *format, ...) {
    th_error reason;
    va_list arguments;
    va_start(arguments, format);
    th_format_list(reason.message, sizeof reason.message, format, arguments);
    va_end(arguments);
    request(&run->endings, TH_WANTS_FAILURE, reason.message);
}

void th_cut_off(th_run *run, const char *reason) {
    run->endings.ending.cut_off = true;
    request(&run->endings, TH_WANTS_FAILURE, reason);
}

void th_agree_on_cut_off(th_run *run) {
    double any = run->endings.ending.cut_off;
    run->endings.ending.cut_off |= th_all_reduce(run, &any, 1, TH_MAX) && any > 0;
}

void th_checkpoint(th_run *run) {
    atomic_fetch_or(&run->endings.requests, 1U << TH_WANTS_SAVE);
}

void th_limit(th_run *run, int64_t step, const char *reason) {
    if (run->phase == TH_STEPPING) {
        th_fail(run, "th_limit comes too late; call it before the first step, or use th_finish");
        return;
    }
    if (step >= 0 && (run->progress.last_step < 0 || step < run->progress.last_step)) {
        run->progress.last_step = step;
        th_format(run->endings.limit_reason, sizeof run->endings.limit_reason, "%s",
                  reason ? reason : "reached its limit");
    }
}

void th_agree_on_limit(th_run *run) {
    double latest = run->progress.last_step < 0 ? -INFINITY : -(double)run->progress.last_step;
    if (th_all_reduce(run, &latest, 1, TH_MAX) && isfinite(latest)) {
        th_limit(run, (int64_t)-latest, "reached another rank's limit");
    }
}

void th_decide(th_run *run, th_outcome outcome, const char *reason) {
    th_endings *endings = &run->endings;
    if (!endings->decided || (outcome == TH_FAILED && endings->ending.outcome != TH_FAILED)) {
        endings->decided = true;
        endings->ending.outcome = outcome;
        th_format(endings->ending.reason, sizeof endings->ending.reason, "%s", reason);
    }
}

const th_ending *th_get_ending(const th_run *run) {
    return run->phase >= TH_ENDED && run->endings.decided ? &run->endings.ending : NULL;
}

void th_announce_stop(th_run *run) {
    th_endings *endings = &run->endings;
    if (run->comm.rank == 0 && !run->settings.options.quiet &&
        th_requested(endings, TH_WANTS_STOP) && !atomic_exchange(&endings->stop_announced, true)) {
        th_terminal_notice("stopping", endings->reasons[TH_WANTS_STOP].message);
    }
}

bool th_stop_pending(th_run *run) {
    if (run->phase == TH_INERT) {
        return false;
    }
    th_deadline_check_now(run);
    if (run->eval.open) {
        return !th_eval_goes_on(run);
    }
    return th_requested(&run->endings, TH_WANTS_STOP) &&
           (run->comm.ranks == 1 || run->endings.decided);
}

bool th_has_failed(const th_run *run, th_error *error) {
    return th_requested(&run->endings, TH_WANTS_FAILURE) &&
           !th_set_error(error, "%s", run->endings.reasons[TH_WANTS_FAILURE].message);
}
