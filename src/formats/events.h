/* TensorBoard's event records. Each th_event_add call adds one whole record to a buffer. */
#ifndef TH_FORMATS_EVENTS_H
#define TH_FORMATS_EVENTS_H

#include <trainhooks/sinks.h>

#include "formats/protobuf.h"
#include "system/json.h"

/* An event about the launch has no step field, which is how a rewind knows to keep it. */
#define TH_NO_STEP (-1)

typedef struct th_event_time {
    int64_t step; /* or TH_NO_STEP */
    double seconds;
} th_event_time;

/* The two records that begin every file: its version, and a START at `when.step`, which makes
 * TensorBoard's Python loaders drop what they hold from that step on. */
void th_event_add_opening(th_buffer *out, th_event_time when);

/* One event, with each value as a float under the tag PREFIX and its name. */
void th_event_add_scalars(th_buffer *out, th_event_time when, const char *prefix,
                          const th_value *values, size_t count);

void th_event_add_text(th_buffer *out, th_event_time when, const char *tag, const char *text);
void th_event_add_histogram(th_buffer *out, th_event_time when, const char *tag,
                            const th_buckets *buckets);

/* One th_sample, for the report. TensorBoard sees a summary with no values, and shows the step's
 * samples from the text that follows. `parts` is a protobuf message: fields 1, 2 and 3 are the
 * input, the target and the prediction. */
void th_event_add_sample(th_buffer *out, th_event_time when, th_slice parts);

/* `png` must have passed th_is_png. */
void th_event_add_image(th_buffer *out, th_event_time when, const char *tag, const void *png,
                        size_t bytes);
bool th_is_png(const void *png, size_t bytes);

/* `values` is an object of numbers, strings and booleans. */
void th_event_add_hyperparameters(th_buffer *out, double seconds, json_t *values);
void th_event_add_session_end(th_buffer *out, double seconds, bool success);

#define TH_EVENT_HEAD_BYTES 12
#define TH_EVENT_TAIL_BYTES 4

/* Reads the payload's length from a record's head. Returns false if the head is damaged. */
bool th_event_read_head(const char *head, uint64_t *payload_bytes);

/* Checks a payload against the tail that follows it. */
bool th_event_is_whole(th_slice payload);

typedef struct th_event {
    th_event_time when;
    th_slice summary; /* empty for other events */
} th_event;

th_event th_event_read(th_slice payload);

typedef enum th_value_kind {
    TH_OTHER_VALUE,
    TH_FLOAT_VALUE,
    TH_DOUBLE_VALUE,
    TH_TEXT_VALUE,
    TH_SAMPLE_VALUE
} th_value_kind;

typedef struct th_event_value {
    th_slice tag;
    th_value_kind kind;
    double number;
    th_slice text; /* or a sample's parts */
} th_event_value;

/* Takes the next value off a summary: ours, PyTorch's or TensorFlow's. Returns false at the end. */
bool th_event_next_value(th_slice *summary, th_event_value *value);

#endif
