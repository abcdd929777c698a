/* A run's way to its sinks. Only rank 0 has one; elsewhere posting does nothing. */
#ifndef TH_LOGS_LOGS_H
#define TH_LOGS_LOGS_H

#include <trainhooks/hooks.h>

#include "logs/writer.h"

/* Starts as zeros, apart from `progress`, the outputs, and the first fields of the writer. */
typedef struct th_logs {
    const th_progress *progress;
    th_outputs outputs;
    th_writer writer;
    bool restored;  /* the console shows what comes */
    bool started;   /* and the other sinks get it */
    th_buffer held; /* records that came too early */
} th_logs;

/* The logs go on after the progress's step. It can be called again, once they were cut back. */
void th_start_logs(th_logs *logs);

/* Posts the messages that were held, and drops the other records unless it keeps all. */
void th_post_held(th_logs *logs, bool keeps_all);

/* Fills in the step, the time and, unless the record is an epoch's, the epoch. */
void th_post(th_logs *logs, th_record *record);

/* Posts a struct, or an array of th_value unless that is empty. */
void th_post_data(th_logs *logs, th_record_kind kind, const void *data, size_t bytes);
void th_post_values(th_logs *logs, th_record_kind kind, const th_buffer *values);

/* A line for the console. */
void th_post_line(th_logs *logs, const char *format, ...) TH_PRINTF(2, 3);

/* Posts the ending, and closes the sinks. Returns false if one is stuck. */
bool th_finish_logs(th_logs *logs, const th_ending *ending);

void th_free_logs(th_logs *logs);

#endif
