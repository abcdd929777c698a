/* The standard sinks, and what they share. */
#ifndef TH_LOGS_OUTPUTS_H
#define TH_LOGS_OUTPUTS_H

#include <trainhooks/sinks.h>

#include "control/requests.h"
#include "folder/lease.h"
#include "folder/status_file.h"
#include "formats/manifest.h"
#include "system/threads.h"

#define TH_TRACE_FOLDER "trace"
#define TH_GPU_FOLDER "gpu"

/* Only the sinks of log files get these kinds. */
#define TH_RECORD_SAMPLE ((th_record_kind)254) /* its data is for th_event_add_sample */
#define TH_RECORD_MARK ((th_record_kind)255)   /* its step is the mark's number */

/* The figures of status.json that no record carries. Any thread may use them. */
typedef struct th_tallies {
    _Atomic int64_t dropped; /* records that a failing disk or a stuck sink cost */
    _Atomic int64_t save_ns; /* these four are as in th_status */
    _Atomic int64_t save_bytes;
    _Atomic int64_t replayed_steps;
    _Atomic int64_t first_difference;
} th_tallies;

typedef struct th_outputs {
    const char *folder;       /* absolute */
    const char *shown_folder; /* as the user wrote it */
    const char *set_apart;    /* NULL, or the prefix of the metrics that go to TH_GPU_FOLDER */
    th_lease *lease;          /* nothing may be written once that is lost */
    th_requests *requests;
    th_status earlier_status; /* as this launch found it */
    th_tallies tallies;
    atomic_bool warned_of_disk;
} th_outputs;

/* In the order in which they are closed, so that the status counts what the logs dropped. */
typedef enum th_sink_role {
    TH_LOG_SINK,
    TH_STATUS_SINK,
    TH_CONSOLE_SINK,
    TH_PROGRAM_SINK
} th_sink_role;

typedef struct th_any_sink {
    th_sink sink;
    th_sink_role role;
    void *memory;            /* optional: freed with the run, when no thread can use it any more */
    struct th_log_file *log; /* optional: its file, in `memory`, whose length checkpoints mark */
} th_any_sink;

/* Warns that output is being lost, the first time only. */
void th_warn_of_disk(th_outputs *outputs, const th_error *cause);

/* The same, by errno, for a file in the run folder. */
void th_warn_of_file(th_outputs *outputs, const char *name);

/* Each of these gives a sink with no `user` if memory is short. The log files appear at
 * TH_RECORD_START. */
th_any_sink th_dllogger_sink(th_outputs *outputs);
th_any_sink th_tensorboard_sink(th_outputs *outputs, bool in_gpu_folder);
th_any_sink th_trace_sink(th_outputs *outputs);
th_any_sink th_status_sink(th_outputs *outputs);

/* With `live`, progress redraws one line. Otherwise it adds dated lines. */
th_any_sink th_console_sink(th_outputs *outputs, bool live, bool has_logs);

/* Whether the TensorBoard sink would give a file this name. Other event files are the user's. */
bool th_is_own_event_file(const char *name);

#endif
