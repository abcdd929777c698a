/* The run: its parts, and the order of what happens to them. Only this folder sees it. Each file's
 * calls are listed below those of the files that it uses. */
#ifndef TH_RUN_RUN_H
#define TH_RUN_RUN_H

#include <trainhooks.h>
#include <trainhooks/hook_support.h>

#include "checkpoint/choice.h"
#include "checkpoint/save.h"
#include "control/deadline.h"
#include "control/hooks.h"
#include "control/pollers.h"
#include "control/save_interval.h"
#include "data/epochs.h"
#include "metrics/evaluation.h"
#include "metrics/guards.h"
#include "observe/breakdown.h"
#include "observe/gauges.h"
#include "observe/replay.h"
#include "observe/spans.h"
#include "observe/stragglers.h"
#include "options/parameters.h"
#include "run/assembly.h"
#include "system/text.h"

typedef enum th_phase {
    TH_OPENED,
    TH_RESTORED, /* and before the first step */
    TH_STEPPING,
    TH_STEP_ENDED, /* between the boundary's halves */
    TH_ENDED,      /* the loop is over */
    TH_INERT       /* in a forked child */
} th_phase;

/* What the open iteration will count as. */
typedef enum th_iteration {
    TH_ADVANCES,
    TH_STANDS_STILL,
    TH_IS_WITHDRAWN,
    TH_FINDS_NO_INPUT
} th_iteration;

typedef struct th_loop {
    th_iteration iteration;
    int64_t done_step;     /* the last step that was completed */
    int64_t step_start_ns; /* since th_open, and moved on by each pause */
    int64_t samples;       /* the open step's work on this rank, or TH_UNSET */
    int64_t tokens;
    int64_t batch_samples; /* those that th_batch gave, or batch_size */
    int64_t fed_samples;   /* those that th_count_batch was given */
    th_votes unsent;       /* this rank's work since the last agreement */
    int64_t until_agreement;
    bool save_wanted; /* the ranks have agreed to save */
    bool logs_grew;   /* records were added outside a step */
    bool breaks;      /* this rank leaves the loop at this boundary */
    struct {          /* the latest th_break; checkpoints hold this */
        int64_t step;
        int64_t loop;
    } left;
    char limit_reason[128];
} th_loop;

/* When evaluations are due, and what they and samples have left for the boundary. */
typedef struct th_interludes {
    struct {                    /* checkpoints hold this */
        int64_t owed;           /* an evaluation is due at the next chance */
        int64_t evaluated_step; /* of the latest whole one, or TH_UNSET */
        int64_t longest_ns;
    } kept;
    bool evaluated;       /* one began since the step did */
    bool owed_from_start; /* this launch began with one, and has not completed it */
    bool due_outside_step;
    bool may_rank; /* the values outside a step are those of an evaluation that was due */
    int64_t eval_began_ns;
    bool sampling;
    int64_t sampling_began_ns;
    th_buffer samples; /* Markdown */
} th_interludes;

/* Where the launch's state came from, and what the launch may do to the folder. */
typedef struct th_launch {
    bool resumed;
    bool own;       /* from a checkpoint in this folder */
    bool named;     /* by start_from */
    bool writes;    /* it has earned that */
    th_path source; /* the checkpoint, if it resumed */
    th_superseded superseded;
} th_launch;

typedef struct th_catching_up {
    int64_t steps;
    int64_t line_ns; /* when it last said how far it is */
} th_catching_up;

struct th_run {
    th_phase phase;
    bool started;     /* the restore succeeded */
    bool decided;     /* the ranks have agreed on `ending` */
    bool only_looked; /* closed before the first step: that ends the launch, not the run */
    th_ending ending;
    th_progress progress;
    th_launch launch;
    th_loop loop;
    th_interludes interludes;
    th_catching_up catching_up;
    th_data_place data_place; /* as of the latest save or restore; checkpoints hold this */
    th_run_clock clock;
    th_buffer allocations;
    th_run *next_open; /* in the list that a forked child goes through */

    /* The parts, from the bottom layer up. */
    th_settings settings;
    th_parameters parameters;
    th_epochs epochs;
    th_lease lease;
    th_incidents incidents;
    th_requests requests;
    th_group group;
    th_topology topology;
    th_activity activity;
    th_timers timers;
    th_save_interval save_interval;
    th_deadline_state deadline;
    th_hooks hooks;
    th_hook_memory memory;
    th_pollers pollers;
    th_logs logs;
    th_metrics metrics;
    th_guards guards;
    th_evaluation eval;
    th_trace trace;
    th_spans spans;
    th_gauges gauges;
    th_stragglers stragglers;
    th_breakdown breakdown;
    th_replay replay;
    th_mirror *mirror; /* or NULL */
    th_state state;
    th_saver saver;
};

/* Nanoseconds since th_open, on the run's clock. */
static inline int64_t th_now(const th_run *run) {
    return th_elapsed_ns(&run->clock);
}

