/* The metrics' names and descriptions. */
#ifndef TH_METRICS_NAMES_H
#define TH_METRICS_NAMES_H

#include <trainhooks/sinks.h>

#include "control/requests.h"
#include "formats/roles.h"
#include "system/buffer.h"

#define TH_MAX_DERIVED 4

typedef struct th_derivation {
    struct th_slot *slot;
    double (*function)(double);
} th_derivation;

/* A place in a list, valid while `stamp` is the list's current one. */
typedef struct th_place {
    uint64_t stamp;
    size_t index;
} th_place;

/* What a step has logged under one name, valid while `stamp` is that of the step. */
typedef struct th_step_sum {
    uint64_t stamp;
    double count;
    double value;
} th_step_sum;

/* All that the loop's thread knows of one name. */
typedef struct th_slot {
    const th_metric *metric; /* never changed, only replaced, since sinks read it */
    const char *name;
    bool chosen; /* by log_metrics */
    th_role role;
    bool was_logged; /* in this launch */
    bool was_reported;
    th_step_sum sum;
    th_place logged;
    th_place reported;
    th_place evaluated;
    uint64_t wanted_stamp;
    bool has_latest;
    double latest;        /* of whatever step; of all ranks, for a metric with a reduction */
    int64_t written_step; /* at which this launch, or an earlier one, wrote it last */
    bool written_earlier;
    size_t derived_count;
    th_derivation derived[TH_MAX_DERIVED];
    struct th_slot **elements; /* of a vector */
} th_slot;

/* Starts as zeros, apart from the first two fields. A call that goes wrong requests a failure, and
 * returns false or NULL. */
typedef struct th_metric_names {
    th_requests *requests;
    const char *chosen; /* log_metrics */

    size_t count;
    size_t reduced_count;
    size_t description_count;
    th_buffer memory;
    th_slot *slots[TH_MAX_METRICS]; /* by index */
    th_slot *reduced[TH_MAX_METRICS];
    uint16_t table[2 * TH_MAX_METRICS]; /* open addressing: index + 1, or 0 */
} th_metric_names;

bool th_check_name(th_metric_names *names, const char *name);

th_slot *th_find_slot(const th_metric_names *names, const char *name);

/* Finds a name or adds it. */
th_slot *th_slot_for(th_metric_names *names, const char *name);

/* As th_declare. */
const th_metric *th_describe_metric(th_metric_names *names, const th_metric *given);

/* The name NAME/INDEX. */
th_slot *th_element_of(th_metric_names *names, th_slot *vector, size_t index);

/* As th_derive. */
void th_add_derivation(th_metric_names *names, const th_metric *source, const th_metric *derived,
                       double (*function)(double));

/* Adds a value, and those derived from it, to an array of th_value. */
void th_add_with_derived(const th_metric_names *names, th_buffer *list, th_value value);

/* Figures that the library adds by itself must never use up the names that the program needs. */
static inline bool th_has_spare_names(const th_metric_names *names) {
    return names->count < TH_MAX_METRICS * 3 / 4;
}

#endif
