#include "system/threads.h"

#include <signal.h>
#include <string.h>

#include "system/clock.h"
#include "system/text.h"

enum {
    MAX_HELPERS = 15
};

bool th_start_thread(pthread_t *thread, void *(*work)(void *), void *argument, th_error *error) {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int problem = pthread_create(thread, NULL, work, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return problem == 0 ||
           th_set_error(error, "can't start a thread: %s; check `ulimit -u`", strerror(problem));
}

typedef struct shared_work {
    void (*work)(void *argument, size_t index);
    void *argument;
    size_t count;
    atomic_size_t next;
} shared_work;

static void *take_work(void *argument) {
    shared_work *shared = argument;
    for (size_t index = shared->next++; index < shared->count; index = shared->next++) {
        shared->work(shared->argument, index);
    }
    return NULL;
}

void th_share_work(void (*work)(void *argument, size_t index), void *argument, size_t count) {
    shared_work shared = {.work = work, .argument = argument, .count = count};
    pthread_t helpers[MAX_HELPERS];
    size_t started = 0;
    th_error ignored; /* fewer helpers only make it slower */
    while (started + 1 < count && started < MAX_HELPERS &&
           th_start_thread(&helpers[started], take_work, &shared, &ignored)) {
        started++;
    }
    take_work(&shared);
    for (size_t i = 0; i < started; i++) {
        pthread_join(helpers[i], NULL);
    }
}

static void init_monitor(th_monitor *monitor) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&monitor->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&monitor->mutex, NULL);
}

static void destroy_monitor(th_monitor *monitor) {
    pthread_cond_destroy(&monitor->changed);
    pthread_mutex_destroy(&monitor->mutex);
}

void th_monitor_enter(th_monitor *monitor) {
    pthread_mutex_lock(&monitor->mutex);
}

void th_monitor_leave(th_monitor *monitor) {
    pthread_mutex_unlock(&monitor->mutex);
}

void th_monitor_leave_changed(th_monitor *monitor) {
    pthread_cond_broadcast(&monitor->changed);
    pthread_mutex_unlock(&monitor->mutex);
}

void th_monitor_wait(th_monitor *monitor, int64_t nanoseconds) {
    struct timespec until = th_timespec(th_monotonic_ns() + nanoseconds);
    pthread_cond_timedwait(&monitor->changed, &monitor->mutex, &until);
}

int64_t th_pulse_beat(th_pulse *pulse) {
    int64_t now = th_read_clock(CLOCK_MONOTONIC_COARSE);
    atomic_store_explicit(&pulse->last_ns, now, memory_order_relaxed);
    return now;
}

bool th_pulse_stopped(th_pulse *pulse, int64_t most_ns) {
    int64_t timeout_ns = pulse->timeout_ns < most_ns ? pulse->timeout_ns : most_ns;
    int64_t last = atomic_load_explicit(&pulse->last_ns, memory_order_relaxed);
    if (th_read_clock(CLOCK_MONOTONIC_COARSE) - last <= timeout_ns) {
        return false;
    }
    /* A job that the scheduler suspended also wakes to an old beat, so a new suspect gets a moment
     * to show that it lives. */
    if (atomic_load(&pulse->doubted_ns) != last) {
        th_sleep(timeout_ns / 16);
        atomic_store(&pulse->doubted_ns, last);
    }
    return atomic_load_explicit(&pulse->last_ns, memory_order_relaxed) == last;
}

void th_job_init(th_job *job, int64_t timeout_ns) {
    init_monitor(&job->monitor);
    job->pulse.timeout_ns = timeout_ns;
}

static void *run_job(void *argument) {
    th_job *job = argument;
    th_enter_c_locale();
    job->work(job->argument);
    th_monitor_enter(&job->monitor);
    job->running = false;
    th_monitor_leave_changed(&job->monitor);
    return NULL;
}

bool th_job_start(th_job *job, void (*work)(void *argument), void *argument, th_error *error) {
    th_job_finish(job);
    job->work = work;
    job->argument = argument;
    job->running = true;
    th_pulse_beat(&job->pulse);
    job->started = th_start_thread(&job->thread, run_job, job, error);
    if (!job->started) {
        job->running = false;
    }
    return job->started;
}

bool th_job_is_busy_after(th_job *job, int64_t nanoseconds) {
    int64_t until_ns = th_monotonic_ns() + nanoseconds;
    th_monitor_enter(&job->monitor);
    while (job->running && th_monotonic_ns() < until_ns) {
        th_monitor_wait(&job->monitor, until_ns - th_monotonic_ns());
    }
    th_monitor_leave(&job->monitor);
    return job->running && !th_pulse_stopped(&job->pulse, INT64_MAX);
}

bool th_job_finish(th_job *job) {
    while (th_job_is_busy_after(job, 50 * TH_MILLISECOND)) {
    }
    if (job->running) {
        return false;
    }
    if (job->started) {
        pthread_join(job->thread, NULL);
        job->started = false;
    }
    return true;
}

bool th_job_destroy(th_job *job) {
    if (!th_job_finish(job)) {
        pthread_detach(job->thread);
        return false;
    }
    destroy_monitor(&job->monitor);
    return true;
}
