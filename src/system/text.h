/* Formatting that ignores the host's locale, and UTF-8. */
#ifndef TH_SYSTEM_TEXT_H
#define TH_SYSTEM_TEXT_H

#include <locale.h>
#include <stdarg.h>

#include <trainhooks/base.h>

#define TH_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Switches this thread to the "C" locale. Pass the result to uselocale to switch back. */
locale_t th_enter_c_locale(void);

/* As snprintf, in the "C" locale. Returns the length that the whole text needs. */
size_t th_format(char *text, size_t capacity, const char *format, ...) TH_PRINTF(3, 4);
size_t th_format_list(char *text, size_t capacity, const char *format, va_list arguments)
    TH_PRINTF(3, 0);

/* Sets the message and returns false, so that a function can end with it. */
bool th_set_error(th_error *error, const char *format, ...) TH_PRINTF(2, 3);

/* The length of the character at the start of a string, or 0 if that is not valid UTF-8. */
size_t th_utf8_length(const char *text);
bool th_is_utf8(const char *text);

/* These know ASCII only, whatever the locale. */
bool th_is_space(char character);
bool th_is_digit(char character);
char th_lower(char character);
const char *th_skip_spaces(const char *text);

/* Whether `text` is the lower-case `word`, apart from case and spaces around it. */
bool th_is_word(const char *text, const char *word);

/* Takes a pair of quotes off `text`, as `docker --env-file` leaves them on. */
void th_unquote(char *text);

/* A new copy without the spaces at either end, or NULL if memory is short. */
char *th_copy_trimmed(const char *text);

#endif
