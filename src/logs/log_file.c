#include "logs/log_file.h"

#include <errno.h>
#include <unistd.h>

#include "logs/log_end.h"
#include "system/clock.h"
#include "system/files.h"
#include "system/terminal.h"
#include "system/text.h"

#define RETRY_NS (20 * TH_MILLISECOND)

void th_warn_of_disk(th_outputs *outputs, const th_error *cause) {
    if (!atomic_exchange(&outputs->warned_of_disk, true)) {
        th_error warning;
        th_set_error(&warning, "%s. Training goes on, and the logs will too when the disk recovers",
                     cause->message);
        th_terminal_notice("warning", warning.message);
    }
}

void th_warn_of_file(th_outputs *outputs, const char *name) {
    int problem = errno;
    th_path path = th_join(outputs->folder, name);
    th_error cause;
    errno = problem;
    th_file_error(&cause, "write", path.text);
    th_warn_of_disk(outputs, &cause);
}

void th_log_file_start(th_log_file *log, th_outputs *outputs, const char *name,
                       th_item_reader read_item) {
    th_log_file_close(log);
    *log =
        (th_log_file){.outputs = outputs, .file = -1, .pulse = log->pulse, .read_item = read_item};
    th_format(log->name, sizeof log->name, "%s", name);
    /* Touched now, so that memory is the same after ten steps as after ten million. */
    char *space = th_buffer_reserve(&log->pending, TH_LOG_BUFFER_BYTES + 4096);
    if (space) {
        memset(space, 0, log->pending.capacity);
    }
}

static bool write_pending(th_log_file *log) {
    if (!th_log_find_end(log)) {
        return false;
    }
    while (log->pending_written < log->pending.length) {
        ssize_t count = write(log->file, log->pending.data + log->pending_written,
                              log->pending.length - log->pending_written);
        if (count < 0) {
            log->in_doubt = true;
            return false;
        }
        log->pending_written += (size_t)count;
        th_log_follow_position(log);
        th_pulse_beat(log->pulse);
    }
    return true;
}

static void flush_now(th_log_file *log) {
    if (th_lease_held_lately(log->outputs->lease) && !write_pending(log)) {
        th_warn_of_file(log->outputs, log->name);
        log->retry_ns = th_monotonic_ns() + RETRY_NS;
        return;
    }
    log->whole_bytes += log->pending.length;
    log->later_records += log->pending_records;
    log->pending.length = 0;
    log->pending_whole = 0;
    log->pending_written = 0;
    log->pending_records = 0;
    log->retry_ns = 0;
    if (log->pending.capacity > 4 * TH_LOG_BUFFER_BYTES) {
        th_buffer_free(&log->pending); /* a large image stretched it */
    }
}

void th_log_file_flush(th_log_file *log) {
    if (log->pending.length > 0 && (log->retry_ns == 0 || th_monotonic_ns() >= log->retry_ns)) {
        flush_now(log);
    }
}

bool th_log_file_accepts(th_log_file *log) {
    if (log->pending.length < TH_LOG_BUFFER_BYTES) {
        return log->outputs;
    }
    th_log_file_flush(log);
    if (log->pending.length > 0) {
        log->outputs->tallies.dropped++;
    }
    return log->pending.length == 0;
}

bool th_log_file_added(th_log_file *log) {
    if (log->pending.failed) {
        log->pending.failed = false;
        log->pending.length = log->pending_whole;
        log->outputs->tallies.dropped++;
        return false;
    }
    log->pending_whole = log->pending.length;
    log->pending_records++;
    return true;
}

void th_log_file_mark(th_log_file *log, int64_t number) {
    flush_now(log);
    if (log->retry_ns == 0) {
        memcpy(log->mark.name, log->name, sizeof log->mark.name);
        log->mark.bytes = log->whole_bytes;
        log->marked_records = log->later_records;
        log->mark_number = number;
        log->offered = number;
    }
}

void th_log_file_close(th_log_file *log) {
    if (!log->outputs) {
        return;
    }
    flush_now(log);
    log->outputs->tallies.dropped += log->pending_records;
    /* No reader should meet half a record. */
    bool ok = log->file < 0 || log->pending.length == 0 || th_log_take_back_pending(log);
    if (log->file >= 0) {
        if (!th_close_file(log->file, ok && (fsync(log->file) == 0 || errno == EINVAL))) {
            th_warn_of_file(log->outputs, log->name);
        }
    }
    th_buffer_free(&log->pending);
}
