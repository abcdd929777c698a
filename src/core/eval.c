#include "core/eval.h"

#include <math.h>
#include <stdlib.h>

#include "core/run.h"

#define PREFIX "eval/"
#define KEPT_KEY "core/eval"

typedef enum sum_kind {
    MEAN,
    TOTAL,
    RATIO,
    GIVEN
} sum_kind;

/* Ranks exchange these as they are. The name goes along, since an empty shard knows none. */
typedef struct sum {
    char name[TH_MAX_NAME + 8];
    int64_t kind;
    double top;
    double bottom;
} sum;

void th_eval_start(th_run *run, bool fresh) {
    th_evaluation *eval = &run->eval;
    const th_options *options = &run->settings.options;
    eval->kept.evaluated_step = TH_UNSET;
    th_recall(run, KEPT_KEY, &eval->kept, sizeof eval->kept);
    th_remember(run, KEPT_KEY, &eval->kept, sizeof eval->kept);
    eval->kept.owed |=
        options->read_only || (fresh && options->eval_first && !run->settings.benchmark);
    eval->due_outside_step = eval->kept.owed;
    eval->owed_from_start = eval->kept.owed && !options->read_only;
}

void th_eval_begin(th_run *run) {
    th_evaluation *eval = &run->eval;
    if (!th_restore(run) && !run->started) {
        return;
    }
    if (eval->open) {
        th_fail(run, "th_eval_begin was called inside an evaluation; call th_eval_end first");
        return;
    }
    th_disturb(run);
    eval->open = true;
    eval->happened = true;
    eval->abandoned = false;
    eval->all_done = false;
    eval->stamp++;
    eval->sums.length = 0;
    eval->began_ns = th_now(run);
    th_enter(run, TH_EVALUATING);
}

static void add_sum(th_run *run, const sum *part) {
    th_evaluation *eval = &run->eval;
    th_slot *slot = th_slot_for(run, part->name);
    if (!slot) {
        return;
    }
    if (slot->evaluated.stamp != eval->stamp) {
        size_t index = TH_ITEM_COUNT(sum, eval->sums);
        if (th_buffer_add(&eval->sums, part, sizeof *part)) {
            slot->evaluated = (th_place){eval->stamp, index};
        } else {
            th_fail(run, "no memory for the evaluation of \"%s\"", part->name);
        }
        return;
    }
    sum *whole = &TH_ITEMS(sum, eval->sums)[slot->evaluated.index];
    if (whole->kind != part->kind) {
        th_fail(run,
                "\"%s\" was given to two of th_eval_add, th_eval_sum, th_eval_ratio and "
                "th_eval_set; use one for one name",
                part->name);
    }
    whole->top = part->kind == GIVEN ? part->top : whole->top + part->top;
    whole->bottom += part->bottom;
}

static bool require_open(th_run *run) {
    if (!run->eval.open && run->started) {
        th_fail(run, "an evaluation was used before th_eval_begin, or after th_eval_end");
    }
    return run->eval.open;
}

static void feed(th_run *run, const char *name, sum_kind kind, double top, double bottom) {
    if (require_open(run) && th_check_name(run, name)) {
        sum part = {.name = PREFIX, .kind = kind, .top = top, .bottom = bottom};
        memcpy(part.name + strlen(PREFIX), name, strlen(name) + 1);
        add_sum(run, &part);
        th_beat(&run->activity, run->progress.step);
    }
}

void th_eval_add(th_run *run, const char *name, double mean, double weight) {
    if (!(weight >= 0 && isfinite(weight))) {
        th_fail(run, "the weight of \"%.200s\" is %g; give the batch's count of rows or tokens",
                name ? name : "", weight);
    } else if (weight > 0) {
        feed(run, name, MEAN, mean * weight, weight);
    }
}

void th_eval_sum(th_run *run, const char *name, double amount) {
    feed(run, name, TOTAL, amount, 0);
}

void th_eval_ratio(th_run *run, const char *name, double numerator, double denominator) {
    feed(run, name, RATIO, numerator, denominator);
}

void th_eval_set(th_run *run, const char *name, double value) {
    feed(run, name, GIVEN, value, 0);
}

static void meet(th_run *run, bool has_more_batches) {
    th_enter(run, TH_WAITING_FOR_RANKS);
    th_eval_meeting meeting = th_meet_in_evaluation(run, has_more_batches);
    run->eval.abandoned = meeting.abandoned;
    run->eval.all_done = meeting.all_done;
    th_enter(run, TH_EVALUATING);
    th_beat(&run->activity, run->progress.step);
}

bool th_eval_goes_on(th_run *run) {
    if (!run->eval.abandoned && !run->eval.all_done) {
        meet(run, true);
    }
    return !run->eval.abandoned;
}

bool th_eval_wait(th_run *run) {
    if (!require_open(run)) {
        return false;
    }
    while (!run->eval.abandoned && !run->eval.all_done) {
        th_deadline_check_now(run);
        meet(run, false);
    }
    return !run->eval.abandoned;
}

static th_part *gather(th_run *run, const void *data, size_t bytes) {
    th_error error;
    free(run->eval.gathered);
    run->eval.gathered = th_gather_parts(run, data, bytes, &error);
    if (!run->eval.gathered) {
        th_fail(run, "%s", error.message);
    }
    return run->eval.gathered;
}

