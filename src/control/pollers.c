#include "control/pollers.h"

#include "system/clock.h"
#include "system/text.h"

/* How long th_close waits for a poll that has not returned. */
#define POLL_TIMEOUT_NS (2 * TH_SECOND)

static void keep_polling(void *argument) {
    th_poller *poller = argument;
    th_monitor *monitor = &poller->job.monitor;
    for (;;) {
        th_monitor_enter(monitor);
        if (!poller->ending) {
            th_monitor_wait(monitor, poller->poll.interval_ns);
        }
        bool ending = poller->ending;
        th_monitor_leave(monitor);
        if (ending) {
            return;
        }
        poller->poll.function(poller->poll.run, poller->poll.user);
    }
}

bool th_start_poller(th_pollers *pollers, th_poll poll, th_error *error) {
    if (pollers->count == TH_MAX_POLLERS || poll.interval_ns <= 0 || !poll.function) {
        return th_set_error(error,
                            "th_watch needs an interval and a function, and a run can have %d",
                            TH_MAX_POLLERS);
    }
    th_poller *poller = &pollers->items[pollers->count++];
    poller->poll = poll;
    th_job_init(&poller->job, POLL_TIMEOUT_NS);
    return th_job_start(&poller->job, keep_polling, poller, error);
}

bool th_end_pollers(th_pollers *pollers) {
    bool ended = true;
    for (size_t i = 0; i < pollers->count; i++) {
        th_poller *poller = &pollers->items[i];
        th_monitor_enter(&poller->job.monitor);
        poller->ending = true;
        th_monitor_leave_changed(&poller->job.monitor);
        th_pulse_beat(&poller->job.pulse);
        ended = th_job_destroy(&poller->job) && ended;
    }
    return ended;
}

bool th_is_still_polled(const th_pollers *pollers, const void *user) {
    for (size_t i = 0; i < pollers->count; i++) {
        if (pollers->items[i].job.running && pollers->items[i].poll.user == user) {
            return true;
        }
    }
    return false;
}
