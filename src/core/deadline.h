/* Stops a launch while the next step and the save, as measured so far, still fit. */
#ifndef TH_CORE_DEADLINE_H
#define TH_CORE_DEADLINE_H

#include <trainhooks/base.h>

typedef struct th_deadline_state {
    bool set;
    bool reached;
    int64_t at_ns; /* since th_open */
    int64_t longest_step_ns;
    int64_t samples_seen_ns;
    char reason[128];
} th_deadline_state;

/* At a boundary. */
void th_deadline_check_next_step(th_run *run);

/* Within a step: stops if only the save still fits. */
void th_deadline_check_now(th_run *run);

#endif
