/* max_steps and more_steps. */
#include "standard.h"

#define KEY "limits/more_steps"

/* Checkpoints hold this, so that the same command has the same target, however often it is run.
 */
typedef struct allotment {
    int64_t steps;
    int64_t target;
} allotment;

static void allot_more_steps(th_run *run, allotment *kept, int64_t steps) {
    th_recall(run, KEY, kept, sizeof *kept);
    if (kept->steps != steps || kept->target == 0) {
        *kept = (allotment){steps, th_step(run) + steps};
    }
    th_remember(run, KEY, kept, sizeof *kept);
    th_limit(run, kept->target, "took more_steps");
}

static void ready(th_run *run, void *user) {
    const th_options *options = th_get_options(run);
    th_limit(run, options->max_steps, "reached max_steps");
    if (options->more_steps >= 0) {
        allot_more_steps(run, user, options->more_steps);
    }
}

void th_add_limits(th_run *run) {
    th_add_hook(run, &TH_HOOK(.name = "limits", .user = th_allocate(run, sizeof(allotment)),
                              .ready = ready));
}
