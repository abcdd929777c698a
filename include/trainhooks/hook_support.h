/* What the standard hooks need beyond hooks.h. <trainhooks.h> does not include this. */
#ifndef TRAINHOOKS_HOOK_SUPPORT_H
#define TRAINHOOKS_HOOK_SUPPORT_H

#include "hooks.h"

TH_BEGIN_DECLARATIONS

/* As th_finish, th_stop or th_fail, with another cause than TH_BY_PROGRAM. Safe in a signal
 * handler.
 */
TH_API void th_end(th_run *run, th_outcome outcome, th_cause cause, const char *reason);

/* All that th_log was given in the open step; valid until the next th_log or boundary. */
TH_API size_t th_get_all(const th_run *run, const th_value **values);

/* The latest values, of whatever step, of the loss and then of the metrics that `list` matches.
 * Returns how many it wrote. */
TH_API size_t th_get_latest(const th_run *run, const char *list, th_value *values, size_t capacity);

/* These write values as an epoch's means, and (from `end`) in the launch's summary. */
TH_API void th_report_epoch(th_run *run, int64_t epoch, const th_value *values, size_t count);
TH_API void th_report_summary(th_run *run, const th_value *values, size_t count);

/* Sends a TH_RECORD_PROGRESS or a TH_RECORD_STATUS. */
TH_API void th_report_pace(th_run *run, th_record_kind kind, const th_pace *pace,
                           const th_value *values, size_t count);

/* Wherever `source` is reported or evaluated, so is `derived`, as a function of it. A metric can be
 * the source of four. */
TH_API void th_derive(th_run *run, const th_metric *source, const th_metric *derived,
                      double (*function)(double));

/* Says what the loop is doing, such as "step 12, evaluating". Returns a count that grows with each
 * boundary and each batch evaluated, and is 0 while the program works outside the loop. Any thread
 * may call it. */
TH_API uint64_t th_describe_activity(const th_run *run, char *text, size_t capacity);

/* As th_warn, and also leaves the line in the run folder, in incidents/rank-N.log. */
TH_API void th_incident(const th_run *run, const char *format, ...) TH_PRINTF(2, 3);

/* The command line by which a relaunch is judged, in place of the process's, for an interpreter
 * that knows better. Each word is followed by a zero. */
TH_API void th_set_command(th_run *run, const char *words, size_t bytes);

/* For a language that sees a `break`. It ends the open step and saves, so that the code after the
 * loop can neither change that checkpoint nor lose it. Another loop may follow, unless some rank
 * stays in this one, which finishes the run. `loop` is a number for the loop, or 0. Returns as
 * th_goes_on does. Collective. */
TH_API bool th_break(th_run *run, int64_t loop);

/* After the restore, once: whether the checkpoint is that of a th_break from this loop, which must
 * then take no step. */
TH_API bool th_was_left(th_run *run, int64_t loop);

/* Whether a provider has `scales_loss`. */
TH_API bool th_scales_loss(const th_run *run);

/* Reads a duration as the options do. Returns false for text that is none, "never" included. */
TH_API bool th_parse_duration(const char *text, int64_t *nanoseconds);

/* Whether `name` is in a list such as "loss, grad*". Entries are parted by commas, `*` matches any
 * text, and an entry also matches the names below it ("grad" matches "grad/0"). A NULL list matches
 * nothing. */
TH_API bool th_matches(const char *list, const char *name);

typedef struct th_goal { /* never grows */
    const char *metric;
    bool maximize;
} th_goal;

/* The option best_metric, taken apart; valid until th_close. */
TH_API const th_goal *th_get_goal(const th_run *run);

typedef struct th_stop_signal { /* never grows */
    const char *name;           /* such as "SIGTERM" */
    int number;
    bool yields; /* to a program that has a handler for it, or ignores it */
} th_stop_signal;

/* The signals that stop a run, ending with the number 0. Safe in a signal handler. */
TH_API const th_stop_signal *th_stop_signals(void);

/* Points standard output and error at /dev/null if their terminal or their pipe's reader is gone,
 * so that a write to them can't fail the step before the save. The reader of a pipe, which the same
 * signal may be ending, gets `wait_ms` to go. Safe in a signal handler. */
TH_API void th_drop_dead_outputs(int wait_ms);

TH_END_DECLARATIONS
#endif
