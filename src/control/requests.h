/* Requests to end or to save. Any thread may make and read them. */
#ifndef TH_CONTROL_REQUESTS_H
#define TH_CONTROL_REQUESTS_H

#include <stdatomic.h>

#include <trainhooks/base.h>

/* Endings come first, the strongest at the top. */
typedef enum th_request {
    TH_WANTS_FAILURE,
    TH_WANTS_FINISH,
    TH_WANTS_STOP,
    TH_WANTS_SAVE,
    TH_REQUEST_KINDS
} th_request;

typedef struct th_requests {
    atomic_uint made;  /* a bit for each kind, set once its reason is complete */
    atomic_uint begun; /* a bit for each kind whose reason someone is writing, or wrote */
    atomic_bool stop_announced;
    atomic_bool lost_worker; /* it is learnt of after the failure that it led to */
    th_cause causes[TH_WANTS_SAVE];
    th_error reasons[TH_WANTS_SAVE];
} th_requests;

static inline bool th_requested(const th_requests *requests, th_request kind) {
    return requests->made >> kind & 1U;
}

/* The first reason of each kind is kept. Both are safe in a signal handler. */
void th_request_ending(th_requests *requests, th_outcome outcome, th_cause cause,
                       const char *reason);
void th_request_save(th_requests *requests);

/* With the cause TH_BY_ERROR. Returns false, so that a function can end with it. */
bool th_request_failure(th_requests *requests, const char *format, ...) TH_PRINTF(2, 3);

/* Whether a failure was requested. If so, `error` gets the reason. */
bool th_has_failed(const th_requests *requests, th_error *error);

/* Says on the console that a stop was requested, if one was and this has not been said. */
void th_announce_stop(th_requests *requests);

#endif
