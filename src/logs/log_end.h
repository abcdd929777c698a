/* Where a log's whole records really end, for log_file.c.
 *
 * A network file system reports a failed write late, and has by then lost data that it had
 * accepted. So after any error the log reads back what it wrote since the last checkpoint. If that
 * has a gap, it goes on from the last whole record before it. A user may also have deleted the
 * file, emptied it, or added to it. */
#ifndef TH_LOGS_LOG_END_H
#define TH_LOGS_LOG_END_H

#include "logs/log_file.h"

/* Before writing: opens the file if need be, and sees to it that the rest of `pending` can follow
 * what is there. Leaves errno set on failure. */
bool th_log_find_end(th_log_file *log);

/* After each write that succeeded. */
void th_log_follow_position(th_log_file *log);

/* Cuts off the part of `pending` that is in the open file. */
bool th_log_take_back_pending(th_log_file *log);

#endif
