/* The step boundary. It is the last four functions; those above them are its parts, in order. */
#include <math.h>

#include "checkpoint/forecast.h"
#include "run/run.h"

static void count_step(th_run *run) {
    th_progress *progress = &run->progress;
    th_loop *loop = &run->loop;
    progress->step_ns = progress->elapsed_ns - loop->step_start_ns;
    progress->busy_ns += progress->step_ns;
    progress->steps_done++;
    progress->repeats = 0;
    progress->step_samples = loop->samples >= 0 ? loop->samples : loop->batch_samples;
    loop->batch_samples = run->settings.batch_share;
    loop->unsent.samples += progress->step_samples > 0 ? (double)progress->step_samples : 0;
    loop->unsent.tokens += loop->tokens > 0 ? (double)loop->tokens : 0;
    loop->fed_samples = 0;
    loop->samples = TH_UNSET;
    loop->tokens = TH_UNSET;
    loop->step_start_ns = progress->elapsed_ns;
    loop->done_step = progress->step;
    run->timers.epochs_done = progress->epochs_done;
    if (run->metrics.logged_count > 0 && th_step_looks_healthy(&run->metrics)) {
        atomic_store_explicit(&run->saver.last_finite_step, progress->step, memory_order_relaxed);
    }
}

static void learn_from_saver(th_run *run, void (*look)(th_saver *saver)) {
    int64_t began_ns = th_now(run);
    look(&run->saver);
    run->progress.save_ns = th_forecast_save_ns(&run->saver);
    th_count_pause(run, began_ns, &run->progress.checkpoint_ns);
    th_tune_saving(run);
}

/* An optimiser makes its state at its first update, which a scaler or accumulation can put off. So
 * the state is surveyed after a launch's steps 1, 2, 4, 8 and so on. */
static void survey_state(th_run *run) {
    int64_t steps = run->progress.steps_done;
    if ((steps & (steps - 1)) != 0 || !run->settings.saves ||
        (run->group.ranks == 1 && th_requested(&run->requests, TH_WANTS_FAILURE))) {
        return;
    }
    learn_from_saver(run, th_saver_survey);
}

static void review_names(th_run *run) {
    if (run->metrics.has_new_names) {
        th_review_names(&run->guards, run->saver.leaders.scores.length > 0);
    }
}

static void complete_step(th_run *run) {
    th_enter(run, TH_RUNNING_HOOKS);
    review_names(run);
    count_step(run);
    th_run_hooks(run, TH_AFTER_STEP);
    review_names(run); /* those that hooks have logged */
    survey_state(run);
}

/* An iteration that is no step leaves nothing behind but its requests. */
static void withdraw_iteration(th_run *run) {
    if (run->loop.iteration == TH_STANDS_STILL) {
        run->progress.repeats++;
        th_run_hooks(run, TH_AFTER_STEP);
    }
    run->timers.carried = run->timers.due;
    th_clear_values(&run->metrics, true);
    th_move_to_step(run, run->loop.done_step);
}

/* A run whose last evaluation a stop cut short is not finished. */
static void check_limit(th_run *run) {
    if (th_is_at_limit(&run->progress) && !run->eval.abandoned) {
        th_end(run, TH_FINISHED, TH_BY_LIMIT, run->loop.limit_reason);
    }
}

/* A request waits for the next agreement, so that many steps must fit. */
static void check_time_left(th_run *run) {
    if (!run->deadline.set) {
        return;
    }
    int64_t steps = run->settings.agree_every;
    th_deadline_note_step(&run->deadline, &run->progress);
    double work_ns = (double)run->deadline.longest_step_ns * (double)steps;
    if (th_timer_fires_within(&run->timers, &run->progress, TH_EVAL, steps)) {
        work_ns += (double)run->interludes.kept.longest_ns;
    }
    th_check_deadline(run, (double)run->progress.elapsed_ns + work_ns);
}

/* Every rank must give the same answer, so this looks at nothing that only one rank knows. */
static bool needs_agreement(th_run *run) {
    uint64_t forcing = th_bit(TH_EVAL) | th_bit(TH_TRACE) | th_bit(TH_TIMER_SAVE) |
                       run->gauges.log_bits |
                       (run->metrics.names.reduced_count > 0 ? th_bit(TH_LOG) : 0);
    return --run->loop.until_agreement <= 0 || run->group.ranks == 1 ||
           (run->timers.due & forcing) || run->interludes.evaluated ||
           th_is_at_limit(&run->progress) || run->loop.iteration >= TH_IS_WITHDRAWN;
}

