#include "options/table.h"

#include <stdlib.h>

#include <trainhooks/metrics.h>

#include "formats/cadence.h"
#include "formats/number.h"
#include "system/json.h"
#include "system/text.h"

enum {
    MAX_TEXT_BYTES = 65536,
    MAX_COMPARED_NAME = 64
};

const th_option th_option_table[] = {
#define TH_OPTION(name, type, fallback, help)                                                      \
    {#name, TH_TYPE_##type, fallback, help, offsetof(th_options, name)},
#define TH_CHOICES(name, ...)
#include <trainhooks/options.def>
#undef TH_CHOICES
#undef TH_OPTION
    {0}};

_Static_assert(TH_COUNT_OF(th_option_table) <= TH_MOST_OPTIONS, "raise TH_MOST_OPTIONS");

static const char *const *choices_of(const th_option *option) {
#define TH_OPTION(name, type, fallback, help)
#define TH_CHOICES(name, ...)                                                                      \
    static const char *const name[] = {__VA_ARGS__, NULL};                                         \
    if (option->offset == offsetof(th_options, name)) {                                            \
        return name;                                                                               \
    }
#include <trainhooks/options.def>
#undef TH_CHOICES
#undef TH_OPTION
    return NULL;
}

#define FIELD(type, option, options) (*(type *)(void *)((char *)(options) + (option)->offset))

bool th_option_is_textual(const th_option *option) {
    return option->type <= TH_TYPE_FLAG;
}

bool th_option_is_string(const th_option *option) {
    return option->type <= TH_TYPE_GOAL;
}

static bool is_integer(const th_option *option) {
    return option->type == TH_TYPE_COUNT || option->type == TH_TYPE_SIZE;
}

static size_t edit_distance(const char *typed, const char *name) {
    size_t row[MAX_COMPARED_NAME + 1];
    size_t length = strnlen(typed, MAX_COMPARED_NAME);
    for (size_t i = 0; i <= length; i++) {
        row[i] = i;
    }
    for (; *name; name++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            size_t replaced = diagonal + (th_lower(typed[i - 1]) != *name);
            size_t gap = (row[i] < row[i - 1] ? row[i] : row[i - 1]) + 1;
            diagonal = row[i];
            row[i] = replaced < gap ? replaced : gap;
        }
    }
    return row[length];
}

const th_option *th_option_named(const char *name) {
    for (const th_option *option = th_option_table; option->name; option++) {
        if (strcmp(option->name, name) == 0) {
            return option;
        }
    }
    return NULL;
}

const th_option *th_nearest_option(const char *name) {
    const th_option *nearest = th_option_table;
    for (const th_option *option = nearest; option->name; option++) {
        if (th_option_is_textual(option) &&
            edit_distance(name, option->name) < edit_distance(name, nearest->name)) {
            nearest = option;
        }
    }
    return nearest;
}

static void add_real(th_buffer *text, double value) {
    char digits[TH_NUMBER_ROOM];
    th_buffer_add(text, digits, (size_t)(th_write_double(digits, value) - digits));
}

bool th_option_given(const th_option *option, const th_options *given, th_buffer *text) {
    if (th_option_is_string(option)) {
        const char *value = FIELD(const char *, option, given);
        th_buffer_add_text(text, value ? value : "");
        return value;
    }
    if (is_integer(option) || option->type == TH_TYPE_SWITCH) {
        int64_t value = FIELD(int64_t, option, given);
        bool is_none = value == TH_NONE && option->offset == offsetof(th_options, keep_every);
        th_buffer_print(text, is_none ? "none" : "%lld", value == TH_NONE ? 0 : (long long)value);
        return value != 0;
    }
    if (option->type == TH_TYPE_REAL) {
        double value = FIELD(double, option, given);
        add_real(text, value == (double)TH_NONE ? 0 : value);
        return value != 0;
    }
    th_buffer_add_text(text, "true");
    return FIELD(bool, option, given);
}

static bool clean_choice(const th_option *option, char *value, th_error *error) {
    th_set_error(error, "it must be");
    for (const char *const *first = choices_of(option), *const *word = first; *word; word++) {
        if (th_is_word(value, *word)) {
            return memcpy(value, *word, strlen(*word) + 1);
        }
        const char *gap = word[1] ? ", " : " or ";
        th_set_error(error, "%s%s`%s`", error->message, word == first ? " " : gap, *word);
    }
    return false;
}

