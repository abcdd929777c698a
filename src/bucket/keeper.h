/* A mirror's small chores, on a thread of their own so that a long upload can't hold them up: the
 * lease and the requests that come through the bucket, the deputy's post, and freeing the disk. */
#ifndef TH_BUCKET_KEEPER_H
#define TH_BUCKET_KEEPER_H

#include "bucket/claim.h"
#include "bucket/deputy.h"
#include "control/activity.h"
#include "system/threads.h"

/* Starts as zeros, apart from the first five fields. */
typedef struct th_keeper {
    const th_copy *copy;
    th_claim *claim; /* NULL on all ranks but 0 */
    th_store store;
    const th_activity *activity;
    th_requests *requests;

    th_deputy deputy;
    th_job job;
    bool is_started;
    bool must_end; /* these two are under the job's monitor */
    json_t *needed;

    atomic_bool follows_incidents; /* once set, the rest is the thread's */
    th_path incident_file;
    th_path incident_object;
    int64_t incident_bytes_sent;
    int64_t incidents_due_ns;
} th_keeper;

bool th_keeper_start(th_keeper *keeper, th_error *error);

/* Takes over an array of steps in rising order. The tensors of all other steps before its last will
 * be deleted. NULL withdraws that. */
void th_keeper_keep_only(th_keeper *keeper, json_t *steps);

/* Not for rank 0, whose incidents are among the logs. From now on this rank's go up as one object
 * for the launch, without the help of a meeting, which a hung or lost rank would prevent. */
void th_keeper_follow_incidents(th_keeper *keeper, int rank, th_stamp launch);

/* Deletes this rank's checkpoint folders that are past the step. Not for rank 0. */
void th_keeper_rewind(th_keeper *keeper, int64_t step);

/* Waits for the thread. */
void th_keeper_stop(th_keeper *keeper);

#endif
