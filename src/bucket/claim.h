/* A launch's claim to a run in a bucket: a lease object that it renews. The highest lease holds.
 * Watching it only spares a live job from being taken over. Safety needs no clock: a launch writes
 * under its own names, and deletes only after it has seen, later than its index, no higher lease.
 */
#ifndef TH_BUCKET_CLAIM_H
#define TH_BUCKET_CLAIM_H

#include "bucket/contents.h"
#include "folder/lease.h"

/* Starts as zeros, apart from the first five fields. Once it is taken, any thread may check it. */
typedef struct th_claim {
    const char *folder; /* the working copy, whose status.json the lease carries */
    th_path scratch;
    int64_t expiry_ns; /* a lease that has not changed for so long is a dead job's */
    th_lease *lease;   /* is told of a loss */
    const char *address;

    th_stamp launch;
    bool has_ousted; /* the last launch was silent, and may yet wake up */
    _Atomic int64_t confirmed_ns;
} th_claim;

/* Waits to learn whether the last launch is alive, and fails if it is. `status` gets the text of
 * the status.json that it left, and `contents` what the bucket holds under our lease. */
bool th_take_claim(th_claim *claim, const th_store *store, th_contents *contents, th_buffer *status,
                   th_error *error);

/* After `has_ended`, the next launch need not wait. For one thread at a time. */
bool th_renew_claim(th_claim *claim, const th_store *store, bool has_ended, th_error *error);

/* Adds the objects of the launches' folder to the set, and fails if the claim is lost. */
bool th_check_claim(th_claim *claim, const th_store *store, json_t *objects, th_error *error);

/* Asks the bucket only if that was not done lately, as after a pause. */
bool th_claim_held_lately(th_claim *claim, const th_store *store, th_error *error);

/* Gives the message to the lease and to `error`, and returns false. */
bool th_lose_claim(th_claim *claim, const char *what_happened, th_error *error);

/* For a reader: adds the text of the status.json in a launch's lease. */
bool th_read_leased_status(const th_store *store, th_stamp launch, th_buffer *status,
                           th_error *error);

#endif
