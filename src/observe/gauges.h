/* Runs each gauge on its thread, and brings all ranks' readings to the logs. */
#ifndef TH_OBSERVE_GAUGES_H
#define TH_OBSERVE_GAUGES_H

#include <trainhooks/gauges.h>

#include "control/timers.h"
#include "folder/incidents.h"
#include "metrics/values.h"

/* Ranks exchange these as they are. */
typedef struct th_figure {
    char name[96];
    char unit[96];
    char device[96];
    char label[96];
    double value;
    bool is_total;
} th_figure;

typedef struct th_running_gauge {
    th_gauge table;
    char prefix[96];
    uint64_t query_bit; /* 0 unless it is queried by steps */
    uint64_t log_bit;
    int64_t query_ns; /* 0 unless it is queried by time */
    int64_t logged_step;
    bool warned;
    th_job job;
    th_buffer histories; /* the thread's own */

    /* Inside the job's monitor. */
    uint64_t asked;
    uint64_t answered;
    int64_t reading_since_ns; /* 0 between reads */
    bool ending;
    th_buffer figures; /* the latest means */
} th_running_gauge;

/* Starts as zeros, apart from `incidents`. */
typedef struct th_gauges {
    const th_incidents *incidents;
    uint64_t query_bits;
    uint64_t log_bits;
    bool read_at_end;
    bool warned_of_count;
    size_t count;
    th_running_gauge items[TH_MAX_GAUGES];
} th_gauges;

/* Starts the thread, which then takes over `release`. */
bool th_start_gauge(th_gauges *gauges, th_timers *timers, const th_gauge *table, th_error *error);

/* Asks the gauges whose bits are in `due` for a reading, and doesn't wait. */
void th_query_gauges(th_gauges *gauges, uint64_t due);

/* Adds a gauge's latest figures to an array of th_figure. */
void th_copy_figures(const th_gauges *gauges, th_running_gauge *gauge, th_buffer *figures);

/* At the loop's end: asks all for a last reading, once. After a stop the checkpoint comes first, so
 * the wait for it is short. */
void th_read_gauges_at_end(th_gauges *gauges, th_outcome outcome);

/* Reports all ranks' figures of the gauges whose bits are in `due`. Collective. */
void th_report_gauges(th_gauges *gauges, uint64_t due, th_group *group, th_metrics *metrics,
                      th_logs *logs);

/* Ends the threads. Returns false if one is stuck. */
bool th_gauges_end(th_gauges *gauges);

#endif
