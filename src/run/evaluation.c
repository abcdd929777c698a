/* Evaluations and samples: pauses in the loop, and when they are due again. */
#include <math.h>

#include "metrics/media.h"
#include "run/run.h"

static void return_to_loop(th_run *run) {
    th_enter(run, run->phase == TH_STEPPING ? TH_IN_STEP : TH_OUTSIDE_LOOP);
}

void th_eval_begin(th_run *run) {
    if (!th_restore(run) && !run->started) {
        return;
    }
    if (run->eval.open) {
        th_request_failure(&run->requests,
                           "th_eval_begin was called inside an evaluation; call th_eval_end first");
        return;
    }
    th_evaluation_begin(&run->eval);
    run->interludes.evaluated = true;
    run->interludes.eval_began_ns = th_now(run);
    th_enter(run, TH_EVALUATING);
}

static bool require_open(th_run *run) {
    if (!run->eval.open && run->started) {
        th_request_failure(&run->requests,
                           "an evaluation was used before th_eval_begin, or after th_eval_end");
    }
    return run->eval.open;
}

static void feed(th_run *run, const char *name, th_sum_kind kind, double top, double bottom) {
    if (require_open(run)) {
        th_evaluation_add(&run->eval, &run->metrics.names, name, kind, top, bottom);
        th_beat(&run->activity, run->progress.step);
    }
}

void th_eval_add(th_run *run, const char *name, double mean, double weight) {
    if (!(weight >= 0 && isfinite(weight))) {
        th_request_failure(
            &run->requests,
            "the weight of \"%.200s\" is %g; give the batch's count of rows or tokens",
            name ? name : "", weight);
    } else if (weight > 0) {
        feed(run, name, TH_MEAN_OF_BATCHES, mean * weight, weight);
    }
}

void th_eval_sum(th_run *run, const char *name, double amount) {
    feed(run, name, TH_TOTAL, amount, 0);
}

void th_eval_ratio(th_run *run, const char *name, double numerator, double denominator) {
    feed(run, name, TH_RATIO, numerator, denominator);
}

void th_eval_set(th_run *run, const char *name, double value) {
    feed(run, name, TH_GIVEN, value, 0);
}

/* Returns false once the evaluation needs no more meetings. */
static bool meet(th_run *run, bool has_more_batches) {
    if (run->eval.abandoned || run->eval.all_done) {
        return false;
    }
    th_check_deadline(run, (double)th_now(run));
    th_enter(run, TH_WAITING_FOR_RANKS);
    th_evaluation_meet(&run->eval, &run->metrics, &run->group, has_more_batches);
    th_enter(run, TH_EVALUATING);
    th_beat(&run->activity, run->progress.step);
    return true;
}

bool th_stop_pending(th_run *run) {
    if (run->eval.open) {
        meet(run, true);
        return run->eval.abandoned;
    }
    th_check_deadline(run, (double)th_now(run));
    return run->phase != TH_INERT && th_requested(&run->requests, TH_WANTS_STOP) &&
           (run->group.ranks == 1 || run->decided);
}

bool th_eval_wait(th_run *run) {
    while (require_open(run) && meet(run, false)) {
    }
    return run->eval.open && !run->eval.abandoned;
}

const th_part *th_eval_gather(th_run *run, const void *data, size_t bytes) {
    return th_eval_wait(run) ? th_evaluation_gather(&run->eval, &run->group, (th_part){data, bytes})
                             : NULL;
}

void th_eval_end(th_run *run) {
    th_interludes *interludes = &run->interludes;
    if (!require_open(run)) {
        return;
    }
    bool whole = th_eval_wait(run);
    th_evaluation_end(&run->eval, &run->metrics, &run->group, &run->logs);
    if (whole) {
        interludes->kept.evaluated_step = run->progress.step;
        interludes->may_rank |= interludes->due_outside_step;
        interludes->due_outside_step = false;
    } else if (interludes->owed_from_start && run->deadline.reached) {
        th_request_failure(
            &run->requests,
            "the evaluation at step %lld does not fit in a whole launch; give the job more "
            "time, or evaluate less",
            (long long)run->progress.step);
    }
    interludes->owed_from_start = false;
    interludes->kept.owed = !whole;
    int64_t took_ns = th_count_pause(run, interludes->eval_began_ns, &run->progress.eval_ns);
    interludes->kept.longest_ns =
        took_ns > interludes->kept.longest_ns ? took_ns : interludes->kept.longest_ns;
    th_timer_restart(&run->timers, TH_EVAL, interludes->eval_began_ns + took_ns);
    return_to_loop(run);
}

void th_samples_begin(th_run *run) {
    if (!run->interludes.sampling && !run->eval.open) { /* an evaluation is a pause already */
        run->interludes.sampling = true;
        run->interludes.sampling_began_ns = th_now(run);
        th_enter(run, TH_MAKING_SAMPLES);
    }
}

void th_samples_end(th_run *run) {
    if (run->interludes.sampling) {
        run->interludes.sampling = false;
        int64_t began_ns = run->interludes.sampling_began_ns;
        th_timer_restart(&run->timers, TH_SAMPLES,
                         began_ns + th_count_pause(run, began_ns, &run->progress.samples_ns));
        return_to_loop(run);
    }
}

void th_sample(th_run *run, const char *input, const char *target, const char *prediction) {
    if (run->group.rank == 0) {
        th_add_sample(&run->interludes.samples, &run->logs, input, target, prediction);
    }
}

void th_wind_up_interludes(th_run *run) {
    if (run->eval.open && run->eval.abandoned) {
        th_eval_end(run);
    } else if (run->eval.open) {
        th_request_failure(&run->requests,
                           "the evaluation at step %lld was never ended; call th_eval_end",
                           (long long)run->progress.step);
        run->eval.open = false;
    }
    th_samples_end(run);
    if (run->interludes.samples.length > 0) {
        th_text(run, "samples", th_buffer_text(&run->interludes.samples));
        th_buffer_free(&run->interludes.samples);
    }
}

void th_conclude_evaluations(th_run *run) {
    th_ending *ending = &run->ending;
    if (ending->outcome != TH_FINISHED || run->only_looked) {
        return;
    }
    if (run->eval.abandoned) {
        *ending = (th_ending){sizeof *ending, TH_STOPPED, "the last evaluation was cut short",
                              false, run->requests.causes[TH_WANTS_STOP]};
    } else if (run->interludes.kept.owed && run->group.rank == 0 &&
               !run->settings.options.read_only) {
        th_warn(
            run,
            "the evaluation at step %lld is still due, and no step is left to take it in; check "
            "th_due(run, TH_EVAL) after the loop",
            (long long)run->progress.step);
    } else if (run->progress.steps_done > 0) {
        th_check_goal(&run->guards, run->saver.leaders.scores.length > 0);
    }
}
