/* Threads that poll for hooks, and the view of the loop that they get. */
#ifndef TH_CORE_WATCHES_H
#define TH_CORE_WATCHES_H

#include "system/threads.h"

#define TH_MAX_WATCHES 8

typedef enum th_doing {
    TH_STARTING,
    TH_RESTORING,
    TH_IN_STEP,
    TH_EVALUATING,
    TH_MAKING_SAMPLES,
    TH_RUNNING_HOOKS,
    TH_WAITING_FOR_RANKS,
    TH_REPORTING,
    TH_SAVING,
    TH_OUTSIDE_LOOP,
    TH_CLOSING
} th_doing;

/* Only the loop's thread writes these. */
typedef struct th_activity {
    _Atomic th_doing doing;
    _Atomic int64_t step;
    _Atomic uint64_t beats;
} th_activity;

static inline void th_set_activity(th_activity *activity, th_doing doing) {
    atomic_store_explicit(&activity->doing, doing, memory_order_relaxed);
}

/* A sign of life: a boundary, or a batch of an evaluation. */
static inline void th_beat(th_activity *activity, int64_t step) {
    uint64_t beats = atomic_load_explicit(&activity->beats, memory_order_relaxed);
    atomic_store_explicit(&activity->beats, beats + 1, memory_order_relaxed);
    atomic_store_explicit(&activity->step, step, memory_order_relaxed);
}

typedef struct th_watcher {
    th_job job;
    th_run *run;
    int64_t interval_ns;
    void (*poll)(th_run *run, void *user);
    void *user;
    bool ending; /* inside the job's monitor */
} th_watcher;

typedef struct th_watches {
    size_t count;
    th_watcher items[TH_MAX_WATCHES];
} th_watches;

/* Ends the threads. Returns false if one is stuck. */
bool th_watches_end(th_watches *watches);

/* Afterwards: whether a stuck one was given `user`. */
bool th_is_still_polled(const th_watches *watches, const void *user);

#endif
