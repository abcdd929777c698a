/* What the loop is doing, for other threads to see. Only the loop's thread writes it. */
#ifndef TH_CONTROL_ACTIVITY_H
#define TH_CONTROL_ACTIVITY_H

#include <stdatomic.h>
#include <stdint.h>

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

#endif
