/* Numbers as text, in any locale. */
#ifndef TH_FORMATS_NUMBER_H
#define TH_FORMATS_NUMBER_H

#include "system/buffer.h"

/* The space that each writer needs. None of them adds a zero byte; each returns the text's end. */
#define TH_NUMBER_ROOM 48

/* The shortest text that reads back as `value`, laid out as Python does: 100.0, 1e-05, 1e+16. Other
 * values are NaN, Infinity and -Infinity. */
char *th_write_double(char *out, double value);

char *th_write_float(char *out, float value);

/* The same, with those three words in quotes. */
char *th_write_json_number(char *out, double value);

void th_add_json_number(th_buffer *text, double value);

char *th_write_integer(char *out, int64_t value);

/* With zeros in front, up to `least` digits, which is at most 20. */
char *th_write_digits(char *out, uint64_t value, int least);

#endif
