#include "formats/cadence.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <trainhooks/hook_support.h>

#include "system/clock.h"
#include "system/text.h"

#define DURATION_EXAMPLES "90s, 10m, 1h30m or 1-12:00:00"
#define CADENCE_EXAMPLES "100 steps, 2 epochs, 30s, 1h30m or never"
#define MAX_SECONDS (100 * 365.25 * 86400)

typedef struct word {
    char text[16];
} word;

static bool is_in(const char *text, const char *const *words) {
    for (; *words; words++) {
        if (th_is_word(text, *words)) {
            return true;
        }
    }
    return false;
}

bool th_means_never(const char *text) {
    static const char *const words[] = {"never", "none", "off", "no", "false", "unlimited", NULL};
    return is_in(text, words);
}

static bool is_letter(char character) {
    return th_lower(character) >= 'a' && th_lower(character) <= 'z';
}

/* Takes the next run of letters, in lower case. One too long for any word of ours is cut. */
static word take_word(const char **cursor) {
    word taken = {""};
    const char *text = th_skip_spaces(*cursor);
    for (size_t length = 0; is_letter(*text); text++) {
        if (length + 1 < sizeof taken.text) {
            taken.text[length++] = th_lower(*text);
        }
    }
    *cursor = text;
    return taken;
}

static bool starts_exponent(const char *text) {
    return th_lower(text[0]) == 'e' &&
           (th_is_digit(text[1]) || ((text[1] == '+' || text[1] == '-') && th_is_digit(text[2])));
}

/* Takes a plain decimal number. strtod alone would also take signs, hexadecimal and "inf". */
static bool take_number(const char **cursor, double *value) {
    char plain[64];
    size_t length = 0;
    const char *text = th_skip_spaces(*cursor);
    text += *text == '+';
    while (length + 3 < sizeof plain) {
        if (length > 0 && starts_exponent(text)) {
            plain[length++] = *text++;
            plain[length++] = *text++;
        } else if (th_is_digit(*text) || *text == '.') {
            plain[length++] = *text++;
        } else if (length > 0 && *text == '_' && th_is_digit(text[1])) {
            text++;
        } else {
            break;
        }
    }
    plain[length] = '\0';
    char *end = NULL;
    locale_t previous = th_enter_c_locale();
    *value = strtod(plain, &end);
    uselocale(previous);
    *cursor = text;
    return length > 0 && *end == '\0' && !th_is_digit(*text) && isfinite(*value);
}

static bool at_end(const char *text) {
    return *th_skip_spaces(text) == '\0';
}

bool th_read_real(const char *text, double *value, th_error *error) {
    return (take_number(&text, value) && at_end(text)) ||
           th_set_error(error, "it must be a number of at least 0, such as 0.5 or 3.1e14");
}

/* A number, in thousands if a k follows. There is no m, since 10m is minutes. */
static bool take_amount(const char **cursor, double *amount) {
    if (!take_number(cursor, amount)) {
        return false;
    }
    if (th_lower(**cursor) == 'k' && !is_letter((*cursor)[1])) {
        ++*cursor;
        double thousands = *amount * 1000;
        *amount = fabs(thousands - round(thousands)) < 1e-6 ? round(thousands) : thousands;
    }
    return true;
}

static bool is_count(double amount) {
    return amount == floor(amount) && amount <= (double)TH_MAX_COUNT;
}

bool th_read_count(const char *text, int64_t most, int64_t *count, th_error *error) {
    /* Plain digits are read exactly, since a seed can have more of them than a double holds. */
    char *end = NULL;
    unsigned long long exact = strtoull(text, &end, 10);
    bool plain = th_is_digit(*th_skip_spaces(text)) && at_end(end);
    double amount = 0;
    if (!plain && take_amount(&text, &amount) && at_end(text) && is_count(amount)) {
        exact = (unsigned long long)amount;
    } else if (!plain) {
        return th_set_error(error, "it must be a whole number of at least 0, such as 5000");
    }
    if (exact > (unsigned long long)most) {
        return th_set_error(error, "it must be at most %lld, such as 5000", (long long)most);
    }
    *count = (int64_t)exact;
    return true;
}

static double seconds_in(const char *unit) {
    static const struct {
        double seconds;
        const char *names[6];
    } units[] = {
        {0.001, {"ms", "msec", "msecs", "millisecond", "milliseconds"}},
        {1, {"s", "sec", "secs", "second", "seconds"}},
        {60, {"m", "min", "mins", "minute", "minutes"}},
        {3600, {"h", "hr", "hrs", "hour", "hours"}},
        {86400, {"d", "day", "days"}},
        {604800, {"w", "wk", "wks", "week", "weeks"}},
    };
    for (size_t i = 0; i < TH_COUNT_OF(units); i++) {
        if (is_in(unit, units[i].names)) {
            return units[i].seconds;
        }
    }
    return 0;
}

