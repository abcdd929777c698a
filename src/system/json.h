/* Jansson's reader and writer, kept from the host's locale. */
#ifndef TH_SYSTEM_JSON_H
#define TH_SYSTEM_JSON_H

#include <jansson.h>

#include "system/buffer.h"

/* Returns NULL, with the parser's message, for text that is not JSON or that repeats a key. */
json_t *th_json_parse(const char *text, size_t length, size_t flags, th_error *error);

/* Adds `value` as text. A NULL value, which Jansson gives when memory is short, fails the buffer.
 */
void th_json_add(th_buffer *buffer, const json_t *value, size_t flags);

/* A string value, with U+FFFD for bytes that are not UTF-8. NULL text gives null. */
json_t *th_json_text(const char *text);

/* Adds such a string, quoted, in ASCII. */
void th_json_add_text(th_buffer *buffer, const char *text);

/* The string under `key`, or "". */
const char *th_json_get_text(const json_t *object, const char *key);

/* Reads an integer from 0 to `most`. */
bool th_json_count(const json_t *value, int64_t most, int64_t *count);

#endif
