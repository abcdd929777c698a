/* Library threads, and waiting for threads that may be stuck in a system call. */
#ifndef TH_SYSTEM_THREADS_H
#define TH_SYSTEM_THREADS_H

#include <pthread.h>
#include <stdatomic.h>

#include <trainhooks/base.h>

/* Starts a thread with every signal blocked, so that the program's own threads get them. */
bool th_start_thread(pthread_t *thread, void *(*work)(void *), void *argument, th_error *error);

/* Runs work(argument, 0) to work(argument, count - 1), side by side where threads can be had, and
 * returns when all are done. */
void th_share_work(void (*work)(void *argument, size_t index), void *argument, size_t count);

/* A mutex, and a condition on the monotonic clock that stands for "something has changed". */
typedef struct th_monitor {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} th_monitor;

void th_monitor_enter(th_monitor *monitor);
void th_monitor_leave(th_monitor *monitor);
/* Leaves, and wakes all who wait. */
void th_monitor_leave_changed(th_monitor *monitor);
/* Inside the monitor: waits for a change, or for this long. */
void th_monitor_wait(th_monitor *monitor, int64_t nanoseconds);

/* Tells a slow thread from a stuck one. The thread beats whenever it gets something done. */
typedef struct th_pulse {
    _Atomic int64_t last_ns;
    _Atomic int64_t doubted_ns;
    int64_t timeout_ns;
} th_pulse;

/* Returns the time, to a few milliseconds. */
int64_t th_pulse_beat(th_pulse *pulse);
/* Whether the last beat is older than the time-out, or than `most_ns` if that is less. May sleep,
 * once for each such beat. */
bool th_pulse_stopped(th_pulse *pulse, int64_t most_ns);

/* Work on a thread of its own, which may get stuck. One job can be run again and again. */
typedef struct th_job {
    th_monitor monitor; /* the work may use it too */
    th_pulse pulse;
    void (*work)(void *argument);
    void *argument;
    pthread_t thread;
    bool started;
    atomic_bool running;
} th_job;

void th_job_init(th_job *job, int64_t timeout_ns);

/* The job must not be running. */
bool th_job_start(th_job *job, void (*work)(void *argument), void *argument, th_error *error);

/* Waits at most this long for the work to return. One that is stuck is not busy. */
bool th_job_is_busy_after(th_job *job, int64_t nanoseconds);

/* Waits for the work to return. Gives up, with false, when the pulse has stopped. */
bool th_job_finish(th_job *job);

/* As th_job_finish, then frees the job. After false, all that the work uses must be left alone. */
bool th_job_destroy(th_job *job);

#endif
