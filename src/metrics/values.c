#include "metrics/values.h"

#include <math.h>

bool th_metrics_init(th_metrics *metrics, const th_settings *settings, th_requests *requests) {
    metrics->names.requests = requests;
    metrics->names.chosen = settings->options.log_metrics;
    metrics->stamp = 1;
    metrics->step_stamp = 1;
    metrics->loss = th_slot_for(&metrics->names, settings->options.loss_metric);
    metrics->goal = th_slot_for(&metrics->names, settings->goal.metric);
    return metrics->loss && metrics->goal;
}

void th_metrics_free(th_metrics *metrics) {
    th_buffer_free(&metrics->means);
    th_buffer_free(&metrics->summary);
    th_free_all(&metrics->names.memory);
}

static th_slot *slot_of(const th_metrics *metrics, const th_value *value) {
    return metrics->names.slots[value->metric->index];
}

static void set_value(th_metrics *metrics, th_slot *slot, double value) {
    if (slot->logged.stamp != metrics->stamp) {
        slot->logged = (th_place){metrics->stamp, metrics->logged_count++};
    }
    metrics->logged[slot->logged.index] = (th_value){slot->metric, value};
    metrics->has_unreported = true;
    if (!slot->metric->reduction) {
        slot->latest = value;
        slot->has_latest = true;
    }
}

static double combine(const th_step_sum *sum, th_reduction reduction, double value) {
    if (reduction == TH_MAX) {
        return value > sum->value || isnan(value) ? value : sum->value;
    }
    /* A running mean leaves a repeated value, such as a learning rate, as it is to the last bit. */
    return reduction == TH_SUM || !isfinite(sum->value)
               ? sum->value + value
               : sum->value + (value - sum->value) / sum->count;
}

static void add_value(th_metrics *metrics, th_slot *slot, double value) {
    th_step_sum *sum = &slot->sum;
    /* An iteration that overflowed, and so was no step, is no part of the next. */
    if (sum->stamp == metrics->step_stamp &&
        (slot->logged.stamp == metrics->stamp || isfinite(sum->value))) {
        sum->count++;
        sum->value = combine(sum, slot->metric->reduction, value);
    } else {
        metrics->has_new_names |= !slot->was_logged;
        slot->was_logged = true;
        *sum = (th_step_sum){metrics->step_stamp, 1, value};
    }
    set_value(metrics, slot, sum->value);
}

void th_log_value(th_metrics *metrics, const char *name, double value) {
    /* A loop logs its names in the same order every step, which spares the search. */
    const th_value *last_time = &metrics->logged[metrics->logged_count];
    bool is_next = name && last_time->metric && strcmp(last_time->metric->name, name) == 0;
    th_slot *slot = is_next ? slot_of(metrics, last_time) : th_slot_for(&metrics->names, name);
    if (slot) {
        add_value(metrics, slot, value);
    }
}

void th_log_values(th_metrics *metrics, const char *name, const double *values, size_t count) {
    th_slot *vector = th_slot_for(&metrics->names, name);
    if (vector && count > TH_MAX_VECTOR) {
        th_request_failure(
            metrics->names.requests,
            "the vector \"%s\" has %zu values, and the limit is %d; use th_histogram", name, count,
            TH_MAX_VECTOR);
        return;
    }
    if (vector && vector->metric->reduction) {
        th_request_failure(
            metrics->names.requests,
            "the vector \"%s\" has a reduction; declare that for each element, as in \"%s/0\"",
            name, name);
        return;
    }
    for (size_t i = 0; vector && i < count; i++) {
        th_slot *element = th_element_of(&metrics->names, vector, i);
        if (element) {
            add_value(metrics, element, values[i]);
        }
    }
}

bool th_logged_value(const th_metrics *metrics, const th_slot *slot, double *value) {
    if (slot->logged.stamp == metrics->stamp) {
        *value = metrics->logged[slot->logged.index].value;
    }
    return slot->logged.stamp == metrics->stamp;
}

bool th_any_value(const th_metrics *metrics, const th_slot *slot, double *value) {
    if (slot->reported.stamp == metrics->stamp) {
        *value = metrics->reported[slot->reported.index].value;
    }
    return th_logged_value(metrics, slot, value) || slot->reported.stamp == metrics->stamp;
}

size_t th_latest_values(const th_metrics *metrics, const char *list, th_value *values,
                        size_t capacity) {
    size_t count = 0;
    if (capacity > 0 && metrics->loss->has_latest) {
        values[count++] = (th_value){metrics->loss->metric, metrics->loss->latest};
    }
    for (size_t i = 0; list && i < metrics->names.count && count < capacity; i++) {
        const th_slot *slot = metrics->names.slots[i];
        if (slot != metrics->loss && slot->has_latest && th_matches(list, slot->name)) {
            values[count++] = (th_value){slot->metric, slot->latest};
        }
    }
    return count;
}

static void report_one(th_metrics *metrics, th_slot *slot, double value) {
    if (slot->reported.stamp != metrics->stamp) {
        slot->reported = (th_place){metrics->stamp, metrics->reported_count++};
    }
    metrics->reported[slot->reported.index] = (th_value){slot->metric, value};
    metrics->has_new_names |= !slot->was_reported;
    slot->was_reported = true;
    slot->latest = value;
    slot->has_latest = true;
}