static inline void th_move_to_step(th_run *run, int64_t step) {
    th_locate_step(&run->epochs, step, &run->progress);
}

static inline void th_enter(th_run *run, th_doing doing) {
    if (run->trace.on) {
        th_trace_phase(&run->trace, run->activity.doing, th_now(run));
    }
    th_set_activity(&run->activity, doing);
}

/* Leaves the time since `since_ns` out of the step time, adds it to `total_ns`, and returns it. */
static inline int64_t th_count_pause(th_run *run, int64_t since_ns, int64_t *total_ns) {
    int64_t pause = th_now(run) - since_ns;
    run->loop.step_start_ns += pause;
    run->spans.paused_ns += pause;
    *total_ns += pause;
    return pause;
}

/* A failure skips the remaining hooks, but not the reporting ones. With other ranks it skips none,
 * since a hook may hold a collective of its own. */
static inline void th_run_hooks(th_run *run, th_moment moment) {
    bool brakes = run->group.ranks == 1 && moment != TH_AT_REPORT;
    th_call_hooks(&run->hooks, moment, run->timers.due, brakes ? &run->requests : NULL, run);
}

/* endings.c */

/* Fails the run with the error, unless `ok`. Returns `ok`. */
bool th_check(th_run *run, bool ok, const th_error *error);

/* Fails the run, and returns false, if it is too late for the call `name`. */
bool th_require_unstarted(th_run *run, const char *name);

/* This rank's own decision, where all ranks know of the failure, or none can be asked. */
void th_decide_failure(th_run *run, th_cause cause, const char *reason);

/* Decides on the requests. The first is collective. The second is for a rank that needs no
 * agreement since it is alone, so that its hooks' endings take effect at once. */
void th_decide_requests(th_run *run);
void th_decide_if_alone(th_run *run);

/* As th_limit, at any time. */
void th_set_limit(th_run *run, int64_t step, const char *reason);

/* The earliest of the ranks' limits becomes that of all. Collective. */
void th_agree_on_limit(th_run *run);

/* Requests a stop unless work that ends at `end_ns`, and then a save, fit before the deadline. */
void th_check_deadline(th_run *run, double end_ns);

/* data.c */

/* Brings `data_place` up to date, for a save. */
void th_note_data_place(th_run *run);

/* Takes the sampler and the epochs to a resume point whose memory is loaded. */
void th_resume_data(th_run *run, const th_manifest *manifest);

/* Sets the limit that max_epochs gives, if its step is known. */
void th_limit_epochs(th_run *run);

/* At the first boundary: fails the run if something counts epochs, and it has none. */
void th_require_epochs(th_run *run);

/* reports.c. With `agreed`, and for the loop's end, they are collective. */

void th_report_step(th_run *run, bool agreed);
void th_report_outside_step(th_run *run);
void th_report_loop_end(th_run *run);
void th_finish_trace(th_run *run);
void th_refresh_breakdown(th_run *run);

/* resume.c. Both are collective. */

/* Takes the step and the hooks' memory to the resume point of a checkpoint whose tensors are
 * loaded, or to step 0. Once the launch writes, the folder follows. It can run again between two
 * steps. */
bool th_apply_resume_point(th_run *run, th_manifest *manifest, th_error *error);

/* Takes the folder and the logs back to that point, and starts the logs. */
bool th_rewind_folder(th_run *run, th_error *error);

/* launch.c */

/* At the first boundary: refuses another experiment, and lets the launch write if it takes a step
 * or can harm nothing. Collective. */
void th_admit_launch(th_run *run);

/* Adds what later launches compare to a manifest's metadata. */
void th_describe_launch(const th_run *run, json_t *metadata);

/* saving.c */

/* For checkpoint_every=auto: sets the interval from what is known by now. */
void th_tune_saving(th_run *run);

/* Before an agreement: asks for a save if this step's score earns one, or a retry is due. */
void th_request_saves(th_run *run);

/* After an agreement: moves a save on, and starts one if that is due or wanted. Collective. */
void th_continue_saving(th_run *run, bool savers_idle, bool periodic);

/* After the loop's last agreement: makes the closing save, and waits for it. Collective. */
void th_conclude_saving(th_run *run, bool periodic);

/* evaluation.c */

/* At a boundary: deals with an evaluation or samples that the loop left open, and posts samples. */
void th_wind_up_interludes(th_run *run);

/* At the close: says what was asked for and never came. */
void th_conclude_evaluations(th_run *run);

/* boundary.c. Both are collective. */

/* The boundary's work for what happened outside a step. */
void th_settle_outside_step(th_run *run);

/* Ends a loop that the program has left outside a step. */
void th_leave_loop(th_run *run);

/* run.c */

/* Frees a run, unless a stuck thread may still use it. */
void th_destroy_run(th_run *run, bool sink_is_stuck);

#endif
