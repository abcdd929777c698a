/* Requests to end or to save, and the ending that the ranks agreed on. */
#ifndef TH_CORE_ENDINGS_H
#define TH_CORE_ENDINGS_H

#include <stdatomic.h>

#include <trainhooks/sinks.h>

/* Endings come first, the strongest at the top. */
typedef enum th_request {
    TH_WANTS_FAILURE,
    TH_WANTS_FINISH,
    TH_WANTS_STOP,
    TH_WANTS_SAVE,
    TH_REQUEST_KINDS
} th_request;

typedef struct th_endings {
    atomic_uint requests; /* a bit for each kind, set once its reason is complete */
    atomic_uint claimed;  /* a bit for each kind whose reason someone is writing, or wrote */
    atomic_bool stop_announced;
    bool decided;
    bool only_looked; /* closed before the first step: that ends the launch, not the run */
    th_ending ending; /* once decided */
    th_error reasons[TH_WANTS_SAVE];
    char limit_reason[128];
} th_endings;

static inline bool th_requested(const th_endings *endings, th_request request) {
    return atomic_load_explicit(&endings->requests, memory_order_acquire) >> request & 1U;
}

static inline bool th_has_requests(const th_endings *endings) {
    return atomic_load_explicit(&endings->requests, memory_order_relaxed) != 0;
}

/* Whether this rank has asked for a failure. If so, `error` gets the reason. */
bool th_has_failed(const th_run *run, th_error *error);

/* The earliest of the ranks' limits becomes that of all. Collective. */
void th_agree_on_limit(th_run *run);

/* If th_cut_off was called on any rank, the ending of all says so. Collective. */
void th_agree_on_cut_off(th_run *run);

void th_decide(th_run *run, th_outcome outcome, const char *reason);

/* Says that a stop was requested, if one was and this has not been said. Any thread may call it. */
void th_announce_stop(th_run *run);

#endif
