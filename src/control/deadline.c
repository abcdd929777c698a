#include "control/deadline.h"

#include "system/text.h"

void th_set_deadline(th_deadline_state *deadline, int64_t at_ns, const char *reason) {
    if (!deadline->set || at_ns < deadline->at_ns) {
        deadline->set = true;
        deadline->at_ns = at_ns;
        th_format(deadline->reason, sizeof deadline->reason, "%s", reason ? reason : "a deadline");
    }
}

void th_deadline_note_step(th_deadline_state *deadline, const th_progress *progress) {
    int64_t step_ns = progress->step_ns + progress->samples_ns - deadline->samples_seen_ns;
    deadline->samples_seen_ns = progress->samples_ns;
    /* The first step often compiles or fills caches, so the second replaces it as the measure. */
    if (step_ns > deadline->longest_step_ns || progress->steps_done == 2) {
        deadline->longest_step_ns = step_ns;
    }
}

bool th_misses_deadline(th_deadline_state *deadline, double end_ns) {
    deadline->reached |= deadline->set && end_ns > (double)deadline->at_ns;
    return deadline->reached;
}
