/* Where the wall time went, over all of a run's launches. */
#ifndef TH_CORE_ACCOUNT_H
#define TH_CORE_ACCOUNT_H

#include <trainhooks/sinks.h>

typedef struct th_ledger {
    th_account earlier; /* launches */
    th_account now;     /* checkpoints hold this */
    int64_t startup_ns; /* or 0 before the first step */
} th_ledger;

/* Adds the hook that keeps the account and reports it. */
void th_add_account(th_run *run);

/* Brings `now` up to date. */
void th_update_account(th_run *run);

#endif
