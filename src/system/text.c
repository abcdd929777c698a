#include "system/text.h"

#include <stdio.h>
#include <string.h>

locale_t th_enter_c_locale(void) {
    /* glibc and musl return a static object for "C", so this allocates nothing. */
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

size_t th_format_list(char *text, size_t capacity, const char *format, va_list arguments) {
    locale_t previous = th_enter_c_locale();
    int length = vsnprintf(text, capacity, format, arguments);
    uselocale(previous);
    return length < 0 ? 0 : (size_t)length;
}

size_t th_format(char *text, size_t capacity, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = th_format_list(text, capacity, format, arguments);
    va_end(arguments);
    return length;
}

bool th_set_error(th_error *error, const char *format, ...) {
    /* Formatted into a copy, because the arguments may include the old message. */
    th_error formatted;
    va_list arguments;
    va_start(arguments, format);
    th_format_list(formatted.message, sizeof formatted.message, format, arguments);
    va_end(arguments);
    *error = formatted;
    return false;
}

size_t th_utf8_length(const char *text) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80) {
        return 1;
    }
    if (bytes[0] < 0xC0 || bytes[0] > 0xF4) {
        return 0;
    }
    size_t length = 2 + (size_t)(bytes[0] >= 0xE0) + (size_t)(bytes[0] >= 0xF0);
    uint32_t code = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) {
            return 0;
        }
        code = code << 6 | (bytes[i] & 0x3FU);
    }
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= smallest[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

bool th_is_utf8(const char *text) {
    while (*text) {
        size_t length = th_utf8_length(text);
        if (length == 0) {
            return false;
        }
        text += length;
    }
    return true;
}

bool th_is_space(char character) {
    return character == ' ' || (character >= '\t' && character <= '\r');
}

bool th_is_digit(char character) {
    return character >= '0' && character <= '9';
}

char th_lower(char character) {
    if (character >= 'A' && character <= 'Z') {
        return (char)(character - 'A' + 'a');
    }
    return character;
}

const char *th_skip_spaces(const char *text) {
    while (th_is_space(*text)) {
        text++;
    }
    return text;
}

bool th_is_word(const char *text, const char *word) {
    text = th_skip_spaces(text);
    while (*word && th_lower(*text) == *word) {
        text++;
        word++;
    }
    return *word == '\0' && *th_skip_spaces(text) == '\0';
}

char *th_copy_trimmed(const char *text) {
    text = th_skip_spaces(text);
    size_t length = strlen(text);
    while (length > 0 && th_is_space(text[length - 1])) {
        length--;
    }
    return strndup(text, length);
}

void th_unquote(char *text) {
    size_t length = strlen(text);
    if (length >= 2 && strchr("\"'", text[0]) && text[length - 1] == text[0]) {
        memmove(text, text + 1, length - 2);
        text[length - 2] = '\0';
    }
}
