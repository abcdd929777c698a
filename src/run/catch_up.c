/* Counts out the restored steps, for a loader that can reach its place only by going there. */
#include "run/run.h"

#define LINE_EVERY_NS 10000000000

/* The first boundary acts on any rank's request, so no step will use the loader. */
static bool takes_no_step(th_run *run) {
    th_check_deadline(run, (double)th_now(run));
    return run->phase != TH_RESTORED || th_is_at_limit(&run->progress) ||
           th_requested(&run->requests, TH_WANTS_STOP) ||
           th_requested(&run->requests, TH_WANTS_FINISH) ||
           th_requested(&run->requests, TH_WANTS_FAILURE);
}

bool th_catch_up(th_run *run) {
    th_catching_up *own = &run->catching_up;
    if (run->phase == TH_STEPPING || run->phase == TH_STEP_ENDED) {
        th_fail(run, "th_catch_up comes after the first step; call it before the loop");
    }
    if (!th_restore(run) || takes_no_step(run) || own->steps == run->progress.step) {
        own->steps = 0; /* for a second loader */
        return false;
    }
    int64_t now = th_now(run);
    if (own->steps == 0) {
        own->line_ns = now;
    } else if (now - own->line_ns >= LINE_EVERY_NS) {
        own->line_ns = now;
        th_print(run, "the loader has caught up with %lld of %lld steps", (long long)own->steps,
                 (long long)run->progress.step);
    }
    th_beat(&run->activity, run->progress.step);
    own->steps++;
    return true;
}
