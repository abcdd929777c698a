/* Evaluation and samples. */
#ifndef TH_CORE_EVAL_H
#define TH_CORE_EVAL_H

#include <trainhooks/eval.h>

#include "system/buffer.h"

/* Checkpoints hold this. */
typedef struct th_eval_kept {
    int64_t owed;           /* one is due at the next chance */
    int64_t evaluated_step; /* of the latest whole one, or TH_UNSET */
    int64_t longest_ns;
} th_eval_kept;

typedef struct th_evaluation {
    bool open;
    bool happened;        /* one began since the last boundary */
    bool abandoned;       /* the latest one was */
    bool owed_from_start; /* this launch began with one, and has not completed it */
    bool all_done;
    bool due_outside_step;
    bool may_rank; /* the values outside a step are those of an evaluation that was due */
    bool warned_of_goal;
    uint64_t stamp;
    int64_t began_ns;
    th_buffer sums;
    th_part *gathered;
    th_eval_kept kept;

    bool sampling;
    int64_t sampling_began_ns;
    th_buffer samples; /* Markdown */
} th_evaluation;

/* After the restore. */
void th_eval_start(th_run *run, bool fresh);

/* Inside an evaluation: meets the other ranks, and returns false if it is abandoned. */
bool th_eval_goes_on(th_run *run);

/* At a boundary: deals with an evaluation or samples that the loop left open, and posts samples. */
void th_eval_wind_up(th_run *run);
void th_samples_wind_up(th_run *run);

/* At the close: says what was asked for and never came. */
void th_eval_conclude(th_run *run);

void th_eval_free(th_evaluation *eval);

#endif
