/* Runs each gauge on its thread, and brings all ranks' readings to the logs. */
#ifndef TH_CORE_GAUGES_H
#define TH_CORE_GAUGES_H

#include <trainhooks/gauges.h>

#include "system/buffer.h"
#include "system/threads.h"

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

typedef struct th_gauges {
    uint64_t query_bits;
    uint64_t log_bits;
    bool read_at_end;
    bool warned_of_count;
    size_t count;
    th_running_gauge items[TH_MAX_GAUGES];
} th_gauges;

/* Asks the gauges whose bits are in `due` for a reading, and doesn't wait. */
void th_query_gauges(th_gauges *gauges, uint64_t due);

/* Waits at most this long for the readings that were asked for. */
void th_await_gauges(th_gauges *gauges, int64_t most_ns);

/* Adds a gauge's latest figures to an array of th_figure. */
void th_copy_figures(th_run *run, th_running_gauge *gauge, th_buffer *figures);

/* After an agreement: logs the gauges that are due, or all if the loop is ending. Collective. */
void th_report_gauges(th_run *run);

/* Ends the threads. Returns false if one is stuck. */
bool th_gauges_end(th_gauges *gauges);

#endif
