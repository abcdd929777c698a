/* Keeps a run's folder in a bucket. The job works in a local copy on each rank, as in any folder,
 * and the mirror follows it. A run in a plain folder has none, and these calls then take NULL. */
#ifndef TH_BUCKET_MIRROR_H
#define TH_BUCKET_MIRROR_H

#include "control/activity.h"
#include "control/group.h"
#include "folder/incidents.h"
#include "folder/lease.h"
#include "options/settings.h"

typedef struct th_mirror th_mirror;

typedef struct th_mirror_needs {
    th_settings *settings; /* its folder becomes the working copy */
    th_group *group;
    th_lease *lease;
    const th_incidents *incidents;
    const th_activity *activity;
} th_mirror_needs;

/* Takes the run over from its last launch, and fills the working copy. A run that is read_only gets
 * a reader's copy. Close the mirror whatever the result. Collective. */
bool th_mirror_open(th_mirror **opened, th_mirror_needs needs, th_error *error);

/* These two go around the rewind of the folder, on every rank. Uploads start after the first such
 * pair. `step` is -1 if no checkpoint stays. */
void th_mirror_begin_rewind(th_mirror *mirror, int64_t step);
void th_mirror_end_rewind(th_mirror *mirror);

/* After a commit, on any thread of rank 0. */
void th_mirror_wake(th_mirror *mirror);

/* After a save, with rank 0's checkpoints in rising order. It takes over the array. Collective. */
void th_mirror_note_steps(th_mirror *mirror, json_t *steps);

/* Whether this rank needs the next, which is collective, and never waits for the network. */
bool th_mirror_calls(const th_mirror *mirror);
void th_mirror_meet(th_mirror *mirror);

/* How long it would take to upload a checkpoint of this size, after what is under way. */
int64_t th_mirror_forecast_ns(const th_mirror *mirror, int64_t bytes);

/* Waits until the bucket has the last checkpoint. Collective if the ranks are `together`. */
bool th_mirror_flush(th_mirror *mirror, bool together, th_error *error);

/* Once the logs are closed: sends their ends and the status, and gives up the lease. */
void th_mirror_finish(th_mirror *mirror, const th_ending *ending);

/* Lets go of the working copy. Safe in a forked child, which must do so. */
void th_mirror_unlock(th_mirror *mirror);

void th_mirror_free(th_mirror *mirror);

#endif
