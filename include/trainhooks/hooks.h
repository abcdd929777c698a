/* Hooks, and the calls that they need.
 *
 * Each phase visits the hooks in the order they were added: begin, ready, then before_step and
 * after_step around each step, then end. A request for a finish or a stop skips nobody. After
 * th_fail only reporting hooks and `end` are still called; with several ranks, all are called
 * until the ranks have agreed on the failure. */
#ifndef TRAINHOOKS_HOOKS_H
#define TRAINHOOKS_HOOKS_H

#include "base.h"
#include "sinks.h"

TH_BEGIN_DECLARATIONS

typedef struct th_hook {
    size_t size TH_ZERO;
    const char *name TH_ZERO;
    void *user TH_ZERO;

    /* Optional. A cadence: before_step and after_step are called only on its steps. */
    const char *every TH_ZERO;

    /* Before the restore; th_keep and th_provide can still be called. */
    void (*begin)(th_run *run, void *user) TH_ZERO;
    /* The state is restored or broadcast. */
    void (*ready)(th_run *run, void *user) TH_ZERO;
    void (*before_step)(th_run *run, void *user) TH_ZERO;
    void (*after_step)(th_run *run, void *user) TH_ZERO;
    /* Always called, by th_close, even if `begin` was not. */
    void (*end)(th_run *run, void *user, th_outcome outcome) TH_ZERO;
    /* Frees `user`: the last thing that th_close does. Also called if th_add_hook fails. */
    void (*release)(void *user) TH_ZERO;

    /* The cadence also fires on a launch's first step and on the run's last. */
    bool at_ends TH_ZERO;
    /* A reporting hook's after_step comes after all others and after the ranks' agreement, when the
     * step's values and counts are final. With many ranks, its requests wait for the next one. */
    bool reporting TH_ZERO;
    /* after_step is also called after an evaluation that was due outside a step. */
    bool between_steps TH_ZERO;
} th_hook;

#define TH_HOOK(...) TH_STRUCT(th_hook, __VA_ARGS__)
#define TH_MAX_HOOKS 64 /* the standard ones, at most 24, included */

/* Adds a hook, before the first th_next or th_restore. Every rank must add the same hooks with a
 * cadence, in the same order. */
TH_API void th_add_hook(th_run *run, const th_hook *hook);

/* Zeroed memory for a hook's state, which th_close frees after every `release`.
 * Returns NULL, and fails the run, if there is none. */
TH_API void *th_allocate(th_run *run, size_t bytes);

/* Where the run stands. Totals count from the start of this launch. */
typedef struct th_progress {
    size_t size;
    int64_t step;
    int64_t epoch;           /* from 0; always 0 in a run without epochs */
    int64_t steps_per_epoch; /* or TH_UNSET */
    int64_t start_step;      /* the restored step */
    int64_t last_step;       /* or TH_UNSET */
    int64_t steps_done;
    int64_t repeats;    /* iterations in a row in which th_set_step did not advance */
    int64_t elapsed_ns; /* from th_open to the latest boundary */

    int64_t step_ns;      /* the step that has just ended, without pauses */
    int64_t step_samples; /* this rank's in that step, or TH_UNSET */
    int64_t busy_ns;      /* the total of step_ns */

    /* All ranks' work, and the part of busy_ns that it took. They move at agreements only. */
    double samples;
    double tokens;
    int64_t counted_ns;

    int64_t eval_ns; /* pauses, in total */
    int64_t samples_ns;
    int64_t checkpoint_ns;

    int64_t save_ns; /* how long a save is expected to take */

    bool has_epochs;
    int64_t epoch_end;   /* the last step of `epoch`, or TH_UNSET while that is unknown */
    int64_t epochs_done; /* once `step` is */
} th_progress;

/* A live view, valid until th_close: keep the pointer. */
TH_API const th_progress *th_get_progress(const th_run *run);

/* In before_step: makes th_wanted true for `name` in this step. */
TH_API void th_want(th_run *run, const char *name);

/* Reads a value of the open step, logged or evaluated. Returns false if there is none. */
TH_API bool th_get(th_run *run, const char *name, double *value);

/* Writes values in the open step's record, whatever log_every says. */
TH_API void th_report(th_run *run, const th_value *values, size_t count);

/* In `ready`: the run finishes after `step`, unless it, or another rank, has an earlier limit. */
TH_API void th_limit(th_run *run, int64_t step, const char *reason);

/* The launch must have ended this long after th_open. From the time that leaves just enough for a
 * save, a stop is pending. The earliest deadline holds. */
TH_API void th_deadline(th_run *run, int64_t elapsed_ns, const char *reason);

/* Keeps a hook's small state in checkpoints: at each save, rank 0's `bytes` at `data` are stored
 * under `key`. The memory is not copied now. Call it again if it moves or grows. All keys together
 * hold at most 16 MiB; use th_keep for more. */
TH_API void th_remember(th_run *run, const char *key, const void *data, size_t bytes);

/* In `ready`: returns the size of what the restored checkpoint holds under `key`, or 0. Copies it
 * to `data` if that size is `bytes`. */
TH_API size_t th_recall(th_run *run, const char *key, void *data, size_t bytes);

/* Calls `poll` at this interval on a thread of its own, until `release` is about to be called. It
 * may use the requests and th_warn. A run has at most 16, of which the library takes 4. */
TH_API void th_watch(th_run *run, int64_t interval_ns, void (*poll)(th_run *run, void *user),
                     void *user);

TH_END_DECLARATIONS
#endif
