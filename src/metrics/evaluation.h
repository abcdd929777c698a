/* An evaluation's figures, over all batches and ranks. */
#ifndef TH_METRICS_EVALUATION_H
#define TH_METRICS_EVALUATION_H

#include "metrics/values.h"

typedef enum th_sum_kind {
    TH_MEAN_OF_BATCHES,
    TH_TOTAL,
    TH_RATIO,
    TH_GIVEN
} th_sum_kind;

/* Starts as zeros. */
typedef struct th_evaluation {
    bool open;
    bool abandoned; /* the latest one was */
    bool all_done;
    uint64_t stamp;
    th_buffer sums;
    th_part *gathered;
} th_evaluation;

void th_evaluation_begin(th_evaluation *eval);

/* Feeds eval/NAME. */
void th_evaluation_add(th_evaluation *eval, th_metric_names *names, const char *name,
                       th_sum_kind kind, double top, double bottom);

/* Meets the other ranks once, and sets `abandoned` and `all_done`. The meeting has the shape of an
 * agreement, so a rank that went to the boundary instead is noticed, and nobody waits for ever. */
void th_evaluation_meet(th_evaluation *eval, th_metrics *metrics, th_group *group,
                        bool has_more_batches);

/* As th_eval_gather, once all ranks are through their batches. */
const th_part *th_evaluation_gather(th_evaluation *eval, th_group *group, th_part own);

/* Unless it was abandoned: combines the ranks' figures, reports them and shows them. Collective. */
void th_evaluation_end(th_evaluation *eval, th_metrics *metrics, th_group *group, th_logs *logs);

void th_evaluation_free(th_evaluation *eval);

#endif
