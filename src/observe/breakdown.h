/* Where the wall time went, over all of a run's launches. A checkpoint knows the time behind its
 * own steps. status.json, which is refreshed as the run goes, also knows the steps that a kill then
 * cost. The difference was redone. */
#ifndef TH_OBSERVE_BREAKDOWN_H
#define TH_OBSERVE_BREAKDOWN_H

#include "metrics/values.h"

typedef struct th_breakdown {
    th_account earlier; /* launches */
    th_account now;     /* checkpoints hold its seconds */
    int64_t startup_ns; /* or 0 before the first step */
} th_breakdown;

/* Once `now` is the restored checkpoint's, if there is one. */
void th_start_breakdown(th_breakdown *breakdown, const th_status *last_status, bool resumed);

/* Brings `now` up to date. `data_ns` is this launch's wait for data. */
void th_update_breakdown(th_breakdown *breakdown, const th_progress *progress, int64_t data_ns);

/* Puts `now` in the launch's summary, and on the console. */
void th_report_breakdown(const th_breakdown *breakdown, th_metrics *metrics, th_logs *logs);

#endif
