/* trainhooks: everything around a training step. This header holds the loop and includes the rest.
 *
 * Rules for the whole interface:
 * - Call a run from one thread at a time, unless a call says otherwise.
 * - Text is UTF-8. Text and structs that you pass are copied, unless a call says otherwise.
 * - Calls inside the loop return no error code. A failure is remembered, th_next returns false, and
 *   th_close reports it.
 * - A "collective" call must be made by every rank. */
#ifndef TRAINHOOKS_H
#define TRAINHOOKS_H

/* What a trainer needs. */
#include "trainhooks/data.h"    /* th_batch: the order of the data */
#include "trainhooks/eval.h"    /* th_eval_begin: evaluation and samples */
#include "trainhooks/metrics.h" /* th_log */
#include "trainhooks/options.h" /* TH_OPTIONS */
#include "trainhooks/ranks.h"   /* th_rank */
#include "trainhooks/spans.h"   /* th_span_begin: where the time goes */
#include "trainhooks/state.h"   /* th_keep: what checkpoints hold */

/* Only for hooks, sinks and gauges of your own. */
#include "trainhooks/extend.h"

#include "trainhooks/cplusplus.h"

TH_BEGIN_DECLARATIONS

/* Checks the options, locks the run folder and installs the standard hooks. Returns NULL on
 * failure, with the message in `error`, or on standard error if `error` is NULL. Collective. */
TH_API th_run *th_open(const th_options *options, th_error *error);

/* The step boundary: ends the open step, then starts the next or returns false. The first call
 * restores, unless th_restore did. When it returns false after a finish or a stop, the closing
 * checkpoint is on disk. Collective: all ranks get the same answer. */
TH_API bool th_next(th_run *run);

/* th_next's two halves, for a framework that has a callback at either end of a step. th_end_step
 * writes the open step's values, agrees with the other ranks and saves; it returns false if the
 * loop is over. th_begin_step starts the next step, or returns false; it ends an open one first.
 * What is logged between the two belongs to the step that ended, and th_close there finishes the
 * run. Both are collective. */
TH_API bool th_end_step(th_run *run);
TH_API bool th_begin_step(th_run *run);

/* Between steps, or before the first: returns whether another step is to come, and does not begin
 * it. It restores if need be, and acts on requests, so long work between steps can call it now and
 * then to obey a stop. Collective. */
TH_API bool th_goes_on(th_run *run);

/* Before a resumed launch's first step: loads the kept state once more, and drops what was logged
 * since the restore. That undoes code which the checkpoint has behind it, and which the program
 * ran again on its way to the step. Returns false if the run has failed. Collective. */
TH_API bool th_restore_again(th_run *run);

/* The open step did no work, so it is not counted. All ranks must say so. */
TH_API void th_withdraw_step(th_run *run);

/* The open step, from 1. Outside a step, the number of steps done. */
TH_API int64_t th_step(const th_run *run);

/* Whether a step is open. */
TH_API bool th_in_step(const th_run *run);

/* How the run is ending, once th_next has returned false or th_restore has failed; NULL before.
 * Code after the loop can tell a finished model from a stopped one by it. Valid until th_close. */
TH_API const th_ending *th_get_ending(const th_run *run);

/* Work that the loop does on a cadence: log_every, eval_every, samples_every, trace_every. */
typedef enum th_task {
    TH_LOG,
    TH_EVAL,
    TH_SAMPLES,
    TH_TRACE
} th_task;

/* Whether `task` is due. Constant during a step, and the same on every rank.
 *
 * Outside a step only TH_EVAL can be due. After th_restore that is the evaluation at step 0, or one
 * that a stop cut short; if the loop doesn't take it there, it is due on the next step. After the
 * loop it is the last evaluation of a run that finished without one. */
TH_API bool th_due(const th_run *run, th_task task);

/* Drains the logs, frees the run and returns the exit code: a th_outcome. The reason for a failure
 * goes to `error`, or to standard error if `error` is NULL. Collective, except that closing with a
 * step still open fails the run on this rank alone; abort the job then. */
TH_API int th_close(th_run *run, th_error *error);

/* Requests. Each takes effect at the next boundary at which the ranks agree, so the open step still
 * completes. Any thread may make them, and the first reason of each kind is kept. A failure beats a
 * finish, and a finish beats a stop. All but th_fail are safe in a signal handler. */

/* The work is done: save, and exit with 0. */
TH_API void th_finish(th_run *run, const char *reason);
/* More work remains: save, and exit with 75. */
TH_API void th_stop(th_run *run, const char *reason);
/* The state may be half updated: save nothing, and exit with 1. */
TH_API void th_fail(th_run *run, const char *format, ...) TH_PRINTF(2, 3);
/* Save, and go on. */
TH_API void th_checkpoint(th_run *run);

/* Whether a stop has been requested, so that long work can give up early.
 *
 * Inside an evaluation, call it before each batch. There it also asks the other ranks, which may
 * call it more or fewer times. Once it has returned true the evaluation is abandoned: th_eval_end
 * logs nothing, and the evaluation is due again after the restart.
 *
 * Elsewhere, with several ranks, it is true only once they have agreed, so all get one answer. */
TH_API bool th_stop_pending(th_run *run);

/* The open step found no data. It is not counted, and the run finishes. Leave the loop with either
 * `break` or `continue`. All ranks must say so in the same step. */
TH_API void th_end_of_input(th_run *run);

/* For a loop whose model counts its own steps: gives that count, after this iteration's update.
 * Cadences, limits and logs follow it, so ask th_due after this call. An iteration that leaves it
 * unchanged writes no values, and its time counts towards the next step; 20 of those in a row get a
 * warning. It must never go backwards, and must be the same on all ranks. */
TH_API void th_set_step(th_run *run, int64_t step);

/* The version of the library that is running, such as "0.1.0". */
TH_API const char *th_version(void);

TH_END_DECLARATIONS
#endif
