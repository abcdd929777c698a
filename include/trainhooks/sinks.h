/* Sinks: where records go. The console, status.json and both log files are sinks. */
#ifndef TRAINHOOKS_SINKS_H
#define TRAINHOOKS_SINKS_H

#include "base.h"
#include "metrics.h"

TH_BEGIN_DECLARATIONS

typedef struct th_value { /* never grows */
    const th_metric *metric;
    double value;
} th_value;

/* A sink must ignore kinds that it doesn't know. */
typedef enum th_record_kind {
    TH_RECORD_START,      /* the launch goes on after `step`; forget what you hold past it */
    TH_RECORD_PARAMETERS, /* name: "options", then "hyperparameters"; data: a JSON object */
    TH_RECORD_STEP,       /* values: a step's, its evaluation included */
    TH_RECORD_EPOCH,      /* values: an epoch's means */
    TH_RECORD_SUMMARY,    /* values: the launch's */
    TH_RECORD_EVAL,       /* values: an evaluation's, for display */
    TH_RECORD_PROGRESS,   /* values: for display; data: a th_pace */
    TH_RECORD_STATUS,     /* as TH_RECORD_PROGRESS, about once a second */
    TH_RECORD_MESSAGE,    /* data: a line for the console */
    TH_RECORD_TEXT,       /* name; data: Markdown */
    TH_RECORD_HISTOGRAM,  /* name; data: a th_buckets */
    TH_RECORD_IMAGE,      /* name; data: a PNG file */
    TH_RECORD_TRACE,      /* name: a file's; data: Chrome trace JSON */
    TH_RECORD_ACCOUNT,    /* data: a th_account */
    TH_RECORD_CHECKPOINT, /* data: a th_checkpoints */
    TH_RECORD_LOOP_END,   /* no more steps will come */
    TH_RECORD_END         /* data: a th_ending */
} th_record_kind;

/* Recent speed. A figure that is unknown is negative. */
typedef struct th_pace {
    size_t size;
    int64_t last_step;
    int64_t steps_per_epoch;
    double step_seconds;
    double samples_per_second;
    double tokens_per_second;
    double seconds_left;
} th_pace;

#define TH_BUCKET_COUNT 64

typedef struct th_buckets {
    size_t size;
    double minimum;
    double maximum;
    double total;
    double sum;
    double sum_of_squares;
    size_t used;
    double right_edges[TH_BUCKET_COUNT];
    double counts[TH_BUCKET_COUNT];
} th_buckets;

/* Paths relative to the run folder; empty where there is none. */
typedef struct th_checkpoints {
    size_t size;
    char latest[48];
    char best[48];
    double best_score;
} th_checkpoints;

typedef enum th_time_part {
    TH_TIME_USEFUL,
    TH_TIME_DATA_WAIT,
    TH_TIME_EVALUATION, /* and samples */
    TH_TIME_CHECKPOINTS,
    TH_TIME_STARTUP,
    TH_TIME_REDONE,
    TH_TIME_PARTS
} th_time_part;

/* The breakdown of rank 0's wall time, over all launches. */
typedef struct th_account {
    size_t size;
    double seconds[TH_TIME_PARTS];
} th_account;

typedef struct th_record {
    size_t size;
    th_record_kind kind;
    int64_t step;
    int64_t epoch;
    int64_t time_ns;    /* since 1970 */
    int64_t elapsed_ns; /* since th_open */
    const char *name;
    const th_value *values;
    size_t count;
    const void *data; /* followed by a zero byte */
    size_t bytes;
} th_record;

/* Callbacks are optional. They run on rank 0, on a thread of the sink's own, in the "C" locale. A
 * record is valid during the call, and its metrics until `close`. A slow sink slows the loop once
 * the queue is full. One that is stuck for disk_timeout misses records, and th_close does not wait
 * for it. Neither holds up another sink or a checkpoint. */
typedef struct th_sink {
    size_t size TH_ZERO;
    void *user TH_ZERO;
    void (*write)(void *user, const th_record *record) TH_ZERO;
    /* Hand over what is buffered. Called several times a second. */
    void (*flush)(void *user) TH_ZERO;
    /* The last call. It is made on every rank, and also if th_add_sink fails. */
    void (*close)(void *user) TH_ZERO;
} th_sink;

#define TH_SINK(...) TH_STRUCT(th_sink, __VA_ARGS__)
#define TH_MAX_SINKS 32

/* Adds a sink, before the first th_next or th_restore. */
TH_API void th_add_sink(th_run *run, const th_sink *sink);

TH_END_DECLARATIONS
#endif
