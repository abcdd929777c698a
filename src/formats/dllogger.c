#include "formats/dllogger.h"

#include <stdlib.h>

#include "system/clock.h"
#include "system/json.h"
#include "system/text.h"

#define WRITE_LITERAL(out, text) ((char *)mempcpy(out, text, sizeof(text) - 1))
#define STEP_KEY "\"type\": \"LOG\", \"step\": "

enum {
    DATE_LENGTH = 19,
    ZONE_LENGTH = 6
};

static void set_second(th_line_clock *clock, int64_t second) {
    time_t moment = second;
    struct tm local = {0};
    localtime_r(&moment, &local);
    long minutes = labs(local.tm_gmtoff) / 60;
    strftime(clock->date, sizeof clock->date, "%Y-%m-%d %H:%M:%S", &local);
    th_format(clock->zone, sizeof clock->zone, "%c%02ld:%02ld", local.tm_gmtoff < 0 ? '-' : '+',
              minutes / 60, minutes % 60);
    clock->timestamp_length =
        (size_t)(th_write_integer(clock->timestamp, second) - clock->timestamp);
    clock->second = second;
}

static char *write_microseconds(char *out, int64_t nanoseconds) {
    *out++ = '.';
    return th_write_digits(out, (uint64_t)nanoseconds % TH_SECOND / 1000, 6);
}

static char *write_timestamp(char *out, th_line_clock *clock, const th_record *record) {
    if (record->time_ns / TH_SECOND != clock->second || clock->timestamp_length == 0) {
        set_second(clock, record->time_ns / TH_SECOND);
    }
    out = WRITE_LITERAL(out, "DLLL {\"timestamp\": \"");
    memcpy(out, clock->timestamp, 24);
    out = write_microseconds(out + clock->timestamp_length, record->time_ns);
    return WRITE_LITERAL(out, "\", ");
}

static char *write_datetime(char *out, const th_line_clock *clock, const th_record *record) {
    out = WRITE_LITERAL(out, "\"datetime\": \"");
    out = mempcpy(out, clock->date, DATE_LENGTH);
    out = write_microseconds(out, record->time_ns);
    out = mempcpy(out, clock->zone, ZONE_LENGTH);
    return WRITE_LITERAL(out, "\", ");
}

static char *write_elapsed(char *out, const th_record *record) {
    out = WRITE_LITERAL(out, "\"elapsedtime\": \"");
    out = th_write_integer(out, record->elapsed_ns / TH_SECOND);
    out = write_microseconds(out, record->elapsed_ns);
    return WRITE_LITERAL(out, "\", ");
}

static char *write_step(char *out, const th_record *record) {
    if (record->kind == TH_RECORD_PARAMETERS) {
        return WRITE_LITERAL(out, "\"PARAMETER\"");
    }
    *out++ = '[';
    if (record->kind != TH_RECORD_SUMMARY) {
        out = th_write_integer(out, record->epoch);
    }
    if (record->kind == TH_RECORD_STEP) {
        out = WRITE_LITERAL(out, ", ");
        out = th_write_integer(out, record->step);
    }
    *out++ = ']';
    return out;
}

char *th_dllogger_begin_log(char *out, th_line_clock *clock, const th_record *record) {
    out = write_timestamp(out, clock, record);
    out = write_datetime(out, clock, record);
    out = write_elapsed(out, record);
    out = WRITE_LITERAL(out, STEP_KEY);
    out = write_step(out, record);
    return WRITE_LITERAL(out, ", \"data\": ");
}

void th_dllogger_add_metadata(th_buffer *out, th_line_clock *clock, const th_record *record,
                              const th_metric *metric) {
    char times[TH_LINE_ROOM];
    char *end = write_timestamp(times, clock, record);
    end = write_elapsed(end, record);
    end = write_datetime(end, clock, record);
    th_buffer_add(out, times, (size_t)(end - times));
    th_buffer_add_text(out, "\"type\": \"METADATA\", \"metric\": ");
    th_json_add_text(out, metric->name);
    th_buffer_add_text(out, ", \"metadata\": {\"unit\": ");
    th_json_add_text(out, metric->unit);
    if (metric->format) {
        th_buffer_print(out, ", \"format\": \"%s\"", metric->format);
    }
    th_buffer_add_text(out, "}}\n");
}

th_line_place th_dllogger_place(const char *line, size_t length) {
    char start[TH_LINE_ROOM];
    th_format(start, sizeof start, "%.*s", (int)(length < sizeof start ? length : sizeof start),
              line);
    /* Users' text can't imitate the key, since its quotes would be escaped. */
    const char *step = strstr(start, STEP_KEY);
    th_line_place place = {TH_LINE_OTHER, 0, 0};
    if (!step) {
        return place;
    }
    step += strlen(STEP_KEY);
    if (*step != '[') {
        place.kind = TH_LINE_PARAMETERS;
    } else if (step[1] == ']') {
        place.kind = TH_LINE_SUMMARY;
    } else {
        char *end = NULL;
        place.epoch = strtoll(step + 1, &end, 10);
        place.kind = *end == ',' ? TH_LINE_STEP : TH_LINE_EPOCH;
        place.step = *end == ',' ? strtoll(end + 1, NULL, 10) : 0;
    }
    return place;
}
