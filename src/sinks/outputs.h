/* The standard sinks, and what they share. */
#ifndef TH_SINKS_OUTPUTS_H
#define TH_SINKS_OUTPUTS_H

#include <stdatomic.h>

#include <trainhooks/sinks.h>

#include "formats/manifest.h"
#include "formats/status.h"
#include "system/clock.h"
#include "system/threads.h"

#define TH_TRACE_FOLDER "trace"
#define TH_GPU_FOLDER "gpu"
#define TH_INCIDENT_FOLDER "incidents"

/* status.json is refreshed this often, even in the middle of a long step. */
#define TH_HEARTBEAT_NS (10 * TH_SECOND)

/* Begins the incident of a rank that fails with no agreement. The number of ranks follows. */
#define TH_DEPARTURE "failed without the others, as one of "

typedef struct th_outputs {
    const char *folder;       /* absolute */
    const char *shown_folder; /* as the user wrote it */
    const char *best_metric;
    const char *set_apart;    /* NULL, or the prefix of the metrics that go to TH_GPU_FOLDER */
    th_status earlier_status; /* as this launch found it */
    _Atomic int64_t dropped;  /* records that a failing disk cost */
    _Atomic int64_t save_ns;  /* these four are as in th_status */
    _Atomic int64_t save_bytes;
    _Atomic int64_t replayed_steps;
    _Atomic int64_t first_difference;
    atomic_bool warned_of_disk;
    atomic_bool evicted;           /* another job has the folder, so nothing more may be written */
    _Atomic uint64_t failed_syncs; /* each makes every log check what it has written */
    _Atomic uint64_t cuts;         /* how often a log's end has moved, other than by a write */
    _Atomic uint64_t sealed_marks; /* the number of the latest set that is on the disk */
    th_sink heartbeat; /* the status sink, whose `flush` is due even before any record */
    th_pulse *pulse;
    struct th_log_file *logs[TH_MAX_LOGS];
    size_t log_count;
} th_outputs;

/* Warns that output is being lost, the first time only. */
void th_warn_of_disk(th_outputs *outputs, const th_error *cause);

/* Each of these returns false if memory is short. The log files appear at TH_RECORD_START. Add the
 * console and the status last, so that they report what the others dropped. */
bool th_dllogger_sink(th_outputs *outputs, th_sink *sink);
bool th_tensorboard_sink(th_outputs *outputs, th_sink *sink);
bool th_gpu_folder_sink(th_outputs *outputs, th_sink *sink);
bool th_trace_sink(th_outputs *outputs, th_sink *sink);
bool th_status_sink(th_outputs *outputs, th_sink *sink);

/* With `live`, progress redraws one line. Otherwise it adds dated lines. */
bool th_console_sink(th_outputs *outputs, bool live, th_sink *sink);

bool th_read_status(const char *folder, th_status *status);

/* Whether the TensorBoard sink would give a file this name. Other event files are the user's. */
bool th_is_own_event_file(const char *name);

#endif
