/* Finds a rank whose own work is persistently slower than the others'. */
#ifndef TH_OBSERVE_STRAGGLERS_H
#define TH_OBSERVE_STRAGGLERS_H

#include <trainhooks/hooks.h>

#include "control/group.h"
#include "folder/incidents.h"

/* Starts as zeros, apart from the first three fields. */
typedef struct th_stragglers {
    const th_progress *progress;
    const th_incidents *incidents;
    int64_t warmup_steps;

    bool working;
    int64_t began_ns;
    int64_t work_ns; /* in this launch */

    /* At the start of the period. */
    int64_t period_work_ns;
    int64_t period_steps;

    int64_t longest_data_ns; /* any rank's wait for data, which the others share */

    int suspect;
    int periods; /* in a row in which it was slow */
    bool named;
} th_stragglers;

/* As th_work_begin and th_work_end. */
void th_set_working(th_stragglers *stragglers, bool working, int64_t now_ns);

/* Compares the period that just ended or, at the loop's end, the whole launch. `data_ns` is this
 * rank's wait for data so far. Collective. */
void th_compare_ranks(th_stragglers *stragglers, th_group *group, int64_t data_ns,
                      bool whole_launch);

#endif