const th_part *th_eval_gather(th_run *run, const void *data, size_t bytes) {
    const th_part *parts = th_eval_wait(run) ? gather(run, data, bytes) : NULL;
    return run->comm.rank == 0 ? parts : NULL;
}

/* Every rank adds the parts in one order, so all get the same figures to the bit. */
static void combine_ranks(th_run *run) {
    th_evaluation *eval = &run->eval;
    const th_part *parts = gather(run, eval->sums.data, eval->sums.length);
    eval->stamp++;
    eval->sums.length = 0;
    for (int rank = 0; parts && rank < run->comm.ranks; rank++) {
        const sum *sums = parts[rank].data;
        for (size_t i = 0; i < parts[rank].bytes / sizeof(sum); i++) {
            const th_slot *slot = th_find_slot(&run->metrics, sums[i].name);
            if (sums[i].kind != GIVEN || !slot || slot->evaluated.stamp != eval->stamp) {
                add_sum(run, &sums[i]);
            }
        }
    }
}

static void report_figures(th_run *run) {
    th_buffer shown = {0};
    for (size_t i = 0; i < TH_ITEM_COUNT(sum, run->eval.sums); i++) {
        const sum *whole = &TH_ITEMS(sum, run->eval.sums)[i];
        bool divides = whole->kind == MEAN || whole->kind == RATIO;
        if (!divides || whole->bottom != 0) {
            th_value value = {th_find_slot(&run->metrics, whole->name)->metric,
                              divides ? whole->top / whole->bottom : whole->top};
            th_report(run, &value, 1);
            th_add_with_derived(&run->metrics, &shown, value);
        }
    }
    th_post_values(run, TH_RECORD_EVAL, &shown);
    th_buffer_free(&shown);
}

/* A misspelt best_metric would otherwise cost the best model without a word. */
static void check_goal(th_run *run) {
    const th_options *options = &run->settings.options;
    const th_slot *goal = run->metrics.goal;
    bool chosen = strcmp(options->best_metric, "min:eval/loss") != 0 || options->patience > 0;
    bool seen = goal->reported_step != TH_UNSET || goal->position != SIZE_MAX ||
                run->saving.best_scores.length > 0;
    if (chosen && !seen && run->comm.rank == 0 && !run->eval.warned_of_goal &&
        !run->settings.benchmark) {
        run->eval.warned_of_goal = true;
        th_warn(
            run,
            "best_metric names \"%s\", which has not been logged or evaluated, so nothing ranks "
            "and patience does nothing; check the name, and eval_every",
            goal->name);
    }
}

void th_eval_end(th_run *run) {
    th_evaluation *eval = &run->eval;
    if (!require_open(run)) {
        return;
    }
    bool whole = th_eval_wait(run);
    if (whole) {
        combine_ranks(run);
        report_figures(run);
        check_goal(run);
        eval->kept.evaluated_step = run->progress.step;
        eval->may_rank |= eval->due_outside_step;
        eval->due_outside_step = false;
    }
    if (!whole && eval->owed_from_start && run->deadline.reached) {
        th_fail(run,
                "the evaluation at step %lld does not fit in a whole launch; give the job more "
                "time, or evaluate less",
                (long long)run->progress.step);
    }
    eval->owed_from_start = false;
    eval->kept.owed = !whole;
    eval->open = false;
    free(eval->gathered);
    eval->gathered = NULL;
    int64_t took_ns = th_count_pause(run, eval->began_ns, &run->progress.eval_ns);
    eval->kept.longest_ns = took_ns > eval->kept.longest_ns ? took_ns : eval->kept.longest_ns;
    th_timer_restart(run, TH_EVAL, eval->began_ns + took_ns);
    th_enter(run, run->phase == TH_STEPPING ? TH_IN_STEP : TH_OUTSIDE_LOOP);
}

void th_eval_wind_up(th_run *run) {
    th_evaluation *eval = &run->eval;
    if (eval->open && eval->abandoned) {
        th_eval_end(run);
    } else if (eval->open) {
        th_fail(run, "the evaluation at step %lld was never ended; call th_eval_end",
                (long long)run->progress.step);
        eval->open = false;
    }
    th_samples_wind_up(run);
}

void th_eval_conclude(th_run *run) {
    th_ending *ending = &run->endings.ending;
    if (ending->outcome != TH_FINISHED || run->endings.only_looked) {
        return;
    }
    if (run->eval.abandoned) {
        *ending = (th_ending){TH_STOPPED, "the last evaluation was cut short", false};
    } else if (run->eval.kept.owed && run->comm.rank == 0 && !run->settings.options.read_only) {
        th_warn(
            run,
            "the evaluation at step %lld is still due, and no step is left to take it in; check "
            "th_due(run, TH_EVAL) after the loop",
            (long long)run->progress.step);
    } else if (run->progress.steps_done > 0) {
        check_goal(run);
    }
}

void th_eval_free(th_evaluation *eval) {
    th_buffer_free(&eval->sums);
    th_buffer_free(&eval->samples);
    free(eval->gathered);
}
