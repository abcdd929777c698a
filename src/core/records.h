/* The way from the loop to the sinks. Only rank 0 has a writer; elsewhere posting does nothing. */
#ifndef TH_CORE_RECORDS_H
#define TH_CORE_RECORDS_H

#include "sinks/writer.h"
#include "system/json.h"

typedef struct th_records {
    th_writer *writer;
    th_outputs outputs;
    th_sink sinks[TH_MAX_SINKS];
    size_t sink_count;
    size_t last_sinks;  /* how many at the end of the list must stay there */
    th_buffer held;     /* records from before the restore */
    json_t *parameters; /* name: the value as JSON text */
} th_records;

/* As th_add_sink, for one that must come after all that are added later. */
void th_add_last_sink(th_run *run, const th_sink *sink);

/* Starts the writer, if this rank has one and it isn't running. Until the restore it only keeps
 * status.json fresh. */
bool th_records_start_writer(th_run *run, th_error *error);

/* After the restore: posts what was held. Unless the start is fresh, that is messages only. */
void th_post_held(th_run *run, bool fresh);

/* Fills in the step, the epoch and the time. */
void th_post(th_run *run, th_record record);

/* Posts an array of th_value, unless it is empty. */
void th_post_values(th_run *run, th_record_kind kind, const th_buffer *values);

/* Posts the means that th_report_epoch was given, if any wait. */
void th_post_means(th_run *run);

/* Just before the first step, when the program has added its own. */
void th_post_parameters(th_run *run);

/* The second half of th_incident: the line in the run folder. */
void th_note_incident(const th_run *run, const char *text);

/* Whether the launch only looked at a run that has more to do. Its exit code is 0 all the same. */
bool th_left_unfinished(const th_run *run);

/* Posts the summary and the ending, and closes the sinks. Returns false if the writer is stuck. */
bool th_records_finish(th_run *run);

void th_records_free(th_records *records);

#endif
