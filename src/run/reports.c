/* What the library itself adds to the logs, and when. */
#include "observe/trace_file.h"
#include "run/run.h"

/* After a failure the ranks may be at different steps, so they share no more than they must. */
static bool ranks_are_in_step(const th_run *run) {
    return run->group.ranks == 1 || !run->decided || run->ending.outcome != TH_FAILED;
}

static void report_gauges(th_run *run) {
    if (run->decided) {
        th_read_gauges_at_end(&run->gauges, run->ending.outcome);
    }
    th_report_gauges(&run->gauges, run->decided ? UINT64_MAX : run->timers.due, &run->group,
                     &run->metrics, &run->logs);
}

/* It comes with the step's values, so that a save marks it too. */
static void name_trace(th_run *run) {
    char note[160];
    th_format(note, sizeof note,
              "This step's trace is `" TH_TRACE_FOLDER "/%s.json`. Open it in Perfetto.",
              th_step_folder_name(run->progress.step).text);
    th_text(run, "trace", note);
}

void th_report_step(th_run *run, bool agreed) {
    bool logs = (run->timers.due & th_bit(TH_LOG)) && run->group.rank == 0;
    th_enter(run, TH_REPORTING);
    if (logs) {
        th_report_logged(&run->metrics);
    }
    th_run_hooks(run, TH_AT_REPORT);
    if (logs) { /* again, for what those hooks logged */
        th_report_logged(&run->metrics);
    }
    th_spans_report(&run->spans, logs ? &run->metrics : NULL, run->progress.busy_ns);
    if (agreed && ranks_are_in_step(run) &&
        (run->decided || (run->timers.due & run->gauges.log_bits))) {
        report_gauges(run);
    }
    th_post_reported(&run->metrics, &run->logs);
    if (run->trace.on) {
        name_trace(run);
    }
}

void th_report_outside_step(th_run *run) {
    int64_t step = run->progress.step;
    th_report_logged(&run->metrics);
    for (th_value again; (again = th_withdraw_written(&run->metrics, step)).metric;) {
        if (run->progress.steps_done > 0 && run->group.rank == 0) {
            th_warn(run,
                    "\"%s\" has a value at step %lld already, so %g is not logged; give it another "
                    "name",
                    again.metric->name, (long long)step, again.value);
        }
    }
    run->loop.logs_grew |= th_post_reported(&run->metrics, &run->logs);
}

void th_report_loop_end(th_run *run) {
    if (ranks_are_in_step(run) && run->progress.steps_done > 0) {
        report_gauges(run);
        th_post_reported(&run->metrics, &run->logs);
        th_compare_ranks(&run->stragglers, &run->group, run->spans.data_ns, true);
    }
    th_post(&run->logs, &(th_record){.kind = TH_RECORD_LOOP_END});
}

void th_finish_trace(th_run *run) {
    if (!run->trace.on || !ranks_are_in_step(run)) {
        return;
    }
    int64_t ended_ns = th_now(run);
    bool is_full = strcmp(run->settings.options.trace_detail, "full") == 0;
    th_trace_phase(&run->trace, run->activity.doing, ended_ns);
    th_write_trace(&run->spans, is_full ? &run->gauges : NULL, &run->group, &run->logs);
    run->loop.step_start_ns += th_now(run) - ended_ns; /* that is no part of the next step */
}

void th_refresh_breakdown(th_run *run) {
    int64_t longest_ns = run->stragglers.longest_data_ns;
    th_update_breakdown(&run->breakdown, &run->progress,
                        run->spans.data_ns > longest_ns ? run->spans.data_ns : longest_ns);
}

static void post_breakdown(th_run *run, void *user) {
    (void)user;
    th_refresh_breakdown(run);
    th_post_data(&run->logs, TH_RECORD_ACCOUNT, &run->breakdown.now, sizeof(th_account));
}

static void sum_up_time(th_run *run, void *user, th_outcome outcome) {
    (void)outcome;
    if (run->started) {
        post_breakdown(run, user);
    }
    if (run->progress.steps_done > 0) {
        th_report_breakdown(&run->breakdown, &run->metrics, &run->logs);
    }
}

void th_add_breakdown(th_run *run) {
    /* Manifests have its timer under this name. */
    th_add_hook(run, &TH_HOOK(.name = "account", .every = "1s", .after_step = post_breakdown,
                              .end = sum_up_time, .at_ends = true, .reporting = true));
}

static void tell_finding(th_run *run, th_replay_finding finding, const th_error *message) {
    if (finding == TH_REPLAY_JUMP) {
        th_raise_incident(&run->incidents, TH_REPLAY_DIFFERS, message->message);
    } else if (finding == TH_REPLAY_NOISE) {
        th_print(run, "%s", message->message);
    }
}

static void compare_loss(th_run *run, void *user) {
    th_replay *replay = user;
    double loss = 0;
    th_error message;
    if (!(replay->is_due || th_replay_goes_on(replay)) ||
        !th_logged_value(&run->metrics, run->metrics.loss, &loss)) {
        return;
    }
    if (replay->is_due) {
        replay->is_due = false;
        th_replay_load(replay, run->settings.folder.text, run->launch.superseded.name,
                       run->metrics.loss->name);
    }
    if (th_replay_goes_on(replay)) {
        tell_finding(run, th_replay_compare(replay, run->progress.step, loss, &message), &message);
        run->logs.outputs.tallies.replayed_steps = replay->steps;
        run->logs.outputs.tallies.first_difference = replay->first_difference;
    }
}

static void end_replay(th_run *run, void *replay, th_outcome outcome) {
    (void)outcome;
    th_error message;
    tell_finding(run, th_replay_conclude(replay, &message), &message);
}

void th_add_replay_check(th_run *run) {
    th_add_hook(run, &TH_HOOK(.name = "replay", .user = &run->replay, .after_step = compare_loss,
                              .end = end_replay, .reporting = true));
}
