/* The step boundary. */
#include "core/run.h"

int64_t th_step(const th_run *run) {
    return run->progress.step;
}

bool th_in_step(const th_run *run) {
    return run->phase == TH_STEPPING;
}

const th_progress *th_get_progress(const th_run *run) {
    return &run->progress;
}

void th_end_of_input(th_run *run) {
    th_disturb(run);
    if (run->phase == TH_STEPPING) {
        run->iteration = TH_FINDS_NO_INPUT;
    }
    th_finish(run, "the input ended");
}

static bool at_limit(const th_run *run) {
    return run->progress.last_step >= 0 && run->progress.step >= run->progress.last_step;
}

void th_set_step(th_run *run, int64_t step) {
    th_disturb(run);
    if (run->phase != TH_STEPPING || step < run->done_step || step > TH_MAX_COUNT) {
        th_fail(run,
                "th_set_step was given %lld after step %lld; call it inside a step, with a "
                "count that never goes backwards",
                (long long)step, (long long)run->done_step);
    } else if (run->iteration != TH_FINDS_NO_INPUT) {
        run->iteration = step == run->done_step ? TH_STANDS_STILL : TH_ADVANCES;
        th_move_to_step(run, step == run->done_step ? step + 1 : step);
        run->timers.due |= th_timers_fire_steps(&run->timers, run->progress.step);
        run->timers.due |= at_limit(run) ? run->timers.at_last : 0;
        th_pick_calls(&run->hooks, run->timers.due);
    }
}

/* A run whose last evaluation a stop cut short is not finished. */
static void finish_at_limit(th_run *run) {
    if (at_limit(run) && !run->eval.abandoned) {
        th_finish(run, run->endings.limit_reason);
    }
}

/* Field by field, as they were just stored: a wider load would have to wait for those stores. */
static inline th_value *copy_values(th_value *to, const th_value *from, size_t count) {
    for (size_t i = 0; i < count; i++) {
        to[i].metric = ((const volatile th_value *)from)[i].metric;
        to[i].value = from[i].value;
    }
    return to + count;
}

TH_INLINE void post_step(th_run *run) {
    const th_metrics *metrics = &run->metrics;
    if (TH_USUALLY(metrics->all_count + metrics->reported_count > 0 && run->records.writer)) {
        th_value *values = th_writer_begin_step(run->records.writer, &run->progress,
                                                metrics->all_count + metrics->reported_count);
        if (TH_USUALLY(values)) {
            values = copy_values(values, metrics->logged, metrics->all_count);
            copy_values(values, metrics->reported, metrics->reported_count);
            th_writer_end_step(run->records.writer);
        }
    }
    if (TH_RARELY(metrics->means.length > 0)) {
        th_post_means(run);
    }
}

TH_INLINE void count_step(th_run *run) {
    th_progress *progress = &run->progress;
    progress->step_ns = progress->elapsed_ns - run->step_start_ns;
    progress->busy_ns += progress->step_ns;
    progress->steps_done++;
    progress->repeats = 0;
    run->step_start_ns = progress->elapsed_ns;
    run->done_step = progress->step;
    th_count_work(&run->agreement, progress, run->batch_size);
    double loss = 0;
    bool has_loss = th_logged_value(&run->metrics, run->metrics.loss, &loss);
    if (TH_USUALLY(has_loss) && TH_USUALLY(loss * 0 == 0)) { /* isfinite would load two constants */
        atomic_store_explicit(&run->saving.last_finite_step, progress->step, memory_order_relaxed);
    }
}

/* Every rank must give the same answer, so this looks at nothing that only one rank knows. */
static inline bool needs_agreement(th_run *run) {
    const uint64_t always = th_bit(TH_EVAL) | th_bit(TH_TRACE) | th_bit(TH_TIMER_SAVE);
    uint64_t forcing =
        always | run->gauges.log_bits | (run->metrics.reduced_count > 0 ? th_bit(TH_LOG) : 0);
    return --run->agreement.iterations_left <= 0 || run->comm.ranks == 1 ||
           (run->timers.due & forcing) || run->eval.happened || at_limit(run) ||
           run->iteration == TH_FINDS_NO_INPUT;
}

