/* Figures as people read them. Each function adds to a buffer. */
#ifndef TH_FORMATS_DISPLAY_H
#define TH_FORMATS_DISPLAY_H

#include <trainhooks/sinks.h>

#include "system/buffer.h"

/* H:MM:SS, with milliseconds if asked. */
void th_add_clock_text(th_buffer *text, double seconds, bool milliseconds);

/* About four significant digits, with commas between thousands: 0.01234, 12.35, 12,346. */
void th_add_figure(th_buffer *text, double value);

/* In the largest unit that fits: 512 B, 1.5 MiB. */
void th_add_byte_size(th_buffer *text, uint64_t bytes);

typedef struct th_value_format {
    char text[8];
} th_value_format;

/* Takes ".3f", ":.3f", "{:.3f}" or "%.3f", and gives DLLogger's form, ":.3f". The letter is one of
 * f, e, g, % and d. A width is dropped. */
bool th_read_value_format(const char *text, th_value_format *format);

/* A value in its metric's format, then its unit, made printable. */
void th_add_value(th_buffer *text, const th_value *value);

/* A word that a shell reads back as `word`. */
void th_add_shell_word(th_buffer *text, const char *word);

/* A Markdown block that shows `content` as it is. */
void th_add_markdown_block(th_buffer *text, const char *content);

#endif
