/* th_close: from wherever the program is, to an outcome that is on the disk. */
#include "formats/display.h"
#include "options/places.h"
#include "run/run.h"
#include "system/terminal.h"

/* The other ranks may be anywhere in the step, so nothing here is collective. */
static void abandon_step(th_run *run) {
    th_fail(run,
            "th_close was called with step %lld still open; to leave early, call th_finish or "
            "th_stop and go on to th_next",
            (long long)run->progress.step);
    th_error reason = run->requests.reasons[TH_WANTS_FAILURE];
    if (run->group.ranks > 1) {
        th_set_error(&reason, "rank %d: %s", run->group.rank, reason.message);
    }
    th_decide_failure(run, run->requests.causes[TH_WANTS_FAILURE], reason.message);
    run->eval.open = false;
    run->progress.elapsed_ns = th_now(run);
    th_post(&run->logs, &(th_record){.kind = TH_RECORD_LOOP_END});
    if (th_due(run, TH_LOG)) {
        th_report_outside_step(run);
    }
    th_saver_abandon(&run->saver);
    th_move_to_step(run, run->loop.done_step);
    run->phase = TH_ENDED;
}

/* Other ranks may be starting, and this is the collective that they meet first. */
static void close_unstarted(th_run *run) {
    th_error error = {"this rank closed the run before its first step"};
    bool failed = th_has_failed(&run->requests, &error);
    if (th_worst_verdict(&run->group, failed ? TH_UNUSABLE : TH_DAMAGED, &error) == TH_UNUSABLE) {
        th_decide_failure(run, failed ? run->requests.causes[TH_WANTS_FAILURE] : TH_BY_ERROR,
                          error.message);
    }
    run->phase = TH_ENDED;
    run->only_looked = true;
    th_end(run, TH_FINISHED, TH_BY_NO_STEP, "closed before the first step");
}

/* Returns false if this rank has left the others behind. */
static bool leave_loop(th_run *run) {
    if (run->phase == TH_STEPPING && run->loop.iteration == TH_FINDS_NO_INPUT) {
        th_end_step(run);
    }
    if (run->phase == TH_STEPPING) {
        abandon_step(run);
        return false;
    }
    if (run->phase == TH_OPENED) {
        close_unstarted(run);
    } else if (run->phase != TH_ENDED) {
        th_leave_loop(run);
    }
    if (run->started) {
        th_settle_outside_step(run);
        th_conclude_saving(run, false);
        th_conclude_evaluations(run);
    }
    return true;
}

/* Exit codes 0 and 75 promise that the bucket has the last checkpoint. */
static void await_upload(th_run *run, bool together) {
    th_error error;
    if (th_mirror_flush(run->mirror, together, &error)) {
        return;
    }
    if (run->ending.outcome == TH_FAILED && run->group.rank == 0 && !run->lease.lost) {
        th_warn(run, "%s", error.message);
    }
    th_decide_failure(run, TH_BY_ERROR, error.message);
}

/* A launch that only looked exits with 0, but leaves a run that has more to do. */
static th_outcome state_of_run(const th_run *run) {
    bool had_finished = run->started
                            ? run->saver.saved_as_finished
                            : strcmp(run->logs.outputs.earlier_status.run.state, "finished") == 0;
    return run->only_looked && run->ending.outcome == TH_FINISHED && !had_finished
               ? TH_STOPPED
               : run->ending.outcome;
}

static void announce_outcome(th_run *run) {
    const th_ending *ending = &run->ending;
    const char *verb = state_of_run(run) == TH_FINISHED ? "finished" : "stopped";
    th_buffer line = {0};
    th_buffer_print(&line, "%s at step %lld after ", ending->outcome == TH_FAILED ? "failed" : verb,
                    (long long)run->progress.step);
    th_add_clock_text(&line, th_seconds(th_now(run)), th_now(run) < 60 * TH_SECOND);
    if (ending->outcome != TH_FAILED) { /* a failure's reason comes last, from th_close */
        th_buffer_print(&line, ": %s", ending->reason);
    }
    if (ending->outcome == TH_STOPPED && run->settings.saves) {
        th_buffer_add_text(&line, "; run the same command to go on");
    }
    th_print(run, "%s", th_buffer_text(&line));
    th_buffer_free(&line);
}

static void end_hooks(th_run *run) {
    for (const th_hook *hook = run->hooks.items; hook < run->hooks.items + run->hooks.count;
         hook++) {
        if (hook->end) {
            hook->end(run, hook->user,
                      th_requested(&run->requests, TH_WANTS_FAILURE) ? TH_FAILED
                                                                     : run->ending.outcome);
        }
    }
}

/* To a supervisor, a rank that leaves no such incident is one that crashed. */
static void note_isolation(th_run *run, bool is_apart) {
    bool lost_worker = run->requests.lost_worker;
    lost_worker |= !is_apart && th_on_any_rank(&run->group, lost_worker);
    run->ending.cause = lost_worker ? TH_BY_LOST_WORKER : run->ending.cause;
    run->ending.cut_off = lost_worker || is_apart;
    if (is_apart && !lost_worker) {
        th_log_incident(&run->incidents, TH_RANK_LEFT, run->ending.reason);
    }
}

static bool finish_logs(th_run *run) {
    th_ending recorded = run->ending;
    recorded.outcome = state_of_run(run);
    if (run->progress.steps_done > 0) {
        th_post_values(&run->logs, TH_RECORD_SUMMARY, &run->metrics.summary);
    }
    bool finished = th_finish_logs(&run->logs, &recorded);
    th_mirror_finish(run->mirror, &recorded);
    return finished;
}

int th_close(th_run *run, th_error *error) {
    if (!run || run->phase == TH_INERT) {
        return run ? TH_FINISHED : TH_FAILED;
    }
    bool together = leave_loop(run);
    th_enter(run, TH_CLOSING);
    run->requests.stop_announced = true;
    await_upload(run, together);
    if (run->started) {
        announce_outcome(run);
    }
    end_hooks(run);
    if (together) {
        th_decide_requests(run);
    }
    bool is_apart = run->group.ranks > 1 && (!together || run->group.broken);
    note_isolation(run, is_apart);
    bool sinks_finished = finish_logs(run);
    th_outcome outcome = run->ending.outcome;
    if (state_of_run(run) == TH_FINISHED && !run->settings.options.read_only) {
        th_note_finished_folder(run->mirror ? run->settings.options.dir
                                            : run->settings.folder.text);
    }
    th_error message;
    th_set_error(&message, "%s", outcome == TH_FAILED ? run->ending.reason : "");
    if (error || (message.message[0] && (run->group.rank == 0 || is_apart))) {
        th_deliver_error(&message, error);
    }
    /* A launcher kills the job when its first rank exits, so none leaves before rank 0 is done. */
    if (together) {
        th_on_any_rank(&run->group, true);
    }
    th_destroy_run(run, !sinks_finished);
    return (int)outcome;
}
