#include "formats/dllogger.h"

#include <stdlib.h>

#include "system/clock.h"
#include "system/json.h"
#include "system/text.h"

#define OPENING_ROOM 384
#define TIMESTAMP_OPENING "DLLL {\"timestamp\": \""
#define ELAPSED_OPENING "\"elapsedtime\": \""
#define STEP_KEY "\"type\": \"LOG\", \"step\": "

static void set_second(th_line_clock *clock, int64_t second) {
    time_t moment = second;
    struct tm local = {0};
    localtime_r(&moment, &local);
    long minutes = labs(local.tm_gmtoff) / 60;
    strftime(clock->date, sizeof clock->date, "\"datetime\": \"%Y-%m-%d %H:%M:%S", &local);
    th_format(clock->zone, sizeof clock->zone, "%c%02ld:%02ld\", ", local.tm_gmtoff < 0 ? '-' : '+',
              minutes / 60, minutes % 60);
    clock->second = second;
}

static char *write_microseconds(char *out, int64_t nanoseconds) {
    return th_write_digits(stpcpy(out, "."), (uint64_t)nanoseconds % TH_SECOND / 1000, 6);
}

static char *write_seconds(char *out, const char *opening, int64_t nanoseconds) {
    out = th_write_integer(stpcpy(out, opening), nanoseconds / TH_SECOND);
    return stpcpy(write_microseconds(out, nanoseconds), "\", ");
}

static char *write_datetime(char *out, th_line_clock *clock, int64_t time_ns) {
    if (time_ns / TH_SECOND != clock->second || !clock->date[0]) {
        set_second(clock, time_ns / TH_SECOND);
    }
    return stpcpy(write_microseconds(stpcpy(out, clock->date), time_ns), clock->zone);
}

static char *write_step(char *out, const th_record *record) {
    if (record->kind == TH_RECORD_PARAMETERS) {
        return stpcpy(out, "\"PARAMETER\"");
    }
    *out++ = '[';
    if (record->kind != TH_RECORD_SUMMARY) {
        out = th_write_integer(out, record->epoch);
    }
    if (record->kind == TH_RECORD_STEP) {
        out = th_write_integer(stpcpy(out, ", "), record->step);
    }
    return stpcpy(out, "]");
}

void th_dllogger_begin_log(th_buffer *out, th_line_clock *clock, const th_record *record) {
    char text[OPENING_ROOM];
    char *end = write_seconds(text, TIMESTAMP_OPENING, record->time_ns);
    end = write_datetime(end, clock, record->time_ns);
    end = write_seconds(end, ELAPSED_OPENING, record->elapsed_ns);
    end = stpcpy(write_step(stpcpy(end, STEP_KEY), record), ", \"data\": ");
    th_buffer_add(out, text, (size_t)(end - text));
}

void th_dllogger_add_metadata(th_buffer *out, th_line_clock *clock, const th_record *record,
                              const th_metric *metric) {
    char times[OPENING_ROOM];
    char *end = write_seconds(times, TIMESTAMP_OPENING, record->time_ns);
    end = write_seconds(end, ELAPSED_OPENING, record->elapsed_ns);
    write_datetime(end, clock, record->time_ns);
    th_buffer_print(out, "%s\"type\": \"METADATA\", \"metric\": ", times);
    th_json_add_text(out, metric->name);
    th_buffer_add_text(out, ", \"metadata\": {\"unit\": ");
    th_json_add_text(out, metric->unit);
    if (metric->format) {
        th_buffer_print(out, ", \"format\": \"%s\"", metric->format);
    }
    th_buffer_add_text(out, "}}\n");
}

static bool take_literal(th_slice *text, const char *literal) {
    size_t length = strlen(literal);
    if (text->length < length || memcmp(text->data, literal, length) != 0) {
        return false;
    }
    text->data += length;
    text->length -= length;
    return true;
}

static bool take_count(th_slice *text, int64_t *count) {
    size_t length = 0;
    for (*count = 0; length < text->length && length < 18 && th_is_digit(text->data[length]);
         length++) {
        *count = *count * 10 + (text->data[length] - '0');
    }
    *text = (th_slice){text->data + length, text->length - length};
    return length > 0;
}

static th_line_kind take_step(th_slice *text, th_line_place *place) {
    if (take_literal(text, "\"PARAMETER\"")) {
        return TH_LINE_PARAMETERS;
    }
    if (take_literal(text, "[]")) {
        return TH_LINE_SUMMARY;
    }
    if (!take_literal(text, "[") || !take_count(text, &place->epoch)) {
        return TH_LINE_OTHER;
    }
    bool has_step = take_literal(text, ", ") && take_count(text, &place->step);
    if (!take_literal(text, "]")) {
        return TH_LINE_OTHER;
    }
    return has_step ? TH_LINE_STEP : TH_LINE_EPOCH;
}

th_line_place th_dllogger_place(th_slice line) {
    /* The key follows the times, which have no "G" in them, nor any users' text. */
    const size_t before_letter = strlen("\"type\": \"LO");
    th_line_place place = {TH_LINE_OTHER, 0, 0, {NULL, 0}};
    const char *letter = memchr(line.data, 'G', line.length);
    if (!letter || (size_t)(letter - line.data) < before_letter) {
        return place;
    }
    place.data = (th_slice){letter - before_letter,
                            line.length - (size_t)(letter - line.data) + before_letter};
    th_line_kind kind =
        take_literal(&place.data, STEP_KEY) ? take_step(&place.data, &place) : TH_LINE_OTHER;
    place.kind = take_literal(&place.data, ", \"data\": ") ? kind : TH_LINE_OTHER;
    return place;
}

static bool take_key(th_slice *data, th_slice *key) {
    const char *end = data->data + data->length;
    const char *next = data->data + 1;
    if (data->length == 0 || data->data[0] != '"') {
        return false;
    }
    while (next < end && *next != '"') {
        next += *next == '\\' && next + 1 < end ? 2 : 1;
    }
    *key = (th_slice){data->data, (size_t)(next - data->data) + (next < end)};
    *data = (th_slice){data->data + key->length, data->length - key->length};
    return take_literal(data, ": ");
}

bool th_dllogger_next_value(th_slice *data, th_slice *key, th_slice *number) {
    if (!(take_literal(data, ", ") || take_literal(data, "{")) || !take_key(data, key)) {
        return false;
    }
    static const char *const words[] = {"\"NaN\"", "\"Infinity\"", "\"-Infinity\""};
    *number = (th_slice){data->data, 0};
    for (size_t i = 0; data->length > 0 && data->data[0] == '"' && i < TH_COUNT_OF(words); i++) {
        if (take_literal(data, words[i])) {
            *number = (th_slice){number->data + 1, strlen(words[i]) - 2};
            return true;
        }
    }
    for (; number->length < data->length; number->length++) {
        char letter = data->data[number->length];
        if (!(letter >= '-' && letter <= '9' && letter != '/') && letter != 'e' && letter != '+') {
            break;
        }
    }
    *data = (th_slice){data->data + number->length, data->length - number->length};
    return number->length > 0 && number->length < TH_NUMBER_ROOM && data->length > 0;
}