static th_decisions vote(th_run *run) {
    th_votes *votes = &run->loop.unsent;
    if (run->progress.elapsed_ns >= run->timers.next_ns && run->group.rank == 0) {
        votes->timers = th_timers_fire_times(&run->timers, run->progress.elapsed_ns);
    }
    for (;;) {
        votes->has_request = run->requests.made != 0 || th_mirror_calls(run->mirror) ||
                             th_saver_needs_room(&run->saver);
        votes->is_busy = th_saver_is_busy(&run->saver);
        th_decisions decided =
            th_agree(&run->group, votes, run->metrics.words, th_offer_reductions(&run->metrics));
        if (decided.ranks_evaluating == 0) {
            return decided;
        }
        th_request_failure(
            &run->requests,
            "this rank took no part in an evaluation at step %lld; every rank must call "
            "th_eval_begin and th_eval_end, even with no rows",
            (long long)run->progress.step);
    }
}

/* Ranks that have left the loop would never meet those that go on. A break asks for a save. */
static void finish_if_some_break(th_run *run) {
    double some[] = {run->loop.breaks, !run->loop.breaks};
    if (run->loop.save_wanted && th_all_reduce(&run->group, some, 2, TH_MAX) && some[0] > 0 &&
        some[1] > 0) {
        th_finish(run, "the program left the loop");
        th_decide_requests(run);
    }
}

/* Decides endings, saves and time cadences, and combines counts and metrics. Returns whether no
 * rank's saver is busy. */
static bool agree(th_run *run) {
    th_enter(run, TH_WAITING_FOR_RANKS);
    th_decisions decided = vote(run);
    run->loop.unsent = (th_votes){0};
    run->loop.until_agreement = run->settings.agree_every;
    run->timers.agreed |= decided.timers;
    run->progress.samples += decided.samples;
    run->progress.tokens += decided.tokens;
    run->progress.counted_ns = run->progress.busy_ns;
    if (decided.met && run->metrics.names.reduced_count > 0) {
        th_take_reductions(&run->metrics, &run->group);
    }
    if (!decided.met || decided.ranks_with_request > 0) {
        th_decide_requests(run);
        finish_if_some_break(run);
        th_mirror_meet(run->mirror);
        if (!run->decided && run->settings.saves && run->progress.steps_done > 0) {
            learn_from_saver(run, th_saver_make_room);
        }
    }
    return decided.met && decided.ranks_busy == 0;
}

static void end_loop(th_run *run, bool save_is_due) {
    th_interludes *interludes = &run->interludes;
    th_decide_requests(run); /* a reporting hook may have failed since */
    th_report_loop_end(run);
    th_conclude_saving(run, save_is_due);
    th_clear_values(&run->metrics, false);
    bool evaluates = (run->timers.at_last & th_bit(TH_EVAL)) || interludes->kept.owed;
    interludes->due_outside_step = run->ending.outcome == TH_FINISHED && evaluates &&
                                   interludes->kept.evaluated_step != run->progress.step;
    run->phase = TH_ENDED;
    th_enter(run, TH_OUTSIDE_LOOP);
}

/* A save on a time cadence needs no step of its own, so it comes now. */
static void save_or_end(th_run *run, bool savers_idle, bool save_is_due) {
    th_decide_if_alone(run);
    save_is_due |= th_take_agreed(&run->timers, TH_TIMER_SAVE);
    if (!run->decided) {
        th_continue_saving(run, savers_idle, save_is_due);
        save_is_due = false;
        th_decide_if_alone(run);
    }
    if (run->decided) {
        end_loop(run, save_is_due);
    } else if (th_take_agreed(&run->timers, TH_TIMER_STRAGGLERS)) {
        th_compare_ranks(&run->stragglers, &run->group, run->spans.data_ns, false);
    }
}

static void agree_outside_step(th_run *run) {
    th_wind_up_interludes(run);
    run->progress.elapsed_ns = th_now(run);
    if (run->interludes.may_rank) {
        review_names(run);
        th_run_hooks(run, TH_BETWEEN_STEPS);
    }
    check_limit(run);
    agree(run);
}

static void write_outside_step(th_run *run) {
    th_report_outside_step(run);
    th_request_saves(run);
    th_decide_requests(run);
}

void th_settle_outside_step(th_run *run) {
    agree_outside_step(run);
    write_outside_step(run);
}

/* All before a launch's first step is start-up, such as the replay of a stream. */
static void end_startup(th_run *run) {
    const th_progress *progress = &run->progress;
    run->loop.step_start_ns = th_now(run);
    run->breakdown.startup_ns = run->loop.step_start_ns - progress->eval_ns - progress->samples_ns -
                                progress->checkpoint_ns;
}

static void cross_first_boundary(th_run *run, bool closing) {
    const th_progress *progress = &run->progress;
    th_require_epochs(run);
    th_agree_on_limit(run);
    agree_outside_step(run);
    run->only_looked = th_on_any_rank(&run->group, closing);
    th_admit_launch(run);
    /* A limit below the step that the run has reached is that of another command. */
    run->only_looked |= progress->last_step >= 0 && progress->step > progress->last_step;
    write_outside_step(run);
    save_or_end(run, false, false);
    run->interludes.due_outside_step &= run->phase == TH_ENDED;
    run->interludes.may_rank = false;
    end_startup(run);
}

