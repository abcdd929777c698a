/* Where two runs of one program first differ. */
#ifndef TH_CLI_COMPARE_H
#define TH_CLI_COMPARE_H

#include "system/json.h"

typedef struct difference {
    size_t tensors_compared;
    int64_t tensor_step; /* of the first checkpoint that differs, or TH_UNSET */
    size_t tensor_count;
    th_buffer tensors; /* the first few names */

    size_t values_compared;
    int64_t value_step; /* or TH_UNSET */
    th_buffer value;    /* its name and both numbers */
    json_t *metrics;    /* the names of all that differ, as keys */
} difference;

/* Compares the logged values, the first run's last checkpoint, and the others that both runs have.
 * A value, a tensor or a file that only one has is a difference. Timings and gauges are left out,
 * and so are the metrics that are keys of `ignored`, which may be NULL. */
difference compare_runs(const char *first, const char *second, const json_t *ignored);

void free_difference(difference *self);

#endif
