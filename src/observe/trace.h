/* Records the phases and spans of one step, with its boundary. trace_file.h writes them out. */
#ifndef TH_OBSERVE_TRACE_H
#define TH_OBSERVE_TRACE_H

#include <pthread.h>

#include "control/activity.h"
#include "system/buffer.h"

#define TH_MOST_TRACE_EVENTS 200000 /* in a step, shared among the ranks */
#define TH_LIBRARY_TRACK 0

typedef struct th_trace_event {
    const char *name; /* lasts as long as the run */
    int track;
    int64_t began_ns;
    int64_t ended_ns;
} th_trace_event;

/* Starts as zeros, apart from the mutex. */
typedef struct th_trace {
    bool on;
    atomic_bool takes_spans;
    int64_t began_ns;
    int64_t phase_began_ns;
    uint64_t bytes; /* that this launch has written */
    int64_t files;
    bool full;
    bool warned_of_events;

    pthread_mutex_t mutex; /* for these three */
    size_t most_events;
    th_buffer events;
    int64_t dropped;
} th_trace;

void th_trace_begin(th_trace *trace, bool takes_spans, int ranks, int64_t now_ns);

/* The library's phase `ended` is over now. */
void th_trace_phase(th_trace *trace, th_doing ended, int64_t now_ns);

/* Any thread may call it. */
void th_trace_add(th_trace *trace, th_trace_event event);

#endif
