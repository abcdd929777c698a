/* Standard error, shared between the live progress line and whole lines from any thread. */
#ifndef TH_SYSTEM_TERMINAL_H
#define TH_SYSTEM_TERMINAL_H

#include "system/buffer.h"

/* Whether `file` is a terminal on which a line can be redrawn, and whether it may have colour. */
bool th_terminal_is_live(int file);
bool th_terminal_has_colour(int file);
size_t th_terminal_width(int file);

/* Adds text with control characters and bytes that are not UTF-8 spelled out, as in \n or \x1b. */
void th_add_printable(th_buffer *line, const char *text);

/* The most columns that printable text can take. */
size_t th_text_width(const char *text);

/* Writes printable text as a whole line, in place of the live line. This and the next can block for
 * ever, so they are for the console's own thread. */
void th_terminal_line(const char *text);

/* Draws the live line; an empty text removes it. */
void th_terminal_live_line(const char *text);

/* Adds the local date and time of `time_ns` (since 1970), and a gap, for the start of a line. */
void th_add_date(th_buffer *line, int64_t time_ns);

/* Writes "trainhooks: LABEL: TEXT" as a line, made printable, and dated unless it is watched live.
 * It waits only a moment for a terminal that takes no output. */
void th_terminal_notice(const char *label, const char *text);

/* Hands a message to the caller's `destination` or, if that is NULL, to standard error. */
void th_deliver_error(const th_error *error, th_error *destination);

#endif
