/* Marks: how long the logs were when they held everything through a checkpoint's step. A resume
 * cuts them back to there. */
#ifndef TH_LOGS_MARKS_H
#define TH_LOGS_MARKS_H

#include "logs/log_file.h"
#include "logs/writer.h"

typedef struct th_mark_request {
    int64_t number;
    uint64_t position; /* in the queue */
} th_mark_request;

/* On the loop's thread: asks for marks after all that was posted so far. */
th_mark_request th_request_marks(th_writer *writer);

/* On the saver's thread, which beats `pulse` meanwhile: waits for them, and syncs the logs. A log
 * that is failing or stuck gets no mark. */
void th_collect_marks(th_writer *writer, th_mark_request request, th_pulse *pulse,
                      th_log_marks *marks);

/* Syncs one log, and fills in its mark of that number. Returns false if it has none to trust. */
bool th_seal_mark(th_log_file *log, int64_t number, th_log_mark *mark);

/* Whether the log still holds, before the mark, what it held when it was sealed. */
bool th_log_mark_holds(const char *folder, const th_log_mark *mark);

#endif
