/* The option table as data, and single options to and from text. */
#ifndef TH_OPTIONS_TABLE_H
#define TH_OPTIONS_TABLE_H

#include <trainhooks/options.h>

#include "system/buffer.h"

typedef enum th_option_type {
    TH_TYPE_TEXT,
    TH_TYPE_CHOICE,
    TH_TYPE_CADENCE,
    TH_TYPE_DURATION,
    TH_TYPE_GOAL,
    TH_TYPE_COUNT,
    TH_TYPE_SIZE,
    TH_TYPE_REAL,
    TH_TYPE_SWITCH,
    TH_TYPE_FLAG,
    TH_TYPE_COMM,
    TH_TYPE_CLOCK
} th_option_type;

typedef struct th_option {
    const char *name;
    th_option_type type;
    const char *fallback; /* the default as text, or NULL for unset */
    const char *help;
    size_t offset;
} th_option;

#define TH_MOST_OPTIONS 96

/* Ends with a row that has no name. */
extern const th_option th_option_table[];

/* Whether the option can be given as text, and so in the environment. */
bool th_option_is_textual(const th_option *option);
bool th_option_is_string(const th_option *option);

/* NULL if there is none. */
const th_option *th_option_named(const char *name);

/* The option whose name is nearest to `name`, case apart. */
const th_option *th_nearest_option(const char *name);

/* Adds what the program put in a field, as text. Returns false if it left the field zero. */
bool th_option_given(const th_option *option, const th_options *given, th_buffer *text);

/* Checks `text` and stores it in the form that th_get_options describes; NULL unsets the option.
 * A string is a new copy, and frees the one that it replaces. The message doesn't name the option.
 */
bool th_option_set(const th_option *option, th_options *resolved, const char *text,
                   th_error *error);

/* Adds a resolved option as a JSON value. Returns false, and adds nothing, if it is unset. */
bool th_option_json(const th_option *option, const th_options *resolved, th_buffer *json);

#endif
