/* Cadences at work. Each has a bit, and the bits of a step are fixed when it starts. A step cadence
 * needs no agreement; a time cadence fires by rank 0's clock, at an agreement. */
#ifndef TH_CONTROL_TIMERS_H
#define TH_CONTROL_TIMERS_H

#include <trainhooks.h>

#include "control/hook_memory.h"
#include "options/settings.h"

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

static inline bool th_is_at_limit(const th_progress *progress) {
    return progress->last_step >= 0 && progress->step >= progress->last_step;
}

typedef struct th_timer {
    char key[80];      /* for its state in checkpoints */
    int64_t steps;     /* the period, or 0 */
    int64_t epochs;    /* or 0 */
    int64_t period_ns; /* or 0 */
    int64_t next_step;
    int64_t fired_ns;
    int64_t waited_ns; /* since it fired, at the latest save */
} th_timer;

typedef struct th_timers {
    uint64_t due;     /* in the open step */
    uint64_t agreed;  /* time cadences that fire in the next step */
    uint64_t carried; /* were due in an iteration that was no step */
    uint64_t every_step;
    uint64_t at_first;
    uint64_t at_last;
    int64_t next_step; /* the earliest of the timers' */
    int64_t next_ns;
    int64_t epochs_done; /* before the open step */
    int64_t max_epochs;
    int count;
    th_timer items[TH_MAX_TIMERS];
} th_timers;

/* Adds the library's own. `timers` starts as zeros. */
void th_timers_init(th_timers *timers, const th_settings *settings, int ranks);

/* Reads a cadence, adds a timer for it, and gives its bit. `owner` is for messages and checkpoints.
 */
bool th_add_cadence(th_timers *timers, const char *owner, const char *text, th_cadence *cadence,
                    uint64_t *bit, th_error *error);

/* A time cadence will never fire. */
void th_timer_cancel(th_timers *timers, uint64_t bit);

/* Once all are added: has checkpoints hold the wait that each has behind it. */
bool th_timers_remember(th_timers *timers, th_hook_memory *memory, th_error *error);

/* Sets each timer going, with that wait. */
void th_timers_start(th_timers *timers, const th_progress *progress, int64_t now_ns);

/* Fixes `due` for the step that begins. */
void th_timers_begin_step(th_timers *timers, const th_progress *progress);

/* Adds to `due` for a step whose number, or whose epoch's end, has changed. */
void th_timers_move_step(th_timers *timers, const th_progress *progress);

/* Whether a time cadence fired at an agreement, for work that needs no step of its own. */
static inline bool th_take_agreed(th_timers *timers, int timer) {
    bool fired = timers->agreed & th_bit(timer);
    timers->agreed &= ~th_bit(timer);
    return fired;
}

/* Returns the bits of those that fire, and moves them on. */
uint64_t th_timers_fire_times(th_timers *timers, int64_t now_ns);

/* Begins a time cadence's interval anew, so that long work can't fall due again as it ends. */
void th_timer_restart(th_timers *timers, int timer, int64_t now_ns);

void th_timer_set_period(th_timers *timers, int timer, int64_t period_ns);

/* The owner of a cadence that counts epochs, or NULL. */
const char *th_timer_in_epochs(const th_timers *timers);

bool th_timer_fires_within(const th_timers *timers, const th_progress *progress, int timer,
                           int64_t steps);

/* Adds a line for each, for the ranks to compare. */
void th_timers_describe(const th_timers *timers, th_buffer *lines);

void th_timers_prepare_save(th_timers *timers, int64_t now_ns);

#endif
