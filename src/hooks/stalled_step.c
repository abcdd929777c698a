/* Warns when a step that the loop supplies has stood still: no limit or cadence can come then. */
#include "standard.h"

enum {
    ITERATIONS = 20
};

static void after_step(th_run *run, void *user) {
    const th_progress *progress = user;
    if (progress->repeats == ITERATIONS) {
        th_warn(run,
                "the global step has stood still at %lld for %d iterations; check that the "
                "optimiser advances the count that th_set_step is given",
                (long long)th_step(run) - 1, ITERATIONS);
    }
}

void th_add_stalled_step_warning(th_run *run) {
    if (th_rank(run) == 0) {
        th_add_hook(run, &TH_HOOK(.name = "stalled step", .user = (void *)th_get_progress(run),
                                  .after_step = after_step));
    }
}
