/* The ranks' joint decisions. An ordinary agreement is one all-reduce of four numbers, and two more
 * for each metric with a reduction. Only when a rank has a request do the details follow. */
#ifndef TH_CORE_AGREEMENT_H
#define TH_CORE_AGREEMENT_H

#include <trainhooks/base.h>

#include "system/buffer.h"

typedef struct th_agreement {
    int64_t iterations_left; /* until one is due */
    bool save_wanted;
    bool savers_idle;

    /* The open step's work on this rank, or TH_UNSET. */
    int64_t step_samples;
    int64_t step_tokens;

    /* Work since the last agreement: this rank's, and what was assumed of all ranks meanwhile. */
    double unsent_samples;
    double unsent_tokens;
    double assumed_samples;
    bool counts_vary;

    double *words;
    size_t word_count;
} th_agreement;

/* Once the reductions are declared. */
bool th_agreement_prepare(th_run *run, th_error *error);

/* Adds the step that just ended to the counts. */
void th_count_work(th_run *run);

/* At a boundary: decides endings, saves and time cadences, and combines counts and metrics. */
void th_agree(th_run *run);

/* In place of that, at a boundary without an agreement. */
void th_skip_agreement(th_run *run);

/* Decides on the requests alone. Collective. */
void th_agree_on_requests(th_run *run);

/* A rank that is alone needs no agreement, so its hooks' endings take effect at once. */
void th_decide_if_alone(th_run *run);

typedef struct th_eval_meeting {
    bool abandoned;
    bool all_done;
} th_eval_meeting;

/* A meeting inside an evaluation. It has the shape of an agreement, so a rank that went to the
 * boundary instead is noticed, and nobody waits for ever. */
th_eval_meeting th_meet_in_evaluation(th_run *run, bool has_more_batches);

#endif
