/* status.json, and the breakdown of time that it holds. */
#ifndef TH_FORMATS_STATUS_H
#define TH_FORMATS_STATUS_H

#include <trainhooks/sinks.h>

#include "system/buffer.h"

#define TH_STATUS_FILE "status.json"
#define TH_MAX_STATUS_BYTES ((size_t)16 << 20)

typedef struct th_standing {
    char state[16]; /* running, finished, stopped or failed */
    char cause[24]; /* as th_cause_name gives it */
    th_error reason;
} th_standing;

/* An empty text, and a negative number, stand for null. */
typedef struct th_status {
    th_standing launch; /* of the latest one */
    th_standing run;    /* the same, unless that launch has left the run as it was */
    bool cut_off;
    int64_t step;
    int64_t epoch;
    th_pace pace;
    th_checkpoints checkpoints;
    char best_metric[TH_MAX_NAME + 1];
    th_account breakdown;
    double save_seconds; /* the longest save so far, and the most bytes that one had */
    int64_t save_bytes;
    int64_t replayed_steps;
    int64_t first_difference;
    int64_t crashes; /* launches that were killed, or lost a rank or a worker */
    int64_t dropped_records;
    char host[72];
    int64_t pid;
    double started; /* seconds since 1970 */
    double updated;
} th_status;

const char *th_cause_name(th_cause cause);

/* The run's crashes, for a launch that finds this status. */
int64_t th_count_crashes(const th_status *earlier);

/* Of the launch. */
void th_status_set_ending(th_status *status, const th_ending *ending);

/* `values` is the members of a JSON object. */
void th_status_write(th_buffer *text, const th_status *status, const char *values);

/* Returns false for text that is no status, and leaves an empty one. */
bool th_status_read(const char *text, size_t length, th_status *status);

typedef struct th_time_part_text {
    const char *key;
    const char *label;
    const char *subject; /* of a sentence */
    const char *remedy;
} th_time_part_text;

extern const th_time_part_text th_time_parts[TH_TIME_PARTS];

double th_total_time(const th_account *breakdown);

/* Adds one plain sentence, and returns true, if something else than useful steps dominates. */
bool th_add_verdict(th_buffer *text, const th_account *breakdown);

#endif