static inline bool take_agreed(th_timers *timers, int timer) {
    bool fired = timers->agreed & th_bit(timer);
    timers->agreed &= ~th_bit(timer);
    return fired;
}

/* After a failure the ranks may be at different steps, so they share no more than they must. */
static bool ranks_are_in_step(const th_run *run) {
    return run->comm.ranks == 1 || !run->endings.decided ||
           run->endings.ending.outcome != TH_FAILED;
}

/* For an ending that came after the last step's record. */
static void report_last_gauges(th_run *run) {
    const th_metrics *metrics = &run->metrics;
    size_t first = metrics->reported_count;
    th_report_gauges(run);
    if (metrics->reported_count > first) {
        th_post(run, (th_record){.kind = TH_RECORD_STEP,
                                 .values = metrics->reported + first,
                                 .count = metrics->reported_count - first});
    }
}

static void conclude(th_run *run, bool periodic) {
    th_agree_on_requests(run); /* a reporting hook may have failed since */
    if (ranks_are_in_step(run) && run->progress.steps_done > 0) {
        report_last_gauges(run);
        th_compare_ranks(run, true);
    }
    th_post(run, (th_record){.kind = TH_RECORD_LOOP_END});
    th_saving_conclude(run, periodic);
    th_note_written(run);
    th_clear_values(&run->metrics);
    const th_evaluation *eval = &run->eval;
    bool evaluates = (run->timers.at_last & th_bit(TH_EVAL)) || eval->kept.owed;
    run->eval.due_outside_step = run->endings.ending.outcome == TH_FINISHED && evaluates &&
                                 eval->kept.evaluated_step != run->progress.step;
    run->phase = TH_ENDED;
    th_disturb(run);
    th_enter(run, TH_OUTSIDE_LOOP);
}

/* What follows an agreement. A save on a time cadence needs no step of its own, so it comes now. */
static inline void act_on_agreement(th_run *run, bool save_is_due) {
    bool periodic = take_agreed(&run->timers, TH_TIMER_SAVE) || save_is_due;
    if (!run->endings.decided &&
        (periodic || run->agreement.save_wanted || run->saving.stage != TH_SAVE_IDLE)) {
        th_saving_continue(run, periodic);
        periodic = false;
        th_decide_if_alone(run);
    }
    if (run->endings.decided) {
        conclude(run, periodic);
    } else if (take_agreed(&run->timers, TH_TIMER_STRAGGLERS)) {
        th_compare_ranks(run, false);
    }
}

static inline bool has_score(const th_metrics *metrics) {
    return metrics->goal->position < metrics->logged_count ||
           metrics->goal->reported.stamp == metrics->stamp;
}

TH_INLINE void complete_step(th_run *run, const th_endings *brake) {
    run->progress.elapsed_ns = th_now(run);
    th_enter(run, TH_RUNNING_HOOKS);
    count_step(run);
    th_make_calls(run, run->hooks.due[TH_AFTER_STEP], brake);
}

TH_INLINE void call_reporting_hooks(th_run *run) {
    th_enter(run, TH_REPORTING);
    th_make_calls(run, run->hooks.due[TH_ON_REPORT], NULL);
}

static void report_step(th_run *run, bool agreed) {
    call_reporting_hooks(run);
    if (th_spans_in_use(&run->spans)) {
        th_spans_report(run);
    }
    if (agreed && ranks_are_in_step(run) &&
        (run->endings.decided || (run->timers.due & run->gauges.log_bits))) {
        th_report_gauges(run);
    }
    post_step(run);
    if (run->trace.on) {
        th_trace_note(run);
    }
}

/* An iteration that is no step leaves nothing behind but its requests. */
static void withdraw_iteration(th_run *run) {
    run->progress.elapsed_ns = th_now(run);
    if (run->iteration == TH_STANDS_STILL) {
        run->progress.repeats++;
        th_make_calls(run, run->hooks.due[TH_AFTER_STEP], th_hook_brake(run));
    }
    th_clear_values(&run->metrics);
    th_move_to_step(run, run->done_step);
}

/* An optimiser makes its state at its first update, which a scaler or accumulation can put off. So
 * the state is surveyed after a launch's steps 1, 2, 4, 8 and so on. */
static int64_t steps_to_survey(int64_t steps_done) {
    int64_t next = 1;
    while (next <= steps_done) {
        next *= 2;
    }
    return next - steps_done;
}