void th_leave_loop(th_run *run) {
    if (run->phase == TH_STEP_ENDED) {
        th_finish(run, "the program left the loop");
        th_settle_outside_step(run);
        save_or_end(run, false, false);
        return;
    }
    if (!run->eval.abandoned) {
        th_end(run, TH_FINISHED, TH_BY_NO_STEP, "closed before the first step");
    }
    cross_first_boundary(run, true);
}

/* There is no agreement between the boundary's halves, so this only writes. */
static void write_what_came_between(th_run *run) {
    th_wind_up_interludes(run);
    if (run->metrics.logged_count + run->metrics.reported_count > 0) {
        th_drop_reductions(&run->metrics);
        th_report_outside_step(run);
    }
    if (run->progress.steps_done == 0 && run->progress.repeats == 0) {
        end_startup(run);
    }
}

static void open_step(th_run *run) {
    th_timers *timers = &run->timers;
    th_clear_values(&run->metrics, run->loop.iteration == TH_STANDS_STILL);
    th_move_to_step(run, run->loop.done_step + 1);
    th_timers_begin_step(timers, &run->progress);
    timers->due |= run->interludes.kept.owed ? th_bit(TH_EVAL) : 0;
    run->interludes.kept.owed = false;
    run->interludes.evaluated = false;
    run->loop.iteration = TH_ADVANCES;
    run->phase = TH_STEPPING;
    th_beat(&run->activity, run->progress.step);
    if (timers->due & run->gauges.query_bits) {
        th_query_gauges(&run->gauges, timers->due);
    }
    if ((timers->due & th_bit(TH_TRACE)) && !run->settings.options.read_only) {
        bool takes_spans = strcmp(run->settings.options.trace_detail, "phases") != 0;
        th_trace_begin(&run->trace, takes_spans, run->group.ranks, th_now(run));
    }
    th_enter(run, TH_RUNNING_HOOKS);
    th_run_hooks(run, TH_BEFORE_STEP);
    th_enter(run, TH_IN_STEP);
}

/* Other ranks are in the step by now and may wait for this one, so it would have to go along. */
static void withdraw_step_if_failed_alone(th_run *run) {
    if (run->group.ranks == 1 && th_requested(&run->requests, TH_WANTS_FAILURE)) {
        th_move_to_step(run, run->loop.done_step);
        end_loop(run, false);
    }
}

bool th_goes_on(th_run *run) {
    if (run->phase == TH_STEP_ENDED) {
        th_check_deadline(run, (double)th_now(run));
        th_settle_outside_step(run);
        th_clear_values(&run->metrics, false);
        save_or_end(run, false, false);
    } else if (th_restore(run) && run->phase == TH_RESTORED) {
        cross_first_boundary(run, false);
        th_clear_values(&run->metrics, false);
        run->phase = run->phase == TH_RESTORED ? TH_STEP_ENDED : run->phase;
    }
    if (run->phase == TH_STEP_ENDED) {
        th_enter(run, TH_OUTSIDE_LOOP);
    }
    return run->phase < TH_ENDED;
}

bool th_end_step(th_run *run) {
    if (run->phase != TH_STEPPING) {
        return run->phase < TH_ENDED;
    }
    bool is_step = run->loop.iteration == TH_ADVANCES;
    th_fence(run);
    th_wind_up_interludes(run);
    run->progress.elapsed_ns = th_now(run);
    (is_step ? complete_step : withdraw_iteration)(run);
    check_limit(run);
    check_time_left(run);
    bool agrees = needs_agreement(run);
    bool savers_idle = false;
    if (agrees) {
        th_request_saves(run);
        savers_idle = agree(run);
    } else {
        th_drop_reductions(&run->metrics);
    }
    if (is_step) {
        th_report_step(run, agrees);
    }
    if (agrees) {
        save_or_end(run, savers_idle, is_step && (run->timers.due & th_bit(TH_TIMER_SAVE)));
    }
    if (is_step) {
        th_finish_trace(run);
    }
    th_clear_values(&run->metrics, !is_step);
    run->phase = run->phase == TH_STEPPING ? TH_STEP_ENDED : run->phase;
    return run->phase == TH_STEP_ENDED;
}

bool th_begin_step(th_run *run) {
    if (run->phase == TH_STEPPING) {
        th_request_failure(&run->requests,
                           "th_begin_step was called inside a step; call th_end_step first");
        th_end_step(run);
    }
    if (run->phase == TH_STEP_ENDED) {
        write_what_came_between(run);
    } else if (th_restore(run) && run->phase == TH_RESTORED) {
        cross_first_boundary(run, false);
    }
    if (run->phase < TH_ENDED) {
        open_step(run);
        withdraw_step_if_failed_alone(run);
    }
    return run->phase == TH_STEPPING;
}

bool th_next(th_run *run) {
    return th_end_step(run) && th_begin_step(run);
}
