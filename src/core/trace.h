/* Records a whole step, with its boundary, as one Chrome trace of all ranks. */
#ifndef TH_CORE_TRACE_H
#define TH_CORE_TRACE_H

#include <pthread.h>

#include "core/watches.h"
#include "system/buffer.h"

typedef struct th_trace {
    bool on;
    atomic_bool takes_spans;
    int64_t began_ns;
    int64_t phase_began_ns;
    uint64_t bytes; /* that this launch has written */
    int64_t files;
    bool full;
    bool warned_of_events;

    pthread_mutex_t mutex; /* for these two */
    th_buffer events;
    int64_t dropped;
} th_trace;

void th_trace_begin(th_run *run);

/* The library's phase `ended` is over now. */
void th_trace_phase(th_run *run, th_doing ended);

/* Any thread may call it. `name` must last as long as the run. */
void th_trace_add(th_run *run, int track, const char *name, int64_t began_ns, int64_t ended_ns);

/* Names the file in TensorBoard. It comes with the step's values, so that a save marks it too. */
void th_trace_note(th_run *run);

/* After the boundary. Collective. */
void th_trace_end(th_run *run);

#endif
