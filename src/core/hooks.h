/* The run's hooks, and the order in which they are called. */
#ifndef TH_CORE_HOOKS_H
#define TH_CORE_HOOKS_H

#include <trainhooks/hooks.h>

#include "core/endings.h"
#include "core/watches.h"

typedef struct th_call {
    uint64_t timer_bit; /* 0 for every step */
    void (*function)(th_run *run, void *user);
    void *user;
} th_call;

typedef struct th_calls {
    size_t count;
    th_call items[TH_MAX_HOOKS];
} th_calls;

typedef struct th_hooks {
    th_calls before;
    th_calls after;
    th_calls reporting;
    th_calls between;
    size_t count;
    th_hook items[TH_MAX_HOOKS];
} th_hooks;

/* Makes the calls that are due, until the run fails; with no `endings`, all of them. */
static inline void th_make_calls(th_run *run, const th_calls *calls, uint64_t due,
                                 const th_endings *endings) {
    for (const th_call *call = calls->items; call < calls->items + calls->count; call++) {
        if ((call->timer_bit & ~due) == 0 &&
            !(endings && th_requested(endings, TH_WANTS_FAILURE))) {
            call->function(run, call->user);
        }
    }
}

void th_hooks_begin(th_run *run);
void th_hooks_ready(th_run *run);
void th_hooks_end(th_run *run);

/* Leaves alone a hook whose memory a stuck watcher still has. */
void th_hooks_release(th_hooks *hooks, const th_watches *watches);

#endif