static void decide_and_report(th_run *run) {
    bool advanced = run->iteration == TH_ADVANCES;
    finish_at_limit(run);
    if (advanced && steps_to_survey(run->progress.steps_done - 1) == 1 &&
        !(th_hook_brake(run) && th_requested(&run->endings, TH_WANTS_FAILURE))) {
        int64_t began_ns = th_now(run);
        th_saving_survey(run);
        th_count_pause(run, began_ns, &run->progress.checkpoint_ns);
    }
    if (run->deadline.set) {
        th_deadline_check_next_step(run);
    }
    bool agrees = needs_agreement(run);
    if (agrees && (has_score(&run->metrics) || run->saving.retry_ns > 0)) {
        th_saving_make_requests(run);
    }
    (agrees ? th_agree : th_skip_agreement)(run);
    if (advanced) {
        report_step(run, agrees);
        th_decide_if_alone(run);
    }
    if (agrees) {
        act_on_agreement(run, advanced && (run->timers.due & th_bit(TH_TIMER_SAVE)));
    }
    if (run->trace.on && advanced && ranks_are_in_step(run)) {
        th_trace_end(run);
    }
}

static uint64_t cadences_of_step(th_run *run) {
    th_timers *timers = &run->timers;
    uint64_t due = timers->every_step | timers->agreed;
    timers->agreed = 0;
    if (run->progress.step >= timers->next_step) {
        due |= th_timers_fire_steps(timers, run->progress.step);
    }
    due |= run->progress.steps_done == 0 ? timers->at_first : 0;
    due |= at_limit(run) ? timers->at_last : 0;
    due |= run->progress.repeats > 0 ? timers->due : 0;
    due |= run->eval.kept.owed ? th_bit(TH_EVAL) : 0;
    return due;
}

static int64_t earlier(int64_t step, int64_t other) {
    return other >= 0 && other < step ? other : step;
}

/* The first step, from the open one on, whose boundary is known to have something to do. */
static int64_t end_of_calm(const th_run *run) {
    const th_progress *progress = &run->progress;
    uint64_t due = run->timers.due;
    uint64_t busy =
        th_bit(TH_TIMER_SAVE) | th_bit(TH_TRACE) | run->gauges.query_bits | run->gauges.log_bits;
    if (run->comm.ranks > 1 || run->deadline.set || run->metrics.reduced_count > 0 ||
        run->saving.stage != TH_SAVE_IDLE || run->saving.retry_ns > 0 ||
        due != run->timers.every_step || (due & busy) || at_limit(run) ||
        run->hooks.due[TH_BEFORE_STEP]->function) {
        return 0;
    }
    int64_t end = earlier(run->timers.next_step - 1, progress->last_step - 1);
    end = earlier(end, progress->step + steps_to_survey(progress->steps_done) - 1);
    return earlier(end, (progress->epoch + 1) * progress->steps_per_epoch);
}

TH_INLINE bool follows_long_step(const th_run *run) {
    return run->progress.step_ns > TH_COOLING_NS;
}

static void begin_step(th_run *run) {
    th_clear_values(&run->metrics);
    th_move_to_step(run, run->done_step + 1);
    run->timers.due = cadences_of_step(run);
    bool hooks_change = run->timers.due != run->hooks.picked_for;
    if (hooks_change) {
        th_pick_calls(&run->hooks, run->timers.due);
    }
    run->eval.kept.owed = false;
    run->eval.happened = false;
    run->iteration = TH_ADVANCES;
    run->phase = TH_STEPPING;
    run->calm_until_step = end_of_calm(run);
    /* Not at every step that comes this way, as all do in a loop with spans. */
    if (hooks_change && run->calm_until_step > run->progress.step && follows_long_step(run)) {
        th_note_footprint(run);
    }
    th_beat(&run->activity, run->progress.step);
    if (run->timers.due & run->gauges.query_bits) {
        th_query_gauges(&run->gauges, run->timers.due);
    }
    if (run->timers.due & th_bit(TH_TRACE)) {
        th_trace_begin(run);
    }
    th_enter(run, TH_RUNNING_HOOKS);
    th_make_calls(run, run->hooks.due[TH_BEFORE_STEP], th_hook_brake(run));
    th_enter(run, TH_IN_STEP);
    /* Other ranks are in the step by now and may wait for this one, so it would have to go along.
     */
    if (run->comm.ranks == 1 && th_requested(&run->endings, TH_WANTS_FAILURE)) {
        th_move_to_step(run, run->done_step);
        th_agree_on_requests(run);
        conclude(run, false);
    }
}

