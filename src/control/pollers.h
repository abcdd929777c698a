/* Threads that call a function at an interval, for th_watch. */
#ifndef TH_CONTROL_POLLERS_H
#define TH_CONTROL_POLLERS_H

#include "system/threads.h"

#define TH_MAX_POLLERS 16

typedef struct th_poll {
    void (*function)(th_run *run, void *user);
    th_run *run;
    void *user;
    int64_t interval_ns;
} th_poll;

typedef struct th_poller {
    th_poll poll;
    th_job job;
    bool ending; /* inside the job's monitor */
} th_poller;

typedef struct th_pollers {
    size_t count;
    th_poller items[TH_MAX_POLLERS];
} th_pollers;

bool th_start_poller(th_pollers *pollers, th_poll poll, th_error *error);

/* Ends the threads. Returns false if one is stuck. */
bool th_end_pollers(th_pollers *pollers);

/* Afterwards: whether a stuck one was given `user`. */
bool th_is_still_polled(const th_pollers *pollers, const void *user);

#endif
