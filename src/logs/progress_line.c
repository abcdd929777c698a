#include "logs/progress_line.h"

#include "formats/display.h"
#include "system/terminal.h"
#include "system/text.h"

enum {
    GAP = 2,
    NARROWEST_BAR = 8,
    WIDEST_BAR = 24,
    MOST_LIVE_VALUES = 12
};

static void add_named_value(th_buffer *line, const th_value *value) {
    th_add_printable(line, value->metric->name);
    th_buffer_add_text(line, " ");
    th_add_value(line, value);
}

void th_add_named_values(th_buffer *line, const th_record *record) {
    for (size_t i = 0; i < record->count; i++) {
        th_buffer_add_text(line, "  ");
        add_named_value(line, &record->values[i]);
    }
}

static void add_step(th_buffer *line, const th_record *record, const th_pace *pace) {
    th_buffer_print(line, "step %lld", (long long)record->step);
    if (pace->last_step >= 0) {
        th_buffer_print(line, "/%lld", (long long)pace->last_step);
    }
}

static void add_rate(th_buffer *line, const char *gap, double rate, const char *unit) {
    if (rate >= 0) {
        th_buffer_add_text(line, gap);
        th_add_figure(line, rate);
        th_buffer_print(line, " %s", unit);
    }
}

static void add_time_left(th_buffer *line, const char *gap, const th_pace *pace) {
    if (pace->seconds_left >= 0) {
        th_buffer_add_text(line, gap);
        th_add_clock_text(line, pace->seconds_left, false);
        th_buffer_add_text(line, " left");
    }
}

static double steps_per_second(const th_pace *pace) {
    return pace->step_seconds > 0 ? 1 / pace->step_seconds : TH_UNSET;
}

void th_add_plain_progress(th_buffer *line, const th_record *record) {
    const th_pace *pace = record->data;
    if (pace->steps_per_epoch > 0) {
        th_buffer_print(line, "epoch %lld  ", (long long)record->epoch);
    }
    add_step(line, record, pace);
    th_add_named_values(line, record);
    add_rate(line, "  ", pace->samples_per_second, "samples/s");
    add_rate(line, "  ", pace->tokens_per_second, "tokens/s");
    add_rate(line, "  ", pace->step_seconds, "s/step");
    add_rate(line, "  ", steps_per_second(pace), "steps/s");
    add_time_left(line, "  ", pace);
}

/* The parts of the live line, from left to right. */
enum {
    EPOCH,
    STEP,
    BAR,
    FIRST_VALUE,
    RATE = FIRST_VALUE + MOST_LIVE_VALUES,
    TIME_LEFT,
    PART_COUNT
};

static void make_parts(th_buffer *parts, const th_record *record) {
    const th_pace *pace = record->data;
    if (pace->steps_per_epoch > 0) {
        th_buffer_print(&parts[EPOCH], "epoch %lld", (long long)record->epoch);
    }
    add_step(&parts[STEP], record, pace);
    for (size_t i = 0; i < record->count && i < MOST_LIVE_VALUES; i++) {
        add_named_value(&parts[FIRST_VALUE + i], &record->values[i]);
    }
    add_rate(&parts[RATE], "", pace->samples_per_second, "samples/s");
    if (parts[RATE].length == 0) {
        add_rate(&parts[RATE], "", steps_per_second(pace), "steps/s");
    }
    add_time_left(&parts[TIME_LEFT], "", pace);
}

static void keep_if_it_fits(th_buffer *part, size_t *room) {
    size_t width = th_text_width(th_buffer_text(part)) + GAP;
    if (width > *room) {
        part->length = 0;
    } else if (part->length > 0) {
        *room -= width;
    }
}

static void add_bar(th_buffer *bar, double share, size_t width, bool colour) {
    size_t filled = (size_t)((share < 1 ? share : 1) * (double)width);
    th_buffer_add_text(bar, colour ? "\033[36m" : "");
    for (size_t i = 0; i < width; i++) {
        th_buffer_add_text(bar, colour && i == filled ? "\033[0;2m" : "");
        th_buffer_add_text(bar, i < filled ? "=" : "-");
    }
    th_buffer_add_text(bar, colour ? "\033[0m" : "");
}

void th_add_live_progress(th_buffer *line, const th_record *record, size_t width, bool colour) {
    static const size_t by_importance[] = {STEP, FIRST_VALUE, TIME_LEFT, RATE, EPOCH};
    const th_pace *pace = record->data;
    th_buffer parts[PART_COUNT] = {0};
    make_parts(parts, record);

    /* The first part has no gap. The last column stays empty, since writing there can wrap. */
    size_t room = width + GAP - 1;
    for (size_t i = 0; i < TH_COUNT_OF(by_importance); i++) {
        keep_if_it_fits(&parts[by_importance[i]], &room);
    }
    for (size_t i = FIRST_VALUE + 1; i < RATE; i++) {
        keep_if_it_fits(&parts[i], &room);
    }
    if (pace->last_step > 0 && room >= NARROWEST_BAR + GAP) {
        /* In steps of eight, so that it doesn't twitch as the figures change length. */
        size_t bar_width = (room - GAP) / NARROWEST_BAR * NARROWEST_BAR;
        add_bar(&parts[BAR], (double)record->step / (double)pace->last_step,
                bar_width < WIDEST_BAR ? bar_width : WIDEST_BAR, colour);
    }
    const char *gap = "";
    for (size_t i = 0; i < PART_COUNT; i++) {
        if (parts[i].length > 0) {
            th_buffer_print(line, "%s%s", gap, th_buffer_text(&parts[i]));
            gap = "  ";
        }
        th_buffer_free(&parts[i]);
    }
}
