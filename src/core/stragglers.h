/* Finds a rank whose own work is persistently slower than the others'. */
#ifndef TH_CORE_STRAGGLERS_H
#define TH_CORE_STRAGGLERS_H

#include <trainhooks/base.h>

typedef struct th_stragglers {
    bool working;
    int64_t began_ns;
    int64_t work_ns; /* in this launch */

    /* At the start of the window. */
    int64_t window_work_ns;
    int64_t window_steps;

    int64_t longest_data_ns; /* any rank's wait for data, which the others share */

    int suspect;
    int windows; /* in a row in which it was slow */
    bool named;
} th_stragglers;

/* Compares the window that just ended or, at the loop's end, the whole launch. Collective. */
void th_compare_ranks(th_run *run, bool whole_launch);

#endif
