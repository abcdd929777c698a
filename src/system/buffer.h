/* A growing run of bytes. Start it as {0}. When memory is short, `failed` is set and stays set, so
 * a caller can build a whole message and check once. */
#ifndef TH_SYSTEM_BUFFER_H
#define TH_SYSTEM_BUFFER_H

#include <stdarg.h>
#include <string.h>

#include <trainhooks/base.h>

typedef struct th_buffer {
    char *data;
    size_t length;
    size_t capacity;
    bool failed;
} th_buffer;

bool th_buffer_grow(th_buffer *buffer, size_t extra);

/* Makes room for `extra` bytes and a zero after them. Returns where they go, or NULL. The caller
 * adds what it wrote to `length`. */
static inline char *th_buffer_reserve(th_buffer *buffer, size_t extra) {
    if (extra >= buffer->capacity - buffer->length && !th_buffer_grow(buffer, extra)) {
        return NULL;
    }
    return buffer->data + buffer->length;
}

/* Returns where the copy is, or NULL. */
void *th_buffer_add(th_buffer *buffer, const void *data, size_t bytes);
void th_buffer_add_text(th_buffer *buffer, const char *text);

/* Adds text with U+FFFD in place of each byte that is not UTF-8. */
void th_buffer_add_utf8(th_buffer *buffer, const char *text);

/* As printf, in the "C" locale. */
void th_buffer_print(th_buffer *buffer, const char *format, ...) TH_PRINTF(2, 3);
void th_buffer_print_list(th_buffer *buffer, const char *format, va_list arguments) TH_PRINTF(2, 0);

/* The contents as a string; never NULL. */
const char *th_buffer_text(th_buffer *buffer);

void th_buffer_free(th_buffer *buffer);

/* Zeroed memory that th_free_all frees, with `owned`, which lists it. NULL if memory is short. */
void *th_allocate_owned(th_buffer *owned, size_t bytes);
void th_free_all(th_buffer *owned);

/* A buffer that holds an array of one type. */
#define TH_ITEMS(type, buffer) ((type *)(void *)(buffer).data)
#define TH_ITEM_COUNT(type, buffer) ((buffer).length / sizeof(type))

#endif
