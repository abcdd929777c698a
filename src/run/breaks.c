/* A loop that the program leaves with a step open, in a language that tells us so. */
#include "run/run.h"

bool th_break(th_run *run, int64_t loop) {
    if (run->phase >= TH_ENDED) {
        return false;
    }
    run->loop.breaks = true;
    run->loop.left.step = run->progress.step;
    run->loop.left.loop = loop;
    th_checkpoint(run);
    /* With agree_every, the step's end may bring no agreement, and so no save. */
    bool goes_on = th_end_step(run) && th_goes_on(run);
    run->loop.breaks = false;
    return goes_on;
}

bool th_was_left(th_run *run, int64_t loop) {
    bool is_asked_on = run->launch.named || run->settings.options.more_steps > 0;
    if (loop == 0 || run->loop.left.loop != loop || run->loop.left.step != run->progress.step ||
        run->progress.steps_done > 0 || is_asked_on) {
        return false;
    }
    run->loop.left.loop = 0;
    if (run->group.rank == 0) {
        th_warn(run,
                "an earlier launch left this loop at step %lld, so it ends there again; to go on "
                "with it, set more_steps",
                (long long)run->progress.step);
    }
    return true;
}
