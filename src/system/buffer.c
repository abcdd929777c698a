#include "system/buffer.h"

#include <stdlib.h>

#include "system/text.h"

bool th_buffer_grow(th_buffer *buffer, size_t extra) {
    char *data = NULL;
    size_t capacity = buffer->length + extra + 64;
    if (capacity < 2 * buffer->capacity) {
        capacity = 2 * buffer->capacity;
    }
    if (extra < SIZE_MAX / 4) {
        data = realloc(buffer->data, capacity);
    }
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void *th_buffer_add(th_buffer *buffer, const void *data, size_t bytes) {
    char *space = th_buffer_reserve(buffer, bytes);
    if (space && bytes > 0) {
        memcpy(space, data, bytes);
        buffer->length += bytes;
    }
    return space;
}

void th_buffer_add_text(th_buffer *buffer, const char *text) {
    th_buffer_add(buffer, text, strlen(text));
}

void th_buffer_add_utf8(th_buffer *buffer, const char *text) {
    while (*text) {
        size_t length = th_utf8_length(text);
        if (length == 0) {
            th_buffer_add_text(buffer, "\xEF\xBF\xBD");
            text++;
        } else {
            th_buffer_add(buffer, text, length);
            text += length;
        }
    }
}

void th_buffer_print_list(th_buffer *buffer, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t length = th_format_list(NULL, 0, format, arguments);
    char *space = th_buffer_reserve(buffer, length);
    if (space) {
        buffer->length += th_format_list(space, length + 1, format, again);
    }
    va_end(again);
}

void th_buffer_print(th_buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    th_buffer_print_list(buffer, format, arguments);
    va_end(arguments);
}

const char *th_buffer_text(th_buffer *buffer) {
    if (!buffer->data) {
        return "";
    }
    buffer->data[buffer->length] = '\0';
    return buffer->data;
}

void th_buffer_free(th_buffer *buffer) {
    free(buffer->data);
    *buffer = (th_buffer){0};
}

void *th_allocate_owned(th_buffer *owned, size_t bytes) {
    void *block = bytes < SIZE_MAX / 2 ? calloc(1, bytes + 1) : NULL;
    if (block && !th_buffer_add(owned, &block, sizeof block)) {
        free(block);
        return NULL;
    }
    return block;
}

void th_free_all(th_buffer *owned) {
    for (size_t i = 0; i < TH_ITEM_COUNT(void *, *owned); i++) {
        free(TH_ITEMS(void *, *owned)[i]);
    }
    th_buffer_free(owned);
}
