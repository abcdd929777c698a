/* A buffered log file that outlasts a failing disk. What can't be written waits in the buffer and
 * is tried again. Only when that is full are new records dropped, whole, and counted. */
#ifndef TH_LOGS_LOG_FILE_H
#define TH_LOGS_LOG_FILE_H

#include "logs/log_reader.h"
#include "logs/outputs.h"

#define TH_LOG_BUFFER_BYTES ((size_t)256 << 10)

typedef struct th_log_file {
    th_outputs *outputs;
    char name[sizeof(((th_log_mark *)0)->name)]; /* relative to the run folder */
    int file;
    uint64_t whole_bytes; /* the file's length, up to the start of `pending` */
    th_buffer pending;
    size_t pending_whole;   /* its length at the end of the last record */
    size_t pending_written; /* how much of it is in the file already */
    int64_t pending_records;
    int64_t retry_ns; /* 0 unless the disk is failing */

    th_pulse *pulse; /* of its sink's thread */

    /* The latest mark. The saver reads it once it sees its number in `offered`. */
    th_log_mark mark;
    int64_t marked_records;
    _Atomic int64_t offered; /* or 0, once later records may stand where it points */
    _Atomic int64_t sealed;  /* the number of the latest one that is on the disk */
    atomic_bool sync_failed;

    /* The rest is for log_end.c. */
    th_item_reader read_item;
    bool is_stream; /* the user has put a pipe or a device there, which can't be read back */
    bool in_doubt;
    int64_t looked_ns;     /* whether the file was deleted */
    uint64_t sound_bytes;  /* no late error can touch what lies before this */
    int64_t later_records; /* how many were written after that */
    int64_t mark_number;   /* of the mark to which `sound_bytes` moves once it is sealed, or 0 */
} th_log_file;

/* The file is opened at the first flush, to append. One that was started before is closed. */
void th_log_file_start(th_log_file *log, th_outputs *outputs, const char *name,
                       th_item_reader read_item);

void th_log_file_flush(th_log_file *log);

/* Call this before each record, and add the record to `pending` only if it says so. */
bool th_log_file_accepts(th_log_file *log);

/* Call this after each record. Returns false if memory was short, and the record was dropped. */
bool th_log_file_added(th_log_file *log);

/* Flushes, and offers the file's length as a mark if all that it was given is in the file. */
void th_log_file_mark(th_log_file *log, int64_t number);

/* Does nothing for a log that was never started. */
void th_log_file_close(th_log_file *log);

#endif
