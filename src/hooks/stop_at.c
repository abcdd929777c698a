/* stop_at: a stop on a chosen step, as if a signal had come, for testing a resume. */
#include "standard.h"

static void after_step(th_run *run, void *user) {
    (void)user;
    int64_t step = th_get_options(run)->stop_at;
    if (th_step(run) >= step && th_get_progress(run)->start_step < step) {
        th_end(run, TH_STOPPED, TH_BY_STOP_AT, "reached stop_at");
    }
}

void th_add_stop_at(th_run *run) {
    if (th_get_options(run)->stop_at > 0) {
        th_add_hook(run, &TH_HOOK(.name = "stop at", .after_step = after_step));
    }
}
