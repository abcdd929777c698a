#include "core/watches.h"

#include "core/run.h"

/* How long th_close waits for a poll that has not returned. */
#define POLL_TIMEOUT_NS (2 * TH_SECOND)

static void keep_polling(void *argument) {
    th_watcher *watcher = argument;
    th_monitor *monitor = &watcher->job.monitor;
    for (;;) {
        th_monitor_enter(monitor);
        if (!watcher->ending) {
            th_monitor_wait(monitor, watcher->interval_ns);
        }
        bool ending = watcher->ending;
        th_monitor_leave(monitor);
        if (ending) {
            return;
        }
        watcher->poll(watcher->run, watcher->user);
    }
}

void th_watch(th_run *run, int64_t interval_ns, void (*poll)(th_run *run, void *user), void *user) {
    th_watches *watches = &run->watches;
    if (watches->count == TH_MAX_WATCHES || interval_ns <= 0 || !poll) {
        th_fail(run, "th_watch needs an interval and a function, and a run can have %d",
                TH_MAX_WATCHES);
        return;
    }
    th_watcher *watcher = &watches->items[watches->count++];
    watcher->run = run;
    watcher->interval_ns = interval_ns;
    watcher->poll = poll;
    watcher->user = user;
    th_job_init(&watcher->job, POLL_TIMEOUT_NS);
    th_error error;
    if (!th_job_start(&watcher->job, keep_polling, watcher, &error)) {
        th_fail(run, "%s", error.message);
    }
}

bool th_watches_end(th_watches *watches) {
    bool ended = true;
    for (size_t i = 0; i < watches->count; i++) {
        th_watcher *watcher = &watches->items[i];
        th_monitor_enter(&watcher->job.monitor);
        watcher->ending = true;
        th_monitor_leave_changed(&watcher->job.monitor);
        th_pulse_beat(&watcher->job.pulse);
        ended = th_job_destroy(&watcher->job) && ended;
    }
    return ended;
}

bool th_is_still_polled(const th_watches *watches, const void *user) {
    for (size_t i = 0; i < watches->count; i++) {
        if (watches->items[i].job.running && watches->items[i].user == user) {
            return true;
        }
    }
    return false;
}

uint64_t th_describe_activity(const th_run *run, char *text, size_t capacity) {
    static const char *const phrases[] = {
        [TH_STARTING] = "starting",
        [TH_RESTORING] = "restoring the state",
        [TH_IN_STEP] = "in the program's own step",
        [TH_EVALUATING] = "evaluating",
        [TH_MAKING_SAMPLES] = "making samples",
        [TH_RUNNING_HOOKS] = "running hooks",
        [TH_WAITING_FOR_RANKS] = "waiting for the other ranks",
        [TH_REPORTING] = "reporting the step's values",
        [TH_SAVING] = "saving a checkpoint",
        [TH_OUTSIDE_LOOP] = "outside the loop",
        [TH_CLOSING] = "closing",
    };
    const th_activity *activity = &run->activity;
    th_doing doing = activity->doing;
    th_format(text, capacity, "step %lld, %s", (long long)activity->step, phrases[doing]);
    return doing == TH_STARTING || doing == TH_OUTSIDE_LOOP ? 0 : activity->beats;
}
