/* Whether a launch is the same experiment as the one that wrote its checkpoint. */
#ifndef TH_OPTIONS_CHANGES_H
#define TH_OPTIONS_CHANGES_H

#include "system/json.h"

/* Both descriptions have "options", "parameters" and "command", as a manifest's metadata does. A
 * hyperparameter that only `then` has is not compared, nor is an option that either lacks. */
typedef struct th_comparison {
    const json_t *then;
    const json_t *now;
    bool has_finished;
    const char *allowed; /* the option allow_changes */
} th_comparison;

/* Free both. */
typedef struct th_changes {
    th_buffer all;     /* such as "lr was 0.1 and is 0.01; seed was 1 and is 2" */
    th_buffer refused; /* the names of those that need allow_changes, such as "lr,seed" */
} th_changes;

th_changes th_find_changes(th_comparison comparison);

/* 8 and 8.0 are the same, and so are two that are NULL. */
bool th_is_same_value(const json_t *left, const json_t *right);

/* Whether an option is part of the experiment, and not only of how the job is run. */
bool th_defines_experiment(const char *option, bool has_same_ranks);

#endif
