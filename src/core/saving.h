/* Saves: when they start, how the ranks bring one to its commit, and which scores earn one.
 *
 * A save passes through stages. Each is a job on some ranks' saver threads, and the next begins at
 * the first agreement at which no rank's saver is busy. */
#ifndef TH_CORE_SAVING_H
#define TH_CORE_SAVING_H

#include "checkpoint/catalog.h"
#include "checkpoint/snapshot.h"

typedef enum th_save_stage {
    TH_SAVE_IDLE,
    TH_SAVE_WRITING,    /* each rank writes its files */
    TH_SAVE_COMMITTING, /* rank 0 writes the manifest; if it alone has files, right after them */
    TH_SAVE_DISCARDING  /* rank 0 clears up after a failure */
} th_save_stage;

/* Checkpoints hold this. */
typedef struct th_saving_kept {
    int64_t periodic_saves;
    int64_t last_finite_step;
    int64_t longest_ns; /* from the start of a save to its commit, or 0 */
} th_saving_kept;

typedef struct th_saving {
    th_save_stage stage;
    bool left_behind; /* the job is stuck, and nobody waits for it */
    bool logs_grew;   /* records were added at the saved step, after its marks */
    int64_t retry_ns; /* when a failed save is tried again, or 0 */
    int64_t retry_gap_ns;
    _Atomic int64_t last_finite_step;
    atomic_bool closed;
    th_saving_kept kept;
    int64_t state_bytes;    /* of all ranks, as last listed */
    int64_t measured_bytes; /* the most that a measured save had; checkpoints hold this */

    /* The newest checkpoint. A second save at its step only replaces its manifest. */
    int64_t saved_step; /* or TH_UNSET */
    bool saved_as_finished;
    th_manifest saved;

    /* The save in flight. While the job runs, the fields from `manifest` on are its own. */
    int64_t step;
    bool amending;
    bool counted; /* among the periodic saves */
    bool as_finished;
    int64_t pause_ns;
    th_error failure; /* of the latest save, or empty */
    th_job job;
    th_manifest manifest;
    th_snapshot snapshot;
    uint64_t ticket;
    int64_t job_ns;
    bool succeeded;
    th_error error;
    th_catalog catalog;

    /* On rank 0: the scores to beat, best first, with that of the save in flight. */
    th_buffer best_scores;
} th_saving;

static inline bool th_saver_is_busy(const th_saving *saving) {
    return saving->stage != TH_SAVE_IDLE && !saving->left_behind && saving->job.running;
}

void th_saving_init(th_saving *saving);

/* After the restore. Takes over the manifest, which is empty on a fresh start. */
void th_saving_start(th_run *run, th_manifest *restored, bool in_own_folder);

/* Before the first step: proves that a checkpoint would fit, and gets its memory. Collective. */
bool th_saving_check_room(th_run *run, th_error *error);

/* Lists the state, to learn its size and to name what can't be stored. On every rank or none. */
void th_saving_survey(th_run *run);

/* Before an agreement: asks for a save if this step's score earns one, or a retry is due. */
void th_saving_make_requests(th_run *run);

/* After an agreement: moves a save on, and starts one if that is due or wanted. Collective. */
void th_saving_continue(th_run *run, bool periodic);

/* After the loop's last agreement: makes the closing save, and waits for it. Collective. */
void th_saving_conclude(th_run *run, bool periodic);

/* Without the other ranks: lets a save that needs no more of them reach its commit. */
void th_saving_abandon(th_run *run);

/* How long it would take to have a checkpoint of the present state on the disk. */
int64_t th_saving_estimate_ns(const th_run *run);

/* Waits for this rank's job. Returns false, and frees nothing, if that is stuck. */
bool th_saving_free(th_saving *saving);

/* What a manifest says of the run, in notes.c. */

/* Fills in all of `saving->manifest` but the files' seals and the logs' marks. */
void th_make_notes(th_run *run, bool periodic);

/* Reads the notes of the restored checkpoint. */
void th_read_notes(th_run *run);

/* Whether the step has a finite score that is among the best so far. */
bool th_score_ranks(const th_run *run);

/* Takes the scores to beat from the catalog. */
void th_refresh_best_scores(th_run *run);

#endif
