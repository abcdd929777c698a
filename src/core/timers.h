/* Cadences at work. Each has a bit, and the bits of a step are fixed when it starts. A step cadence
 * needs no agreement; a time cadence fires by rank 0's clock, at an agreement. */
#ifndef TH_CORE_TIMERS_H
#define TH_CORE_TIMERS_H

#include <trainhooks.h>

#include "formats/cadence.h"
#include "system/buffer.h"

/* The bits must fit in a double, which carries them between ranks. */
#define TH_MAX_TIMERS 52

/* The first timers are those of th_task, then these. */
enum {
    TH_TIMER_SAVE = TH_TRACE + 1,
    TH_TIMER_STRAGGLERS
};

static inline uint64_t th_bit(int timer) {
    return UINT64_C(1) << timer;
}

typedef struct th_timer {
    char key[80];      /* for its state in checkpoints */
    int64_t steps;     /* the period, or 0 */
    int64_t period_ns; /* or 0 */
    int64_t next_step;
    int64_t fired_ns;
    int64_t waited_ns; /* since it fired, at the latest save */
} th_timer;

typedef struct th_timers {
    uint64_t due;    /* in the open step */
    uint64_t agreed; /* time cadences that fire in the next step */
    uint64_t every_step;
    uint64_t at_first;
    uint64_t at_last;
    int64_t next_step; /* the earliest of the timers' */
    int64_t next_ns;
    int count;
    th_timer items[TH_MAX_TIMERS];
} th_timers;

/* Adds the core's own. */
void th_timers_init(th_run *run);

/* Reads a cadence, adds a timer for it, and gives its bit. `owner` is for messages and checkpoints.
 */
bool th_add_cadence(th_run *run, const char *owner, const char *text, th_cadence *cadence,
                    uint64_t *bit, th_error *error);

/* A time cadence will never fire. */
void th_timer_cancel(th_timers *timers, uint64_t bit);

/* After the restore: sets each timer going, with the wait that it had behind it. */
void th_timers_start(th_run *run);

/* These two return bits, and move those timers on. */
uint64_t th_timers_fire_steps(th_timers *timers, int64_t step);
uint64_t th_timers_fire_times(th_timers *timers, int64_t now_ns);

/* Begins a time cadence's interval anew, so that long work can't fall due again as it ends. */
void th_timer_restart(th_run *run, int timer, int64_t now_ns);

bool th_timer_fires_within(const th_run *run, int timer, int64_t steps);

/* Adds a line for each, for the ranks to compare. */
void th_timers_describe(const th_timers *timers, th_buffer *lines);

void th_timers_prepare_save(th_timers *timers, int64_t now_ns);

#endif
