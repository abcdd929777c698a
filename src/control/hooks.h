/* A run's hooks, and the order in which they are called. */
#ifndef TH_CONTROL_HOOKS_H
#define TH_CONTROL_HOOKS_H

#include "control/requests.h"
#include "control/timers.h"

typedef enum th_moment {
    TH_AT_BEGIN,
    TH_AT_READY,
    TH_BEFORE_STEP,
    TH_AFTER_STEP,
    TH_AT_REPORT,
    TH_BETWEEN_STEPS,
    TH_MOMENTS
} th_moment;

typedef struct th_call {
    void (*function)(th_run *run, void *user);
    void *user;
    uint64_t timer_bit; /* 0 for every step */
} th_call;

typedef struct th_hooks {
    size_t count;
    th_hook items[TH_MAX_HOOKS];
    th_call calls[TH_MOMENTS][TH_MAX_HOOKS + 1]; /* each list ends with an empty one */
} th_hooks;

bool th_hooks_add(th_hooks *hooks, th_timers *timers, const th_hook *hook, th_error *error);

/* Calls those whose cadence is in `due`, with `run`. A failure in `brake`, if that is given, skips
 * the rest. */
void th_call_hooks(const th_hooks *hooks, th_moment moment, uint64_t due, const th_requests *brake,
                   th_run *run);

#endif
