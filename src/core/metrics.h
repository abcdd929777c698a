/* The metrics' names, and the open step's values. */
#ifndef TH_CORE_METRICS_H
#define TH_CORE_METRICS_H

#include <trainhooks/sinks.h>

#include "system/buffer.h"

#define TH_MAX_DERIVED 4

typedef struct th_derivation {
    struct th_slot *slot;
    double (*function)(double);
} th_derivation;

/* A place in one of the step's lists, valid while `stamp` is the current one. */
typedef struct th_place {
    uint64_t stamp;
    size_t index;
} th_place;

/* All that the loop's thread knows of one name. */
typedef struct th_slot {
    const th_metric *metric; /* never changed, only replaced, since the writer thread reads it */
    const char *name;
    struct th_slot *successor; /* the one that was logged after it last time */
    th_place logged;
    double latest;
    th_place reported;
    int64_t reported_step;
    size_t derived_count;
    th_derivation derived[TH_MAX_DERIVED];
    th_place evaluated;
    uint64_t wanted_stamp;
    double combined; /* the latest of all ranks together, for a metric with a reduction */
    bool was_combined;
    bool chosen;               /* by log_metrics */
    bool written_before;       /* an earlier launch wrote it at the restored step */
    struct th_slot **elements; /* of a vector */
} th_slot;

typedef struct th_metrics {
    uint64_t stamp;
    th_slot *previous;
    th_value *logged;
    size_t logged_count;
    th_value *reported; /* what the step's record will hold */
    size_t reported_count;
    th_slot **reduced;
    size_t reduced_count;
    th_slot *loss;
    th_slot *goal;

    th_slot **slots; /* by index */
    size_t count;
    uint16_t *table;        /* open addressing: index + 1, or 0 */
    th_buffer descriptions; /* every th_metric that was made, to be freed */
    th_buffer means;        /* of th_value: an epoch's, waiting to follow the step's record */
    int64_t means_epoch;
    th_buffer summary; /* of th_value */
} th_metrics;

bool th_metrics_init(th_run *run, th_error *error);
void th_metrics_free(th_metrics *metrics);

/* Fails the run, and returns false, for a name that breaks the rules. */
bool th_check_name(th_run *run, const char *name);

th_slot *th_find_slot(const th_metrics *metrics, const char *name);

/* Finds a name or adds it. Returns NULL if the run failed over it. */
th_slot *th_slot_for(th_run *run, const char *name);

static inline void th_put_value(th_value *list, size_t *count, uint64_t stamp, th_place *place,
                                th_value value) {
    if (place->stamp != stamp) {
        *place = (th_place){stamp, (*count)++};
    }
    list[place->index] = value;
}

static inline void th_set_value(th_metrics *metrics, th_slot *slot, double value) {
    slot->latest = value;
    th_put_value(metrics->logged, &metrics->logged_count, metrics->stamp, &slot->logged,
                 (th_value){slot->metric, value});
}

/* Leaves `value` as it is where there is none. */
static inline bool th_logged_value(const th_metrics *metrics, const th_slot *slot, double *value) {
    if (slot->logged.stamp == metrics->stamp) {
        *value = metrics->logged[slot->logged.index].value;
    }
    return slot->logged.stamp == metrics->stamp;
}

/* The value that was logged, or else the one that was reported. */
bool th_any_value(const th_metrics *metrics, const th_slot *slot, double *value);

void th_forget_value(th_metrics *metrics, th_slot *slot);

static inline void th_clear_values(th_metrics *metrics) {
    metrics->stamp++;
    metrics->logged_count = 0;
    metrics->reported_count = 0;
}

/* Adds a value, and those derived from it, to an array of th_value. */
void th_add_with_derived(const th_metrics *metrics, th_buffer *list, th_value value);

/* Reports all that was logged outside a step, and takes out what is in the logs already. */
void th_report_between_steps(th_run *run);

#endif
