/* DLLogger's JSON lines. */
#ifndef TH_FORMATS_DLLOGGER_H
#define TH_FORMATS_DLLOGGER_H

#include <trainhooks/sinks.h>

#include "formats/number.h"
#include "formats/protobuf.h"

#define TH_DLLOGGER_FILE "dllogger.json"

/* The text that changes once a second. Start it as {0}. */
typedef struct th_line_clock {
    int64_t second;
    char date[48];
    char zone[16];
} th_line_clock;

/* Adds a LOG line up to its data object. The record's kind decides the form of "step". The caller
 * adds the object, then "}\n". */
void th_dllogger_begin_log(th_buffer *out, th_line_clock *clock, const th_record *record);

void th_dllogger_add_metadata(th_buffer *out, th_line_clock *clock, const th_record *record,
                              const th_metric *metric);

typedef enum th_line_kind {
    TH_LINE_OTHER, /* METADATA, or no line of ours */
    TH_LINE_PARAMETERS,
    TH_LINE_SUMMARY,
    TH_LINE_EPOCH,
    TH_LINE_STEP
} th_line_kind;

typedef struct th_line_place {
    th_line_kind kind;
    int64_t epoch;
    int64_t step;
    th_slice data; /* the rest of the line, from the data object on */
} th_line_place;

/* Tells what a line that we wrote belongs to. */
th_line_place th_dllogger_place(th_slice line);

/* Takes the next member off a data object of numbers: its key, as quoted JSON, and its value as
 * text, without quotes. Returns false at the end, or where the object is malformed. */
bool th_dllogger_next_value(th_slice *data, th_slice *key, th_slice *number);

#endif
