#include "control/timers.h"

#include "system/clock.h"
#include "system/text.h"

#define STRAGGLER_PERIOD_NS (10 * TH_SECOND)

/* Timers of one name are told apart by their order. */
static void name_timer(const th_timers *timers, th_timer *timer, const char *name) {
    size_t length = th_format(timer->key, sizeof timer->key, "timer/%.64s", name);
    for (char *letter = timer->key; *letter; letter++) { /* a name that was cut may not be UTF-8 */
        *letter = (char)((unsigned char)*letter < 0x80 ? *letter : '?');
    }
    int number = 1;
    for (const th_timer *other = timers->items; other < timer; other++) {
        if (strcmp(other->key, timer->key) == 0) {
            th_format(timer->key + length, sizeof timer->key - length, " #%d", ++number);
        }
    }
}

/* Returns the timer's number, or -1 if there are too many. */
static int add_timer(th_timers *timers, const char *name, th_cadence cadence) {
    if (timers->count == TH_MAX_TIMERS) {
        return -1;
    }
    th_timer *timer = &timers->items[timers->count];
    name_timer(timers, timer, name);
    if (cadence.unit == TH_CADENCE_TIME) {
        timer->period_ns = cadence.amount;
    } else if (cadence.unit == TH_CADENCE_EPOCHS) {
        timer->epochs = cadence.amount;
    } else if (cadence.unit == TH_CADENCE_STEPS) {
        timer->steps = cadence.amount;
    } else if (cadence.unit == TH_CADENCE_END) {
        timers->at_last |= th_bit(timers->count);
    }
    if (timer->steps == 1) {
        timer->steps = 0;
        timers->every_step |= th_bit(timers->count);
    }
    return timers->count++;
}

bool th_add_cadence(th_timers *timers, const char *owner, const char *text, th_cadence *cadence,
                    uint64_t *bit, th_error *error) {
    if (!th_read_cadence(text, cadence, error)) {
        return th_set_error(error, "the cadence of %s is \"%.100s\": %s", owner, text,
                            error->message);
    }
    int timer = add_timer(timers, owner, *cadence);
    *bit = timer < 0 ? 0 : th_bit(timer);
    return timer >= 0 || th_set_error(error, "%s has one cadence more than the limit of %d", owner,
                                      TH_MAX_TIMERS);
}

void th_timer_cancel(th_timers *timers, uint64_t bit) {
    timers->items[__builtin_ctzll(bit)].period_ns = 0;
}

static void add_task(th_timers *timers, const char *name, const char *every, bool at_last) {
    th_cadence cadence = th_cadence_of(every);
    int timer = add_timer(timers, name, cadence);
    if (at_last && cadence.unit != TH_CADENCE_NEVER && timer >= 0) {
        timers->at_last |= th_bit(timer);
    }
}

void th_timers_init(th_timers *timers, const th_settings *settings, int ranks) {
    const th_options *options = &settings->options;
    timers->max_epochs = options->max_epochs;
    bool periodic =
        settings->saves && th_cadence_of(options->checkpoint_every).unit != TH_CADENCE_END;
    add_task(timers, "log", options->log_every, true);
    add_task(timers, "eval", settings->benchmark ? NULL : options->eval_every, true);
    add_task(timers, "samples", settings->benchmark ? NULL : options->samples_every, false);
    add_task(timers, "trace", options->trace_every, false);
    add_task(timers, "checkpoint", periodic ? options->checkpoint_every : NULL, false);
    add_timer(timers, "stragglers",
              (th_cadence){ranks > 1 ? TH_CADENCE_TIME : TH_CADENCE_NEVER, STRAGGLER_PERIOD_NS});
}

static void find_next(th_timers *timers) {
    timers->next_step = INT64_MAX;
    timers->next_ns = INT64_MAX;
    for (const th_timer *timer = timers->items; timer < timers->items + timers->count; timer++) {
        if (timer->steps > 0 && timer->next_step < timers->next_step) {
            timers->next_step = timer->next_step;
        }
        if (timer->period_ns > 0 && timer->fired_ns + timer->period_ns < timers->next_ns) {
            timers->next_ns = timer->fired_ns + timer->period_ns;
        }
    }
}

static int64_t next_multiple(int64_t step, int64_t period) {
    return (step / period + 1) * period;
}

/* Otherwise an hourly evaluation would never come in launches of fifty minutes. */
bool th_timers_remember(th_timers *timers, th_hook_memory *memory, th_error *error) {
    bool ok = true;
    for (int i = 0; ok && i < timers->count; i++) {
        th_timer *timer = &timers->items[i];
        ok = timer->period_ns == 0 || i == TH_TIMER_SAVE || i == TH_TIMER_STRAGGLERS ||
             th_memory_add(memory, timer->key, &timer->waited_ns, sizeof timer->waited_ns, error);
    }
    return ok;
}

