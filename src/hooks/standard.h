/* The standard hooks. Each adds itself if the options call for it. They use the public headers and
 * the C library only, so any of them is an example of what a program's own hook can do. */
#ifndef TH_HOOKS_STANDARD_H
#define TH_HOOKS_STANDARD_H

#include <trainhooks.h>
#include <trainhooks/hook_support.h>

#define TH_NS_A_SECOND INT64_C(1000000000)

void th_add_benchmark(th_run *run);
void th_add_early_stop(th_run *run);
void th_add_epoch_means(th_run *run);
void th_add_limits(th_run *run);
void th_add_max_time(th_run *run);
void th_add_nonfinite_guard(th_run *run);
void th_add_perplexity(th_run *run);
void th_add_request_files(th_run *run);
void th_add_signals(th_run *run);
void th_add_slurm_deadline(th_run *run);
void th_add_speed(th_run *run);
void th_add_stalled_step_warning(th_run *run);
void th_add_stop_at(th_run *run);
void th_add_terminal_watch(th_run *run);
void th_add_torchrun_restarts(th_run *run);
void th_add_tracker(th_run *run);
void th_add_watchdog(th_run *run);

/* Sends TH_RECORD_PROGRESS or TH_RECORD_STATUS on a cadence. With `smooth`, speeds are of the last
 * few seconds; otherwise of the steps since the last record. */
void th_add_progress(th_run *run, th_record_kind kind, const char *every, bool smooth);

#endif