static const char *skip_separator(const char *text) {
    text = th_skip_spaces(text);
    text += *text == ',';
    const char *after = text;
    return th_skip_spaces(strcmp(take_word(&after).text, "and") == 0 ? after : text);
}

static bool read_units(const char *text, double *seconds, th_error *error) {
    *seconds = 0;
    do {
        double amount = 0;
        if (!take_number(&text, &amount)) {
            return th_set_error(error, "a duration is a number and a unit");
        }
        word unit = take_word(&text);
        if (!unit.text[0]) {
            return th_set_error(error, "%g needs a unit (ms, s, m, h, d or w)", amount);
        }
        if (seconds_in(unit.text) == 0) {
            return th_set_error(error, "\"%s\" is not a unit", unit.text);
        }
        *seconds += amount * seconds_in(unit.text);
        text = skip_separator(text);
    } while (*text);
    return true;
}

static bool take_field(const char **cursor, char separator, double *value) {
    if (!take_number(cursor, value) || **cursor != separator) {
        return false;
    }
    ++*cursor;
    return true;
}

/* All three fields are required, since 10:30 could be hours or minutes. */
static bool read_clock_text(const char *text, double *seconds, th_error *error) {
    double days = 0;
    double hours = 0;
    double minutes = 0;
    bool ok = (!strchr(text, '-') || take_field(&text, '-', &days)) &&
              take_field(&text, ':', &hours) && take_field(&text, ':', &minutes) &&
              take_number(&text, seconds) && at_end(text);
    *seconds += ((days * 24 + hours) * 60 + minutes) * 60;
    return ok || th_set_error(error, "with colons it must be HH:MM:SS or D-HH:MM:SS");
}

static bool read_time(const char *text, int64_t *nanoseconds, th_error *error) {
    double seconds = 0;
    if (!(strchr(text, ':') ? read_clock_text : read_units)(text, &seconds, error)) {
        return false;
    }
    if (!(seconds >= 1e-6 && seconds <= MAX_SECONDS)) {
        return th_set_error(error, "it must be more than nothing and at most 100 years");
    }
    *nanoseconds = llround(seconds * (double)TH_SECOND);
    return true;
}

bool th_read_duration(const char *text, int64_t *nanoseconds, th_error *error) {
    return read_time(text, nanoseconds, error) ||
           th_set_error(error, "%s; write it like " DURATION_EXAMPLES, error->message);
}

bool th_parse_duration(const char *text, int64_t *nanoseconds) {
    th_error ignored;
    return text && read_time(text, nanoseconds, &ignored);
}

/* Gives TH_CADENCE_TIME for text that is not a number of steps or epochs. */
static th_cadence_unit read_counted(const char *text, double *amount) {
    static const char *const steps[] = {"step",  "steps",     "batch",      "batches", "iter",
                                        "iters", "iteration", "iterations", "it",      NULL};
    static const char *const epochs[] = {"epoch", "epochs", "ep", NULL};
    *amount = 1;
    bool numbered = !is_letter(*th_skip_spaces(text));
    if (numbered && !take_amount(&text, amount)) {
        return TH_CADENCE_TIME;
    }
    if (is_in(text, steps) || (numbered && at_end(text))) {
        return TH_CADENCE_STEPS;
    }
    return is_in(text, epochs) ? TH_CADENCE_EPOCHS : TH_CADENCE_TIME;
}

static bool read_period(const char *text, th_cadence *cadence, th_error *error) {
    double amount = 0;
    cadence->unit = read_counted(text, &amount);
    if (cadence->unit != TH_CADENCE_TIME) {
        bool valid = amount >= 1 && is_count(amount);
        cadence->amount = valid ? (int64_t)amount : 0;
        return valid || th_set_error(error, "steps and epochs come in whole numbers from 1");
    }
    if (seconds_in(text) >= 1) {
        cadence->amount = (int64_t)seconds_in(text) * TH_SECOND;
        return true;
    }
    return read_time(text, &cadence->amount, error);
}

bool th_means_auto(const char *text) {
    return th_is_word(text, "auto") || th_is_word(text, "automatic");
}

bool th_read_cadence(const char *text, th_cadence *cadence, th_error *error) {
    *cadence = (th_cadence){TH_CADENCE_NEVER, 0};
    if (th_means_never(text)) {
        return true;
    }
    if (th_is_word(text, "end")) {
        cadence->unit = TH_CADENCE_END;
        return true;
    }
    const char *rest = text;
    if (strcmp(take_word(&rest).text, "every") == 0) {
        text = rest;
    }
    return read_period(text, cadence, error) ||
           th_set_error(error, "%s; write a cadence like " CADENCE_EXAMPLES, error->message);
}
