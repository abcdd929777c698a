/* The real clocks, in nanoseconds. */
#ifndef TH_SYSTEM_CLOCK_H
#define TH_SYSTEM_CLOCK_H

#include <stdint.h>
#include <time.h>

#define TH_MILLISECOND INT64_C(1000000)
#define TH_SECOND INT64_C(1000000000)

static inline int64_t th_read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * TH_SECOND + now.tv_nsec;
}

static inline int64_t th_monotonic_ns(void) {
    return th_read_clock(CLOCK_MONOTONIC);
}

/* Since 1970. */
static inline int64_t th_wall_ns(void) {
    return th_read_clock(CLOCK_REALTIME);
}

/* A run's own clock. */
typedef struct th_run_clock {
    int64_t (*read)(void); /* NULL for the monotonic clock */
    int64_t origin_ns;
} th_run_clock;

static inline int64_t th_elapsed_ns(const th_run_clock *clock) {
    return (clock->read ? clock->read() : th_monotonic_ns()) - clock->origin_ns;
}

static inline double th_seconds(int64_t nanoseconds) {
    return (double)nanoseconds / 1e9;
}

static inline struct timespec th_timespec(int64_t nanoseconds) {
    return (struct timespec){nanoseconds / TH_SECOND, nanoseconds % TH_SECOND};
}

/* A signal may cut it short. */
static inline void th_sleep(int64_t nanoseconds) {
    struct timespec duration = th_timespec(nanoseconds);
    nanosleep(&duration, NULL);
}

#endif
