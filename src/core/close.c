/* th_close: from wherever the program is, to an outcome that is on the disk. */
#include "core/run.h"
#include "formats/display.h"
#include "sinks/outputs.h"
#include "system/terminal.h"

static void note_departure(const th_run *run, const char *reason) {
    if (run->endings.ending.cut_off) {
        return; /* to the supervisor, a rank with no note is one that crashed */
    }
    th_error note;
    th_set_error(&note, TH_DEPARTURE "%d: %s", run->comm.ranks, reason);
    th_note_incident(run, note.message);
}

/* The other ranks may be anywhere in the step, so nothing here is collective. */
static void abandon_step(th_run *run) {
    th_fail(run,
            "th_close was called with step %lld still open; to leave early, call th_finish or "
            "th_stop and go on to th_next",
            (long long)run->progress.step);
    th_error reason = run->endings.reasons[TH_WANTS_FAILURE];
    if (run->comm.ranks > 1) {
        th_set_error(&reason, "rank %d: %s", run->comm.rank, reason.message);
        note_departure(run, reason.message);
    }
    th_decide(run, TH_FAILED, reason.message);
    run->eval.open = false;
    th_report_between_steps(run);
    th_post(run, (th_record){.kind = TH_RECORD_LOOP_END});
    if (run->metrics.reported_count > 0 && th_due(run, TH_LOG)) {
        th_post(run, (th_record){.kind = TH_RECORD_STEP,
                                 .values = run->metrics.reported,
                                 .count = run->metrics.reported_count});
    }
    th_saving_abandon(run);
    th_move_to_step(run, run->done_step);
}

/* Other ranks may be starting, and this is the collective that they meet first. */
static void close_unstarted(th_run *run) {
    th_error error = {"this rank closed the run before its first step"};
    bool failed = th_has_failed(run, &error);
    th_verdict worst = th_worst_verdict(run, failed ? TH_UNUSABLE : TH_DAMAGED, &error);
    if (worst == TH_UNUSABLE) {
        th_decide(run, TH_FAILED, error.message);
    }
    run->phase = TH_ENDED;
    run->endings.only_looked = true;
    th_finish(run, "closed before the first step");
}

/* Returns false if this rank has left the others behind. */
static bool leave_loop(th_run *run) {
    if (run->phase == TH_STEPPING && run->iteration == TH_FINDS_NO_INPUT) {
        th_next(run);
    }
    if (run->phase == TH_STEPPING) {
        abandon_step(run);
        run->phase = TH_ENDED;
        return false;
    }
    if (run->phase == TH_OPENED) {
        close_unstarted(run);
        return true;
    }
    if (run->phase == TH_RESTORED) {
        th_leave_before_first_step(run);
    }
    if (run->started) {
        th_settle_between_steps(run);
        th_saving_conclude(run, false);
        th_eval_conclude(run);
    }
    return true;
}

static void announce_outcome(th_run *run) {
    const th_ending *ending = &run->endings.ending;
    const char *verb =
        ending->outcome == TH_FINISHED && !th_left_unfinished(run) ? "finished" : "stopped";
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

int th_close(th_run *run, th_error *error) {
    if (!run || run->phase == TH_INERT) {
        return run ? TH_FINISHED : TH_FAILED;
    }
    bool together = leave_loop(run);
    th_enter(run, TH_CLOSING);
    run->endings.stop_announced = true;
    if (run->started) {
        announce_outcome(run);
    }
    th_hooks_end(run);
    if (together) {
        th_agree_on_cut_off(run);
        th_agree_on_requests(run);
    }
    if (together && run->comm_broken) {
        note_departure(run, run->endings.ending.reason);
    }
    run->endings.ending.cut_off |= run->comm.ranks > 1 && (!together || run->comm_broken);
    bool writer_finished = th_records_finish(run);
    th_ending ending = run->endings.ending;
    th_error message = {""};
    if (ending.outcome == TH_FAILED) {
        th_set_error(&message, "%s", ending.reason);
    }
    if (error || (message.message[0] && (run->comm.rank == 0 || !together || run->comm_broken))) {
        th_deliver_error(&message, error);
    }
    /* A launcher kills the job when its first rank exits, so none leaves before rank 0 is done. */
    if (together) {
        th_all_succeeded(run, true, &message);
    }
    th_destroy_run(run, !writer_finished);
    return (int)ending.outcome;
}
