/* Spans: each thread adds up its own, without a lock, and the loop reads the totals. */
#ifndef TH_CORE_SPANS_H
#define TH_CORE_SPANS_H

#include <pthread.h>
#include <stdatomic.h>

#include <trainhooks/metrics.h>
#include <trainhooks/spans.h>

#include "system/buffer.h"

/* A name under one parent. */
typedef struct th_span_kind {
    const char *known_as; /* the name, or a constant with the same text */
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
    _Atomic(th_track *) tracks;
    uint64_t identity;         /* never that of another run */
    _Atomic int64_t paused_ns; /* all that was left out of the step time */
    atomic_bool warned_of_balance;
    atomic_bool warned_of_limit;
    pthread_mutex_t mutex; /* for adding a track, and for named tracks */
    int64_t reported_busy_ns;
    int64_t data_ns; /* the loop's wait for data in this launch, as of the latest boundary */
} th_spans;

void th_spans_init(th_spans *spans);

static inline bool th_spans_in_use(const th_spans *spans) {
    return atomic_load_explicit(&spans->tracks, memory_order_acquire) != NULL;
}

static inline bool th_is_loop_track(const th_track *track) {
    return !track->root.name[0] && pthread_equal(track->thread, pthread_self());
}

/* At a boundary: checks the loop's spans, and on a logging step reports the shares. */
void th_spans_report(th_run *run);

void th_spans_free(th_spans *spans);

#endif
