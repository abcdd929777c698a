/* The run's hooks, and the order in which they are called. */
#ifndef TH_CORE_HOOKS_H
#define TH_CORE_HOOKS_H

#include <trainhooks/hooks.h>

#include "core/endings.h"
#include "core/watches.h"

typedef enum th_moment {
    TH_BEFORE_STEP,
    TH_AFTER_STEP,
    TH_ON_REPORT,
    TH_BETWEEN_STEPS,
    TH_MOMENTS
} th_moment;

typedef struct th_call {
    void (*function)(th_run *run, void *user);
    void *user;
} th_call;

typedef struct th_hooks {
    /* The calls that the open step's cadences leave, each moment's ending with an empty one. */
    const th_call *due[TH_MOMENTS];
    uint64_t picked_for;
    th_call calls[3 * TH_MAX_HOOKS + TH_MOMENTS];

    size_t count;
    th_hook items[TH_MAX_HOOKS];
    uint64_t timer_bits[TH_MAX_HOOKS]; /* 0 for every step */
} th_hooks;

void th_pick_calls(th_hooks *hooks, uint64_t due);

/* Makes the calls until the run fails; with no `endings`, all of them. */
static inline void th_make_calls(th_run *run, const th_call *call, const th_endings *endings) {
    for (; call->function && !(endings && th_requested(endings, TH_WANTS_FAILURE)); call++) {
        call->function(run, call->user);
    }
}

void th_hooks_begin(th_run *run);
void th_hooks_ready(th_run *run);
void th_hooks_end(th_run *run);

/* Leaves alone a hook whose memory a stuck watcher still has. */
void th_hooks_release(th_hooks *hooks, const th_watches *watches);

#endif
