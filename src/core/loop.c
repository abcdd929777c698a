/* The step boundary. */
#include <math.h>

#include "core/run.h"

int64_t th_step(const th_run *run) {
    return run->progress.step;
}

int64_t th_epoch(const th_run *run) {
    return run->progress.epoch;
}

const th_progress *th_get_progress(const th_run *run) {
    return &run->progress;
}

void th_end_of_input(th_run *run) {
    if (run->phase == TH_STEPPING) {
        run->iteration = TH_FINDS_NO_INPUT;
    }
    th_finish(run, "the input ended");
}

void th_set_step(th_run *run, int64_t step) {
    if (run->phase != TH_STEPPING || step < run->done_step || step > TH_MAX_COUNT) {
        th_fail(run,
                "th_set_step was given %lld after step %lld; call it inside a step, with a "
                "count that never goes backwards",
                (long long)step, (long long)run->done_step);
    } else if (run->iteration != TH_FINDS_NO_INPUT) {
        run->iteration = step == run->done_step ? TH_STANDS_STILL : TH_ADVANCES;
        th_move_to_step(run, step == run->done_step ? step + 1 : step);
    }
}

static bool at_limit(const th_run *run) {
    return run->progress.last_step >= 0 && run->progress.step >= run->progress.last_step;
}

/* A run whose last evaluation a stop cut short is not finished. */
static void finish_at_limit(th_run *run) {
    if (at_limit(run) && !run->eval.abandoned) {
        th_finish(run, run->endings.limit_reason);
    }
}

static inline void post_step(th_run *run) {
    const th_metrics *metrics = &run->metrics;
    if (metrics->reported_count > 0 && run->records.writer) {
        th_writer_post_step(run->records.writer, run->progress.step, run->progress.epoch,
                            run->progress.elapsed_ns, metrics->reported, metrics->reported_count);
    }
    if (metrics->means.length > 0) {
        th_post_means(run);
    }
}

static inline void count_step(th_run *run) {
    th_progress *progress = &run->progress;
    progress->step_ns = progress->elapsed_ns - run->step_start_ns;
    progress->busy_ns += progress->step_ns;
    progress->steps_done++;
    progress->repeats = 0;
    run->step_start_ns = progress->elapsed_ns;
    run->done_step = progress->step;
    th_count_work(run);
    double loss = NAN;
    if (th_logged_value(&run->metrics, run->metrics.loss, &loss) && isfinite(loss)) {
        atomic_store_explicit(&run->saving.last_finite_step, progress->step, memory_order_relaxed);
    }
}

/* Every rank must give the same answer, so this looks at nothing that only one rank knows. */
static inline bool needs_agreement(th_run *run) {
    const uint64_t always = th_bit(TH_EVAL) | th_bit(TH_TIMER_SAVE);
    uint64_t forcing = always | (run->metrics.reduced_count > 0 ? th_bit(TH_LOG) : 0);
    return --run->agreement.iterations_left <= 0 || run->comm.ranks == 1 ||
           (run->timers.due & forcing) || run->eval.happened || at_limit(run) ||
           run->iteration == TH_FINDS_NO_INPUT;
}

static inline bool take_agreed(th_timers *timers, int timer) {
    bool fired = timers->agreed & th_bit(timer);
    timers->agreed &= ~th_bit(timer);
    return fired;
}

static void conclude(th_run *run, bool periodic) {
    th_post(run, (th_record){.kind = TH_RECORD_LOOP_END});
    th_saving_conclude(run, periodic);
    th_compare_ranks(run, true);
    th_clear_values(&run->metrics);
    const th_evaluation *eval = &run->eval;
    bool evaluates = (run->timers.at_last & th_bit(TH_EVAL)) || eval->kept.owed;
    run->eval.due_outside_step = run->endings.ending.outcome == TH_FINISHED && evaluates &&
                                 eval->kept.evaluated_step != run->progress.step;
    run->phase = TH_ENDED;
    th_set_activity(&run->activity, TH_OUTSIDE_LOOP);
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

static inline bool may_want_save(const th_run *run) {
    const th_slot *goal = run->metrics.goal;
    return goal->logged.stamp == run->metrics.stamp || goal->reported.stamp == run->metrics.stamp ||
           run->saving.retry_ns > 0;
}

/* An iteration that is no step leaves nothing behind but its requests. */
static void withdraw_iteration(th_run *run) {
    if (run->iteration == TH_STANDS_STILL) {
        run->progress.repeats++;
        th_make_calls(run, &run->hooks.after, run->timers.due, &run->endings);
    }
    th_clear_values(&run->metrics);
    th_move_to_step(run, run->done_step);
}

static inline void end_step(th_run *run) {
    if (run->eval.open || run->eval.sampling || run->eval.samples.length > 0) {
        th_eval_wind_up(run);
    }
    run->progress.elapsed_ns = th_now(run);
    th_set_activity(&run->activity, TH_RUNNING_HOOKS);
    bool advanced = run->iteration == TH_ADVANCES;
    if (advanced) {
        count_step(run);
        th_make_calls(run, &run->hooks.after, run->timers.due, &run->endings);
    } else {
        withdraw_iteration(run);
    }
    finish_at_limit(run);
    if (run->deadline.set) {
        th_deadline_check_next_step(run);
    }
    bool agrees = needs_agreement(run);
    if (agrees && may_want_save(run)) {
        th_saving_make_requests(run);
    }
    (agrees ? th_agree : th_skip_agreement)(run);
    if (advanced) {
        th_make_calls(run, &run->hooks.reporting, run->timers.due, NULL);
        post_step(run);
        th_decide_if_alone(run);
    }
    if (agrees) {
        act_on_agreement(run, advanced && (run->timers.due & th_bit(TH_TIMER_SAVE)));
    }
}

static inline uint64_t cadences_of_step(th_run *run) {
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

static inline void begin_step(th_run *run) {
    th_clear_values(&run->metrics);
    th_move_to_step(run, run->done_step + 1);
    run->timers.due = cadences_of_step(run);
    run->eval.kept.owed = false;
    run->eval.happened = false;
    run->iteration = TH_ADVANCES;
    run->phase = TH_STEPPING;
    th_beat(&run->activity, run->progress.step);
    if (run->hooks.before.count > 0) {
        th_make_calls(run, &run->hooks.before, run->timers.due, &run->endings);
        /* Other ranks are in the step by now and may wait for this one, so it must go along. */
        if (run->comm.ranks == 1 && th_requested(&run->endings, TH_WANTS_FAILURE)) {
            th_move_to_step(run, run->done_step);
            th_agree_on_requests(run);
            conclude(run, false);
            return;
        }
    }
    th_set_activity(&run->activity, TH_IN_STEP);
}

void th_settle_between_steps(th_run *run) {
    th_eval_wind_up(run);
    run->progress.elapsed_ns = th_now(run);
    if (run->eval.may_rank) {
        th_make_calls(run, &run->hooks.between, 0, &run->endings);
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
}

void th_leave_before_first_step(th_run *run) {
    if (!run->eval.abandoned) {
        th_finish(run, "closed before the first step");
    }
    first_boundary(run, true);
}

bool th_next(th_run *run) {
    if (run->phase == TH_STEPPING) {
        end_step(run);
    } else if (th_restore(run) && run->phase == TH_RESTORED) {
        first_boundary(run, false);
    }
    if (run->phase < TH_ENDED) {
        begin_step(run);
    }
    return run->phase == TH_STEPPING;
}