void th_settle_between_steps(th_run *run) {
    th_eval_wind_up(run);
    run->progress.elapsed_ns = th_now(run);
    if (run->eval.may_rank) {
        th_make_calls(run, run->hooks.due[TH_BETWEEN_STEPS], th_hook_brake(run));
    }
    finish_at_limit(run);
    th_agree(run);
    th_report_between_steps(run);
    post_step(run);
    run->saving.logs_grew |= run->metrics.reported_count > 0;
    th_saving_make_requests(run);
    th_agree_on_requests(run);
}

static void first_boundary(th_run *run, bool closing) {
    th_agree_on_limit(run);
    th_post_parameters(run);
    th_settle_between_steps(run);
    double any_closing = closing;
    th_all_reduce(run, &any_closing, 1, TH_MAX);
    run->endings.only_looked = any_closing > 0;
    act_on_agreement(run, false);
    if (run->phase != TH_ENDED) {
        run->eval.due_outside_step = false;
    }
    run->eval.may_rank = false;
    run->step_start_ns = th_now(run);
    const th_progress *paused = &run->progress;
    run->ledger.startup_ns =
        run->step_start_ns - paused->eval_ns - paused->samples_ns - paused->checkpoint_ns;
}

void th_leave_before_first_step(th_run *run) {
    if (!run->eval.abandoned) {
        th_finish(run, "closed before the first step");
    }
    first_boundary(run, true);
}

static bool go_on(th_run *run) {
    if (run->phase < TH_ENDED) {
        begin_step(run);
    }
    return run->phase == TH_STEPPING;
}

TH_APART static bool cross_boundary(th_run *run) {
    if (run->phase == TH_STEPPING) {
        if (run->eval.open || run->eval.sampling || run->eval.samples.length > 0) {
            th_eval_wind_up(run);
        }
        if (run->iteration == TH_ADVANCES) {
            complete_step(run, th_hook_brake(run));
        } else {
            withdraw_iteration(run);
        }
        decide_and_report(run);
    } else if (th_restore(run) && run->phase == TH_RESTORED) {
        first_boundary(run, false);
    }
    return go_on(run);
}

/* Whether decide_and_report would find nothing to decide, and begin_step nothing to change. */
static inline bool is_calm(const th_run *run) {
    return TH_USUALLY(run->progress.step < run->calm_until_step) &&
           TH_USUALLY(!th_has_requests(&run->endings)) &&
           TH_USUALLY(run->progress.elapsed_ns < run->timers.next_ns) &&
           TH_USUALLY(!has_score(&run->metrics)) && TH_USUALLY(!th_spans_in_use(&run->spans));
}

TH_APART static bool decide_after_all(th_run *run) {
    decide_and_report(run);
    return go_on(run);
}

TH_APART static bool act_on_late_request(th_run *run) {
    th_decide_if_alone(run);
    act_on_agreement(run, false);
    return go_on(run);
}

/* Nearly every boundary of a process that is alone is calm, so those take a short way. */
TH_HOT bool th_next(th_run *run) {
    if (TH_RARELY(run->progress.step >= run->calm_until_step)) {
        return cross_boundary(run);
    }
    if (TH_USUALLY(follows_long_step(run))) {
        th_fetch_footprint(&run->footprint);
    }
    complete_step(run, &run->endings);
    if (!is_calm(run)) {
        return decide_after_all(run);
    }
    th_agreement *alone = &run->agreement;
    th_take_counts(alone, &run->progress, alone->unsent_samples, alone->unsent_tokens);
    call_reporting_hooks(run);
    post_step(run);
    if (TH_RARELY(th_has_requests(&run->endings))) {
        return act_on_late_request(run);
    }
    th_clear_values(&run->metrics);
    th_beat(&run->activity, ++run->progress.step);
    th_enter(run, TH_IN_STEP);
    return true;
}
