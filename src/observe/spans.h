/* Spans: each thread adds up its own, without a lock, and the loop reads the totals. */
#ifndef TH_OBSERVE_SPANS_H
#define TH_OBSERVE_SPANS_H

#include <pthread.h>
#include <stdatomic.h>

#include <trainhooks/metrics.h>
#include <trainhooks/spans.h>

#include "folder/incidents.h"
#include "metrics/values.h"
#include "observe/trace.h"

/* A name under one parent. */
typedef struct th_span_kind {
    struct th_span_kind *first_child;
    struct th_span_kind *next_sibling;
    _Atomic int64_t total_ns;
    struct th_span_kind *parent;
    char name[TH_MAX_SPAN_NAME + 1];

    /* The loop's own. */
    const th_metric *metric;
    int64_t reported_ns;
} th_span_kind;

/* A thread's spans, or a named track's. */
typedef struct th_track {
    int depth;
    int dropped_depth;                         /* spans that were begun past a limit */
    th_span_kind *open[TH_MAX_SPAN_DEPTH + 1]; /* the first is the root */
    int64_t began_ns[TH_MAX_SPAN_DEPTH + 1];
    int64_t paused_ns[TH_MAX_SPAN_DEPTH + 1]; /* the run's total when each began */
    th_span_kind root;                        /* its name is the track's, or empty for a thread */
    pthread_t thread;
    int number;
    struct th_track *next;
    atomic_size_t kind_count;
    th_span_kind kinds[TH_MAX_SPAN_KINDS];
} th_track;

typedef struct th_spans {
    const th_run_clock *clock;
    const th_activity *activity;
    const th_incidents *incidents;
    th_trace *trace;
    bool is_inert; /* in a forked child */

    _Atomic(th_track *) tracks;
    uint64_t identity;         /* never that of another run */
    _Atomic int64_t paused_ns; /* all that was left out of the step time */
    atomic_bool warned_of_balance;
    atomic_bool warned_of_limit;
    pthread_mutex_t mutex; /* for adding a track, and for named tracks */
    int64_t reported_busy_ns;
    int64_t data_ns; /* the loop's wait for data in this launch, as of the latest boundary */
} th_spans;

/* `spans` starts as zeros, apart from its first four fields. */
void th_spans_init(th_spans *spans);

/* As th_span_begin, th_span_end and th_span_add. */
void th_open_span(th_spans *spans, const char *name);
void th_close_span(th_spans *spans);
void th_add_span(th_spans *spans, const char *track, const char *name, int64_t start_ns,
                 int64_t duration_ns);

static inline bool th_is_loop_track(const th_track *track) {
    return !track->root.name[0] && pthread_equal(track->thread, pthread_self());
}

/* At a boundary: checks the loop's spans. With `metrics`, also reports the shares of the step time
 * since the last report; `busy_ns` is its total. */
void th_spans_report(th_spans *spans, th_metrics *metrics, int64_t busy_ns);

void th_spans_free(th_spans *spans);

#endif
