/* The open step's values: what the loop logged, and what was reported for writing. */
#ifndef TH_METRICS_VALUES_H
#define TH_METRICS_VALUES_H

#include "control/agreement.h"
#include "logs/logs.h"
#include "metrics/names.h"
#include "options/settings.h"

typedef struct th_metrics {
    th_metric_names names;
    th_slot *loss;
    th_slot *goal;
    uint64_t stamp;
    uint64_t step_stamp; /* unlike that, it stays over iterations that are no step */
    bool has_new_names;
    size_t logged_count;
    size_t reported_count;
    size_t posted_count; /* of the reported ones */
    bool has_unreported; /* something was logged since th_report_logged */
    th_buffer means;     /* of th_value: an epoch's, waiting to follow the step's record */
    int64_t means_epoch;
    th_buffer summary; /* of th_value */
    th_value logged[TH_MAX_METRICS + 1];
    th_value reported[TH_MAX_METRICS];
    double words[TH_VOTE_WORDS + 3 * TH_MAX_METRICS]; /* for an agreement */
} th_metrics;

/* `metrics` starts as zeros. */
bool th_metrics_init(th_metrics *metrics, const th_settings *settings, th_requests *requests);
void th_metrics_free(th_metrics *metrics);

/* As th_log and th_log_vector. */
void th_log_value(th_metrics *metrics, const char *name, double value);
void th_log_values(th_metrics *metrics, const char *name, const double *values, size_t count);

/* These two leave `value` as it is where there is none. The second prefers a logged value to a
 * reported one. */
bool th_logged_value(const th_metrics *metrics, const th_slot *slot, double *value);
bool th_any_value(const th_metrics *metrics, const th_slot *slot, double *value);

/* As th_get_latest. */
size_t th_latest_values(const th_metrics *metrics, const char *list, th_value *values,
                        size_t capacity);

/* Adds a value, and those derived from it, to the step's record. */
void th_report_value(th_metrics *metrics, th_value value);

/* Does so for all that was logged, and that log_metrics names. */
void th_report_logged(th_metrics *metrics);

/* Takes a value out of the record that has one at `step` in the logs already, and returns it. Its
 * metric is NULL if there is no such value. */
th_value th_withdraw_written(th_metrics *metrics, int64_t step);

/* Posts what was reported and is not posted yet, then an epoch's means. Returns whether there was
 * any of the first. */
bool th_post_reported(th_metrics *metrics, th_logs *logs);
void th_post_means(th_metrics *metrics, th_logs *logs);

/* With `step_goes_on`, what is logged next is averaged with what was. */
void th_clear_values(th_metrics *metrics, bool step_goes_on);

/* Metrics with a reduction. The first fills in `words` for an agreement, and returns how many it
 * takes in all. The second replaces the values after that agreement, and is collective. The third
 * drops them at a boundary without one, where one rank's share would mislead. */
size_t th_offer_reductions(th_metrics *metrics);
void th_take_reductions(th_metrics *metrics, th_group *group);
void th_drop_reductions(th_metrics *metrics);

#endif