void th_report_value(th_metrics *metrics, th_value value) {
    th_slot *slot = slot_of(metrics, &value);
    report_one(metrics, slot, value.value);
    for (size_t i = 0; i < slot->derived_count; i++) {
        report_one(metrics, slot->derived[i].slot, slot->derived[i].function(value.value));
    }
}

void th_report_logged(th_metrics *metrics) {
    for (size_t i = 0; metrics->has_unreported && i < metrics->logged_count; i++) {
        if (slot_of(metrics, &metrics->logged[i])->chosen) {
            th_report_value(metrics, metrics->logged[i]);
        }
    }
    metrics->has_unreported = false;
}

th_value th_withdraw_written(th_metrics *metrics, int64_t step) {
    for (size_t i = metrics->posted_count; i < metrics->reported_count; i++) {
        th_value value = metrics->reported[i];
        if (slot_of(metrics, &value)->written_step == step) {
            metrics->reported[i] = metrics->reported[--metrics->reported_count];
            slot_of(metrics, &metrics->reported[i])->reported.index = i;
            slot_of(metrics, &value)->reported.stamp = 0;
            return value;
        }
    }
    return (th_value){0};
}

bool th_post_reported(th_metrics *metrics, th_logs *logs) {
    const th_value *values = metrics->reported + metrics->posted_count;
    size_t count = metrics->reported_count - metrics->posted_count;
    metrics->posted_count = metrics->reported_count;
    for (size_t i = 0; i < count; i++) {
        slot_of(metrics, &values[i])->written_step = logs->progress->step;
    }
    if (count > 0) {
        th_post(logs, &(th_record){.kind = TH_RECORD_STEP, .values = values, .count = count});
    }
    th_post_means(metrics, logs);
    return count > 0;
}

void th_post_means(th_metrics *metrics, th_logs *logs) {
    if (metrics->means.length > 0) {
        th_post(logs, &(th_record){.kind = TH_RECORD_EPOCH,
                                   .epoch = metrics->means_epoch,
                                   .values = TH_ITEMS(th_value, metrics->means),
                                   .count = TH_ITEM_COUNT(th_value, metrics->means)});
        metrics->means.length = 0;
    }
}

void th_clear_values(th_metrics *metrics, bool step_goes_on) {
    metrics->step_stamp += !step_goes_on;
    metrics->stamp++;
    metrics->logged_count = 0;
    metrics->reported_count = 0;
    metrics->posted_count = 0;
}

/* Each has two words: its value, and a count of the ranks that gave one. */
size_t th_offer_reductions(th_metrics *metrics) {
    double *words = metrics->words + TH_VOTE_WORDS;
    for (size_t i = 0; i < metrics->names.reduced_count; i++) {
        const th_slot *slot = metrics->names.reduced[i];
        double value = 0;
        words[2 * i + 1] = th_logged_value(metrics, slot, &value);
        /* A maximum follows in a collective of its own, which might lose a NaN. A sum doesn't. */
        words[2 * i] = slot->metric->reduction != TH_MAX || isnan(value) ? value : 0;
    }
    return TH_VOTE_WORDS + 2 * metrics->names.reduced_count;
}

/* Returns those of the metrics that have a maximum and a value on some rank, in their order. */
static const double *find_maxima(th_metrics *metrics, th_group *group) {
    const th_metric_names *names = &metrics->names;
    double *words = metrics->words + TH_VOTE_WORDS;
    double *maxima = words + 2 * names->reduced_count;
    size_t count = 0;
    for (size_t i = 0; i < names->reduced_count; i++) {
        double value = -INFINITY;
        if (names->reduced[i]->metric->reduction == TH_MAX && words[2 * i + 1] > 0) {
            th_logged_value(metrics, names->reduced[i], &value);
            maxima[count++] = fmax(value, -INFINITY);
        }
    }
    if (count > 0) {
        th_all_reduce(group, maxima, count, TH_MAX);
    }
    return maxima;
}

void th_take_reductions(th_metrics *metrics, th_group *group) {
    const double *words = metrics->words + TH_VOTE_WORDS;
    const double *maxima = find_maxima(metrics, group);
    for (size_t i = 0; i < metrics->names.reduced_count; i++) {
        th_slot *slot = metrics->names.reduced[i];
        double ranks = words[2 * i + 1];
        if (ranks > 0) {
            slot->latest = words[2 * i] / (slot->metric->reduction == TH_MEAN ? ranks : 1);
            slot->latest += slot->metric->reduction == TH_MAX ? *maxima++ : 0;
            slot->has_latest = true;
            set_value(metrics, slot, slot->latest);
        }
    }
}

void th_drop_reductions(th_metrics *metrics) {
    for (size_t i = 0; i < metrics->names.reduced_count; i++) {
        th_slot *slot = metrics->names.reduced[i];
        if (slot->logged.stamp == metrics->stamp) {
            th_value *place = &metrics->logged[slot->logged.index];
            *place = metrics->logged[--metrics->logged_count];
            slot_of(metrics, place)->logged.index = slot->logged.index;
            slot->logged.stamp = 0;
        }
    }
}
