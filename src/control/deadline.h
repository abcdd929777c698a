/* The end of a launch's time, and what must still fit before it. */
#ifndef TH_CONTROL_DEADLINE_H
#define TH_CONTROL_DEADLINE_H

#include <trainhooks/hooks.h>

typedef struct th_deadline_state {
    bool set;
    bool reached;
    int64_t at_ns; /* since th_open */
    int64_t longest_step_ns;
    int64_t samples_seen_ns;
    char reason[128];
} th_deadline_state;

/* The earliest holds. */
void th_set_deadline(th_deadline_state *deadline, int64_t at_ns, const char *reason);

/* Measures the step that has just ended, its samples included. */
void th_deadline_note_step(th_deadline_state *deadline, const th_progress *progress);

/* Whether work that would end at `end_ns` comes too late. */
bool th_misses_deadline(th_deadline_state *deadline, double end_ns);

#endif
