/* th_open: assembles the standard hooks and sinks from the options. */
#include <unistd.h>

#include "formats/cadence.h"
#include "hooks/standard.h"
#include "hooks/tracker.h"
#include "observe/standard_gauges.h"
#include "run/assembly.h"
#include "system/address.h"
#include "system/terminal.h"

static void add_outputs(th_run *run) {
    const th_options *options = th_get_options(run);
    bool live = !options->console_every && th_terminal_is_live(STDERR_FILENO);
    const char *usual_every = live ? "100ms" : "20s";
    const char *every = options->console_every ? options->console_every : usual_every;
    th_add_progress(run, TH_RECORD_PROGRESS, options->quiet ? "never" : every, live);
    th_add_progress(run, TH_RECORD_STATUS, "1s", true);
    th_outputs *outputs = th_get_outputs(run);
    if (th_rank(run) == 0 && !options->read_only) {
        th_add_any_sink(run, th_dllogger_sink(outputs));
        th_add_any_sink(run, th_tensorboard_sink(outputs, false));
        if (options->gpu_own_folder) {
            th_add_any_sink(run, th_tensorboard_sink(outputs, true));
        }
        if (!th_means_never(options->trace_every)) {
            th_add_any_sink(run, th_trace_sink(outputs));
        }
        th_add_any_sink(run, th_status_sink(outputs));
    }
    if (th_rank(run) == 0 && !options->quiet) {
        th_add_any_sink(run, th_console_sink(outputs, live, !options->read_only));
    }
}

static void add_gauges(th_run *run) {
    th_gauge gauge;
    th_error error;
    int gpus = 0;
    bool ok = th_gpu_gauge(th_get_options(run), th_get_incidents(run), &gauge, &gpus, &error);
    if (ok) {
        th_note_gpu_count(run, gpus);
        th_add_gauge(run, &gauge);
    }
    if (ok && th_host_gauge(th_get_options(run), &gauge, &error)) {
        th_add_gauge(run, &gauge);
    } else {
        th_fail(run, "%s", error.message);
    }
}

/* A tracker would be sent steps that the bucket has yet to get, and its cursor would be lost. */
static void add_tracker(th_run *run) {
    const th_options *options = th_get_options(run);
    const char *tracker = th_tracker_named(options->tracker ? options->tracker : "");
    if (tracker && tracker[0] && !options->read_only && th_is_address(options->dir)) {
        th_fail(run,
                "option tracker is \"%s\", which can't follow a run in a bucket; set it to off, or "
                "give a folder as dir",
                tracker);
    } else {
        th_add_tracker(run);
    }
}

static void assemble(th_run *run) {
    th_add_signals(run); /* first, so that it is released last */
    th_add_terminal_watch(run);
    th_add_request_files(run);
    th_add_torchrun_restarts(run);
    th_add_limits(run);
    th_add_stop_at(run);
    th_add_max_time(run);
    th_add_slurm_deadline(run);
    th_add_watchdog(run);
    th_add_nonfinite_guard(run);
    th_add_stalled_step_warning(run);
    th_add_perplexity(run);
    th_add_early_stop(run);
    th_add_epoch_means(run);
    th_add_speed(run);
    th_add_benchmark(run);
    th_add_breakdown(run);
    th_add_replay_check(run);
    add_tracker(run);
    add_gauges(run);
    add_outputs(run);
}

th_run *th_open(const th_options *options, th_error *error) {
    return th_create_run(options, assemble, error);
}
