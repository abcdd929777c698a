/* A save, from its start to its commit, as one state machine.
 *
 *     idle -> writing -> committing -> idle
 *                 `----------`-> clearing -> idle
 *
 * Each stage is a job on some ranks' saver threads, and the next begins once no rank's is busy. The
 * manifest is the commit, and is final: clearing deletes only what has none. Calls are collective
 * unless they only read. */
#ifndef TH_CHECKPOINT_SAVE_H
#define TH_CHECKPOINT_SAVE_H

#include "bucket/mirror.h"
#include "checkpoint/retention.h"
#include "checkpoint/snapshot.h"
#include "checkpoint/state.h"
#include "control/hook_memory.h"
#include "folder/incidents.h"
#include "logs/logs.h"
#include "logs/marks.h"
#include "options/settings.h"

typedef enum th_save_stage {
    TH_SAVE_IDLE,
    TH_SAVE_WRITING,    /* each rank writes its files */
    TH_SAVE_COMMITTING, /* rank 0 writes the manifest; if it alone has files, right after them */
    TH_SAVE_CLEARING    /* rank 0 clears up after a failure */
} th_save_stage;

/* What to save. A second save at one step only replaces the manifest. */
typedef struct th_save_order {
    int64_t step;
    int64_t epochs_done;
    bool periodic;
    bool as_finished;
    bool prunes;
    bool goes_on;   /* a step follows, beside which the `late` tensors may be copied */
    double score;   /* by best_metric, or NaN */
    json_t *scores; /* these two are rank 0's, and the saver takes them over */
    json_t *metadata;
} th_save_order;

/* Checkpoints hold this. */
typedef struct th_save_history {
    int64_t periodic_saves;
    int64_t last_finite_step;
    int64_t longest_ns; /* from the start of a save to its commit, or 0 */
} th_save_history;

/* Starts as zeros, apart from the first seven fields. */
typedef struct th_saver {
    const th_settings *settings;
    const th_state *state;
    const th_incidents *incidents;
    th_hook_memory *memory;
    th_group *group;
    th_mirror *mirror; /* or NULL */
    th_logs *logs;

    th_save_stage stage;
    bool left_behind;    /* the job is stuck, and nobody waits for it */
    bool is_last;        /* no failure will be tried again */
    bool copies_at_once; /* a late copy has failed in this launch */
    bool has_begun;      /* a save, in this launch */
    bool has_warned;     /* that saves make the loop wait for the disk */
    atomic_bool closed;
    int64_t retry_ns; /* when a failed save is tried again, or 0 */
    int64_t retry_gap_ns;
    th_frozen frozen;
    th_error failure; /* of the latest save, or empty */
    _Atomic int64_t last_finite_step;
    th_save_history history;
    int64_t state_bytes;      /* of all ranks, as last listed */
    int64_t planned_bytes;    /* the same, as of the last plan */
    int64_t measured_bytes;   /* the most that a measured save had; checkpoints hold this */
    int64_t before_change[2]; /* as in th_retention; checkpoints hold this */
    th_leaders leaders;       /* on rank 0, with the score of the save in flight */

    /* The newest checkpoint. */
    int64_t saved_step; /* or TH_UNSET */
    bool saved_as_finished;
    bool saved_in_doubt; /* its manifest is in place, but may not be on the disk */
    th_manifest saved;

    /* The save in flight. While the job runs, the fields from `manifest` on are its own. */
    th_save_order order;
    bool amending;
    bool is_skipped;    /* some rank is left behind, so it fails with nothing done */
    bool commits_alone; /* rank 0 needs nothing from the others */
    int64_t pause_ns;
    th_job job;
    th_manifest manifest;
    th_snapshot snapshot;
    th_mark_request marks;
    int64_t job_ns;
    bool succeeded;
    th_error error;
    th_catalog catalog;
} th_saver;

bool th_saver_init(th_saver *saver, th_error *error);

/* After a restore. Takes over the manifest, which is empty on a fresh start. */
void th_saver_resume(th_saver *saver, th_manifest *restored, bool is_own);

/* Tells the sinks of the newest and the best checkpoint, and finds the scores to beat. It must be
 * idle. */
void th_saver_report(th_saver *saver);

/* Keeps the newest and the best checkpoint for good, unless an earlier change has. It must be idle.
 */
void th_saver_note_change(th_saver *saver);

/* Plans a save, and gets the memory for this rank's files. After a trial, the saver's thread
 * touches that memory, so that the first save is as quick as any other. It must be idle. */
bool th_saver_prepare(th_saver *saver, th_plan_kind kind, th_error *error);

/* Lists the state to learn its size. What can't be stored fails the run. */
void th_saver_survey(th_saver *saver);

/* Whether a survey has found the state grown on this rank. */
bool th_saver_needs_room(const th_saver *saver);

/* Collective: prepares again, if any rank needs room. */
void th_saver_make_room(th_saver *saver);

/* Pauses to copy the state. It must be idle. */
void th_saver_start(th_saver *saver, th_save_order order);

static inline bool th_saver_is_copying(const th_saver *saver) {
    return saver->snapshot.late.running;
}

/* Returns when it is not. Needs no other rank. */
void th_saver_fence(th_saver *saver);

static inline bool th_saver_is_busy(const th_saver *saver) {
    return saver->stage != TH_SAVE_IDLE && !saver->left_behind && saver->job.running;
}

/* Goes on to the next stage, once the ranks know that none of them is busy. */
void th_saver_advance(th_saver *saver);

/* Goes through all stages. */
void th_saver_wait(th_saver *saver);

/* Without the other ranks: lets a save that needs no more of them reach its commit. */
void th_saver_abandon(th_saver *saver);

/* Takes note of how long a save of the present state took. */
void th_saver_note_time(th_saver *saver, int64_t took_ns);

/* Waits for this rank's job. Returns false, and frees nothing, if that is stuck. */
bool th_saver_free(th_saver *saver);

#endif
