#include "control/hooks.h"

#include "system/text.h"

static bool add_timer(th_timers *timers, const char *hook_name, const th_hook *hook, uint64_t *bit,
                      th_error *error) {
    char name[64];
    th_cadence cadence;
    th_format(name, sizeof name, "hook \"%s\"", hook_name);
    if (!th_add_cadence(timers, name, hook->every, &cadence, bit, error)) {
        return false;
    }
    if (hook->at_ends && cadence.unit != TH_CADENCE_NEVER) {
        timers->at_first |= *bit;
        timers->at_last |= *bit;
    }
    return true;
}

static void add_call(th_hooks *hooks, th_moment moment, th_call call) {
    th_call *end = hooks->calls[moment];
    while (end->function) {
        end++;
    }
    *end = call;
}

bool th_hooks_add(th_hooks *hooks, th_timers *timers, const th_hook *hook, th_error *error) {
    const char *name = hook->name ? hook->name : "unnamed";
    uint64_t bit = 0;
    if (hooks->count == TH_MAX_HOOKS) {
        return th_set_error(error, "hook \"%.100s\" is one more than the limit of %d", name,
                            TH_MAX_HOOKS);
    }
    if (hook->every && !add_timer(timers, name, hook, &bit, error)) {
        return false;
    }
    hooks->items[hooks->count++] = *hook; /* its texts are the caller's, and are not read again */
    add_call(hooks, TH_AT_BEGIN, (th_call){hook->begin, hook->user, 0});
    add_call(hooks, TH_AT_READY, (th_call){hook->ready, hook->user, 0});
    add_call(hooks, TH_BEFORE_STEP, (th_call){hook->before_step, hook->user, bit});
    add_call(hooks, hook->reporting ? TH_AT_REPORT : TH_AFTER_STEP,
             (th_call){hook->after_step, hook->user, bit});
    if (hook->between_steps) {
        add_call(hooks, TH_BETWEEN_STEPS, (th_call){hook->after_step, hook->user, 0});
    }
    return true;
}

void th_call_hooks(const th_hooks *hooks, th_moment moment, uint64_t due, const th_requests *brake,
                   th_run *run) {
    for (const th_call *call = hooks->calls[moment]; call->function; call++) {
        if (!(call->timer_bit & ~due) && !(brake && th_requested(brake, TH_WANTS_FAILURE))) {
            call->function(run, call->user);
        }
    }
}
