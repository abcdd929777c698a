#include "observe/trace.h"

enum {
    LEAST_EVENTS_A_RANK = 16
};

void th_trace_begin(th_trace *trace, bool takes_spans, int ranks, int64_t now_ns) {
    if (trace->on || trace->full) {
        return;
    }
    pthread_mutex_lock(&trace->mutex);
    trace->most_events = TH_MOST_TRACE_EVENTS / (size_t)ranks + LEAST_EVENTS_A_RANK;
    pthread_mutex_unlock(&trace->mutex);
    trace->on = true;
    trace->began_ns = now_ns;
    trace->phase_began_ns = now_ns;
    trace->takes_spans = takes_spans;
}

void th_trace_add(th_trace *trace, th_trace_event event) {
    pthread_mutex_lock(&trace->mutex);
    if (TH_ITEM_COUNT(th_trace_event, trace->events) < trace->most_events) {
        th_buffer_add(&trace->events, &event, sizeof event);
    } else {
        trace->dropped++;
    }
    pthread_mutex_unlock(&trace->mutex);
}

void th_trace_phase(th_trace *trace, th_doing ended, int64_t now_ns) {
    static const char *const names[TH_CLOSING + 1] = {
        [TH_EVALUATING] = "evaluation", [TH_MAKING_SAMPLES] = "samples",
        [TH_RUNNING_HOOKS] = "hooks",   [TH_WAITING_FOR_RANKS] = "agreement",
        [TH_REPORTING] = "logging",     [TH_SAVING] = "checkpoint"};
    if (names[ended]) {
        th_trace_add(
            trace, (th_trace_event){names[ended], TH_LIBRARY_TRACK, trace->phase_began_ns, now_ns});
    }
    trace->phase_began_ns = now_ns;
}