void th_timers_start(th_timers *timers, const th_progress *progress, int64_t now_ns) {
    timers->epochs_done = progress->epochs_done;
    for (th_timer *timer = timers->items; timer < timers->items + timers->count; timer++) {
        timer->next_step = timer->steps > 0 ? next_multiple(progress->step, timer->steps) : 0;
        timer->fired_ns = now_ns - timer->waited_ns;
    }
    find_next(timers);
}

static uint64_t fire_steps(th_timers *timers, int64_t step) {
    uint64_t fired = 0;
    for (int i = 0; i < timers->count; i++) {
        th_timer *timer = &timers->items[i];
        if (timer->steps > 0 && step >= timer->next_step) {
            fired |= th_bit(i);
            timer->next_step = next_multiple(step, timer->steps);
        }
    }
    find_next(timers);
    return fired;
}

static uint64_t fire_epochs(const th_timers *timers, int64_t reached) {
    uint64_t fired = timers->max_epochs >= 0 && reached >= timers->max_epochs ? timers->at_last : 0;
    for (int i = 0; i < timers->count; i++) {
        int64_t period = timers->items[i].epochs;
        if (period > 0 && reached >= next_multiple(timers->epochs_done, period)) {
            fired |= th_bit(i);
        }
    }
    return fired;
}

void th_timers_move_step(th_timers *timers, const th_progress *progress) {
    int64_t reached = progress->epoch + (progress->step == progress->epoch_end);
    timers->due |= reached > timers->epochs_done ? fire_epochs(timers, reached) : 0;
    timers->due |= progress->step >= timers->next_step ? fire_steps(timers, progress->step) : 0;
    timers->due |= th_is_at_limit(progress) ? timers->at_last : 0;
}

void th_timers_begin_step(th_timers *timers, const th_progress *progress) {
    timers->due = timers->carried | timers->every_step | timers->agreed;
    timers->due |= progress->steps_done == 0 ? timers->at_first : 0;
    timers->carried = 0;
    timers->agreed = 0;
    th_timers_move_step(timers, progress);
}

uint64_t th_timers_fire_times(th_timers *timers, int64_t now_ns) {
    uint64_t fired = 0;
    for (int i = 0; i < timers->count; i++) {
        th_timer *timer = &timers->items[i];
        if (timer->period_ns > 0 && now_ns >= timer->fired_ns + timer->period_ns) {
            fired |= th_bit(i);
            timer->fired_ns = now_ns;
        }
    }
    find_next(timers);
    return fired;
}

void th_timer_restart(th_timers *timers, int timer, int64_t now_ns) {
    timers->items[timer].fired_ns = now_ns;
    find_next(timers);
}

void th_timer_set_period(th_timers *timers, int timer, int64_t period_ns) {
    timers->items[timer].period_ns = period_ns;
    find_next(timers);
}

const char *th_timer_in_epochs(const th_timers *timers) {
    for (int i = 0; i < timers->count; i++) {
        if (timers->items[i].epochs > 0) {
            return strchr(timers->items[i].key, '/') + 1;
        }
    }
    return NULL;
}

bool th_timer_fires_within(const th_timers *timers, const th_progress *progress, int number,
                           int64_t steps) {
    const th_timer *timer = &timers->items[number];
    bool reaches_last = progress->last_step >= 0 && progress->step + steps >= progress->last_step;
    uint64_t certain = timers->every_step | timers->agreed | (reaches_last ? timers->at_last : 0);
    if (progress->epoch_end > progress->step && progress->epoch_end <= progress->step + steps) {
        certain |= fire_epochs(timers, progress->epoch + 1);
    }
    return (certain & th_bit(number)) ||
           (timer->steps > 0 && timer->next_step <= progress->step + steps) ||
           (timer->period_ns > 0 && timer->fired_ns + timer->period_ns <= progress->elapsed_ns);
}

void th_timers_describe(const th_timers *timers, th_buffer *lines) {
    const char *own_affairs = "hook \"console\", gauge *queries";
    for (int i = 0; i < timers->count; i++) {
        const th_timer *timer = &timers->items[i];
        const char *owner = strchr(timer->key, '/') + 1;
        th_buffer_print(lines, "a cadence for %s", owner);
        if (!th_matches(own_affairs, owner)) {
            th_buffer_print(lines, " of %lld steps, %lld epochs and %g s%s",
                            timers->every_step & th_bit(i) ? 1 : (long long)timer->steps,
                            (long long)timer->epochs, th_seconds(timer->period_ns),
                            timers->at_last & th_bit(i) ? ", and the last step" : "");
        }
        th_buffer_add_text(lines, "\n");
    }
}

void th_timers_prepare_save(th_timers *timers, int64_t now_ns) {
    for (int i = 0; i < timers->count; i++) {
        th_timer *timer = &timers->items[i];
        /* One that was to fire in the next step, which may never come, is still owed. */
        timer->waited_ns = timers->agreed & th_bit(i) ? timer->period_ns : now_ns - timer->fired_ns;
    }
}
