#include "metrics/evaluation.h"

#include <stdlib.h>

#define PREFIX "eval/"

/* Ranks exchange these as they are. The name goes along, since an empty shard knows none. */
typedef struct sum {
    char name[TH_MAX_NAME + 8];
    int64_t kind;
    double top;
    double bottom;
} sum;

static void clear_sums(th_evaluation *eval) {
    eval->stamp++;
    eval->sums.length = 0;
}

void th_evaluation_begin(th_evaluation *eval) {
    eval->open = true;
    eval->abandoned = false;
    eval->all_done = false;
    clear_sums(eval);
}

/* Of values that were given, a rank's last counts, and of the ranks the first. */
static void add_sum(th_evaluation *eval, th_metric_names *names, const sum *part, bool replaces) {
    th_slot *slot = th_slot_for(names, part->name);
    if (!slot) {
        return;
    }
    if (slot->evaluated.stamp != eval->stamp) {
        size_t index = TH_ITEM_COUNT(sum, eval->sums);
        if (th_buffer_add(&eval->sums, part, sizeof *part)) {
            slot->evaluated = (th_place){eval->stamp, index};
        } else {
            th_request_failure(names->requests, "no memory for the evaluation of \"%s\"",
                               part->name);
        }
        return;
    }
    sum *whole = &TH_ITEMS(sum, eval->sums)[slot->evaluated.index];
    if (whole->kind != part->kind) {
        th_request_failure(names->requests,
                           "\"%s\" was given to two of th_eval_add, th_eval_sum, th_eval_ratio and "
                           "th_eval_set; use one for one name",
                           part->name);
    } else if (part->kind != TH_GIVEN) {
        whole->top += part->top;
        whole->bottom += part->bottom;
    } else if (replaces) {
        whole->top = part->top;
    }
}

void th_evaluation_add(th_evaluation *eval, th_metric_names *names, const char *name,
                       th_sum_kind kind, double top, double bottom) {
    if (th_check_name(names, name)) {
        sum part = {.name = PREFIX, .kind = kind, .top = top, .bottom = bottom};
        memcpy(part.name + strlen(PREFIX), name, strlen(name) + 1);
        add_sum(eval, names, &part, true);
    }
}

void th_evaluation_meet(th_evaluation *eval, th_metrics *metrics, th_group *group,
                        bool has_more_batches) {
    /* A rank that is through its batches still speaks for a stop, but that alone spoils nothing. */
    th_votes votes = {.has_request = th_requested(group->requests, TH_WANTS_STOP),
                      .is_busy = has_more_batches,
                      .is_evaluating = true};
    th_decisions decided = th_agree(group, &votes, metrics->words, th_offer_reductions(metrics));
    eval->all_done = decided.ranks_busy == 0;
    eval->abandoned = decided.ranks_evaluating < group->ranks ||
                      (!eval->all_done && decided.ranks_with_request > 0);
}

const th_part *th_evaluation_gather(th_evaluation *eval, th_group *group, th_part own) {
    th_error error;
    th_part *earlier = eval->gathered; /* `own` may lie in it */
    if (!th_gather(group, own, &eval->gathered, &error)) {
        th_request_failure(group->requests, "%s", error.message);
    }
    free(earlier);
    return eval->gathered;
}

/* Rank 0 adds the parts, so all get the same figures to the bit. */
static void combine_ranks(th_evaluation *eval, th_metric_names *names, th_group *group) {
    const th_part *parts =
        th_evaluation_gather(eval, group, (th_part){eval->sums.data, eval->sums.length});
    th_error error;
    clear_sums(eval);
    for (int rank = 0; parts && rank < group->ranks; rank++) {
        const sum *sums = parts[rank].data;
        for (size_t i = 0; i < parts[rank].bytes / sizeof(sum); i++) {
            add_sum(eval, names, &sums[i], false);
        }
    }
    if (!th_broadcast_buffer(group, &eval->sums, 0, &error)) {
        th_request_failure(group->requests, "%s", error.message);
        clear_sums(eval);
    }
}

static void report_figures(const th_evaluation *eval, th_metrics *metrics, th_logs *logs) {
    th_buffer shown = {0};
    for (size_t i = 0; i < TH_ITEM_COUNT(sum, eval->sums); i++) {
        const sum *whole = &TH_ITEMS(sum, eval->sums)[i];
        const th_slot *slot = th_slot_for(&metrics->names, whole->name);
        bool divides = whole->kind == TH_MEAN_OF_BATCHES || whole->kind == TH_RATIO;
        if (slot && (!divides || whole->bottom != 0)) {
            th_value value = {slot->metric, divides ? whole->top / whole->bottom : whole->top};
            th_report_value(metrics, value);
            th_add_with_derived(&metrics->names, &shown, value);
        }
    }
    th_post_values(logs, TH_RECORD_EVAL, &shown);
    th_buffer_free(&shown);
}

void th_evaluation_end(th_evaluation *eval, th_metrics *metrics, th_group *group, th_logs *logs) {
    if (!eval->abandoned) {
        combine_ranks(eval, &metrics->names, group);
        report_figures(eval, metrics, logs);
    }
    eval->open = false;
    free(eval->gathered);
    eval->gathered = NULL;
}

void th_evaluation_free(th_evaluation *eval) {
    th_buffer_free(&eval->sums);
    free(eval->gathered);
}