static bool clean_goal(char *value, th_error *error) {
    char *colon = strchr(value, ':');
    const char *metric = colon ? th_skip_spaces(colon + 1) : "";
    if (colon) {
        *colon = '\0';
    }
    bool maximize = th_is_word(value, "max");
    if (!*metric || !(maximize || th_is_word(value, "min"))) {
        return th_set_error(error, "it must say which way is better, and name a metric, like "
                                   "min:eval/loss or max:eval/accuracy");
    }
    memmove(value + strlen("min:"), metric, strlen(metric) + 1);
    mempcpy(value, maximize ? "max:" : "min:", strlen("min:"));
    return true;
}

static bool clean_cadence(const th_option *option, const char *value, th_error *error) {
    th_cadence cadence;
    if (option->offset == offsetof(th_options, checkpoint_every) && th_means_auto(value)) {
        return true;
    }
    if (!th_read_cadence(value, &cadence, error)) {
        return false;
    }
    if (option->offset == offsetof(th_options, agree_every) && cadence.unit != TH_CADENCE_STEPS) {
        return th_set_error(error, "it must be in steps, like 10 steps, since ranks can't agree "
                                   "on the time before they have met");
    }
    return true;
}

static bool clean_string(const th_option *option, char *value, th_error *error) {
    int64_t nanoseconds = 0;
    switch (option->type) {
    case TH_TYPE_CHOICE:
        return clean_choice(option, value, error);
    case TH_TYPE_GOAL:
        return clean_goal(value, error);
    case TH_TYPE_CADENCE:
        return clean_cadence(option, value, error);
    case TH_TYPE_DURATION:
        return th_means_never(value) || th_read_duration(value, &nanoseconds, error);
    default:
        return true;
    }
}

static bool set_string(const th_option *option, th_options *resolved, const char *text,
                       th_error *error) {
    if (text && strnlen(text, MAX_TEXT_BYTES + 1) > MAX_TEXT_BYTES) {
        return th_set_error(error, "it must be at most %d bytes long", MAX_TEXT_BYTES);
    }
    char *value = text ? th_copy_trimmed(text) : NULL;
    if (text && !value) {
        return th_set_error(error, "there is no memory for it");
    }
    if (value && !clean_string(option, value, error)) {
        free(value);
        return false;
    }
    free(FIELD(char *, option, resolved));
    FIELD(char *, option, resolved) = value;
    return true;
}

static bool set_integer(const th_option *option, int64_t *field, const char *text,
                        th_error *error) {
    *field = TH_UNSET;
    if (!text || (!option->fallback && th_means_never(text))) {
        return true;
    }
    int64_t most = option->offset == offsetof(th_options, seed) ? INT64_MAX : TH_MAX_COUNT;
    return th_read_count(text, most, field, error) &&
           (*field > 0 || option->type == TH_TYPE_COUNT ||
            th_set_error(error, "it must be at least 1, such as 8"));
}

static bool set_flag(bool *field, const char *text, th_error *error) {
    static const char *const words[] = {"0", "1", "false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < TH_COUNT_OF(words); i++) {
        if (th_is_word(text ? text : "0", words[i])) {
            *field = i % 2 == 1;
            return true;
        }
    }
    return th_set_error(error, "it must be true or false");
}

bool th_option_set(const th_option *option, th_options *resolved, const char *text,
                   th_error *error) {
    if (th_option_is_string(option)) {
        return set_string(option, resolved, text, error);
    }
    if (is_integer(option)) {
        return set_integer(option, &FIELD(int64_t, option, resolved), text, error);
    }
    if (option->type == TH_TYPE_REAL) {
        FIELD(double, option, resolved) = TH_UNSET;
        return !text || th_read_real(text, &FIELD(double, option, resolved), error);
    }
    if (option->type == TH_TYPE_SWITCH) {
        bool is_on = false;
        bool ok = set_flag(&is_on, text, error);
        FIELD(int64_t, option, resolved) = is_on;
        return ok;
    }
    return set_flag(&FIELD(bool, option, resolved), text, error);
}

bool th_option_json(const th_option *option, const th_options *resolved, th_buffer *json) {
    if (th_option_is_string(option) && FIELD(const char *, option, resolved)) {
        th_json_add_text(json, FIELD(const char *, option, resolved));
    } else if (is_integer(option) && FIELD(int64_t, option, resolved) >= 0) {
        th_buffer_print(json, "%lld", (long long)FIELD(int64_t, option, resolved));
    } else if (option->type == TH_TYPE_REAL && FIELD(double, option, resolved) >= 0) {
        add_real(json, FIELD(double, option, resolved));
    } else if (option->type == TH_TYPE_SWITCH) {
        th_buffer_add_text(json, FIELD(int64_t, option, resolved) ? "true" : "false");
    } else if (option->type == TH_TYPE_FLAG) {
        th_buffer_add_text(json, FIELD(bool, option, resolved) ? "true" : "false");
    } else {
        return false;
    }
    return true;
}
