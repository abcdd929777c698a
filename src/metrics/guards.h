/* Finds the loss and the score under the names that the program uses, so that what guards against
 * a NaN, and what keeps the best checkpoint, is on without being asked for. */
#ifndef TH_METRICS_GUARDS_H
#define TH_METRICS_GUARDS_H

#include "folder/incidents.h"
#include "metrics/values.h"

/* Starts as zeros, apart from the first four fields. */
typedef struct th_guards {
    th_settings *settings;
    th_metrics *metrics;
    th_logs *logs;
    const th_incidents *incidents;
    bool told_of_loss;
    bool told_of_goal;
    bool checked_lists;
} th_guards;

/* Call this when there are new names. It changes loss_metric and best_metric where the choice is
 * obvious, and warns where there is none. With `has_scores`, checkpoints are ranked already. */
void th_review_names(th_guards *guards, bool has_scores);

/* Warns, unless it has, if best_metric or patience is set and has had no score. */
void th_check_goal(th_guards *guards, bool has_scores);

/* Whether the step's loss is finite or, where that is unknown, all that might be it. */
bool th_step_looks_healthy(const th_metrics *metrics);

#endif
