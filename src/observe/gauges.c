/* A gauge's thread. gauge_reports.c takes its figures to the logs. */
#include "observe/gauges.h"

#include <stdlib.h>

#include "system/sized_structs.h"
#include "system/text.h"

#define BLOCKED_AFTER_NS (10 * TH_SECOND)
#define FINISH_WAIT_NS (2 * TH_SECOND)
#define STOP_WAIT_NS (50 * TH_MILLISECOND)
#define END_TIMEOUT_NS (2 * TH_SECOND)

struct th_readings {
    th_buffer figures;
};

/* The last readings of one name, as a ring. */
typedef struct history {
    char name[sizeof(((th_figure *)0)->name)];
    size_t count;
    double values[];
} history;

static void copy_text(char *field, const char *text) {
    th_buffer valid = {0};
    th_buffer_add_utf8(&valid, text ? text : "");
    size_t length = valid.length < 95 ? valid.length : 95;
    while (length > 0 && length < valid.length &&
           ((unsigned char)valid.data[length] & 0xC0) == 0x80) {
        length--;
    }
    memcpy(field, th_buffer_text(&valid), length);
    th_buffer_free(&valid);
}

void th_add_reading(th_readings *readings, const th_reading *given) {
    th_reading reading;
    th_error ignored;
    if (th_copy_sized(&reading, sizeof reading, given, "th_reading", &ignored) && reading.name &&
        TH_ITEM_COUNT(th_figure, readings->figures) < TH_MAX_READINGS) {
        th_figure figure = {.value = reading.value, .is_total = reading.is_total};
        copy_text(figure.name, reading.name);
        copy_text(figure.unit, reading.unit);
        copy_text(figure.device, reading.device);
        copy_text(figure.label, reading.label);
        th_buffer_add(&readings->figures, &figure, sizeof figure);
    }
}

static const history *find_history(const th_buffer *histories, size_t stride, const char *name) {
    for (size_t offset = 0; offset < histories->length; offset += stride) {
        const history *candidate = (const history *)(const void *)(histories->data + offset);
        if (strcmp(candidate->name, name) == 0) {
            return candidate;
        }
    }
    return NULL;
}

/* Replaces each value with the mean of its window. A name that was absent starts anew. */
static void take_means(th_running_gauge *gauge, th_buffer *figures) {
    size_t window = (size_t)gauge->table.window;
    size_t stride = sizeof(history) + window * sizeof(double);
    th_buffer updated = {0};
    for (size_t i = 0; i < TH_ITEM_COUNT(th_figure, *figures); i++) {
        th_figure *figure = &TH_ITEMS(th_figure, *figures)[i];
        history *own =
            figure->is_total ? NULL : (history *)(void *)th_buffer_reserve(&updated, stride);
        if (!own) {
            continue;
        }
        const history *old = find_history(&gauge->histories, stride, figure->name);
        updated.length += stride;
        if (old) {
            memcpy(own, old, stride);
        } else {
            memcpy(own->name, figure->name, sizeof own->name);
            own->count = 0;
        }
        own->values[own->count++ % window] = figure->value;
        size_t held = own->count < window ? own->count : window;
        figure->value = 0;
        for (size_t j = 0; j < held; j++) {
            figure->value += own->values[j];
        }
        figure->value /= (double)held;
    }
    th_buffer_free(&gauge->histories);
    gauge->histories = updated;
}

/* Returns the request that the next read answers, or 0 at the end. */
static uint64_t wait_for_turn(th_running_gauge *gauge, int64_t due_ns) {
    th_monitor *monitor = &gauge->job.monitor;
    th_monitor_enter(monitor);
    while (!gauge->ending && gauge->asked == gauge->answered && th_monotonic_ns() < due_ns) {
        int64_t left_ns = due_ns - th_monotonic_ns();
        th_monitor_wait(monitor, left_ns < 3600 * TH_SECOND ? left_ns : 3600 * TH_SECOND);
    }
    uint64_t request = gauge->ending ? 0 : gauge->asked;
    gauge->reading_since_ns = th_monotonic_ns();
    th_monitor_leave(monitor);
    return request;
}

static void keep_reading(void *argument) {
    th_running_gauge *gauge = argument;
    int64_t due_ns = 0;
    for (uint64_t request = 0; (request = wait_for_turn(gauge, due_ns)) != 0;) {
        th_readings readings = {0};
        due_ns = gauge->query_ns > 0 ? th_monotonic_ns() + gauge->query_ns : INT64_MAX;
        gauge->table.read(gauge->table.user, &readings);
        take_means(gauge, &readings.figures);
        th_monitor_enter(&gauge->job.monitor);
        th_buffer_free(&gauge->figures);
        gauge->figures = readings.figures;
        gauge->answered = request;
        gauge->reading_since_ns = 0;
        th_monitor_leave_changed(&gauge->job.monitor);
    }
    if (gauge->table.release) {
        gauge->table.release(gauge->table.user);
    }
}

static bool set_cadences(th_timers *timers, th_running_gauge *gauge, th_error *error) {
    const char *log_every = gauge->table.log_every ? gauge->table.log_every : "10s";
    const char *query_every = gauge->table.query_every ? gauge->table.query_every : log_every;
    char name[64];
    th_cadence query;
    th_cadence log;
    th_format(name, sizeof name, "gauge %.40s", gauge->prefix);
    if (!th_add_cadence(timers, name, log_every, &log, &gauge->log_bit, error)) {
        return false;
    }
    th_format(name, sizeof name, "gauge %.40s, queries", gauge->prefix);
    if (!th_add_cadence(timers, name, query_every, &query, &gauge->query_bit, error)) {
        return false;
    }
    /* By time, the thread keeps its own, so that it also reads in the middle of long steps. */
    if (query.unit == TH_CADENCE_TIME) {
        gauge->query_ns = query.amount;
        th_timer_cancel(timers, gauge->query_bit);
    }
    gauge->log_bit = log.unit == TH_CADENCE_NEVER ? 0 : gauge->log_bit;
    gauge->asked = gauge->log_bit && query.unit != TH_CADENCE_NEVER;
    return true;
}

bool th_start_gauge(th_gauges *gauges, th_timers *timers, const th_gauge *table, th_error *error) {
    if (gauges->count == TH_MAX_GAUGES || !table->read || !table->prefix || !table->prefix[0] ||
        table->window < 0 || table->window > TH_MAX_WINDOW) {
        return th_set_error(error,
                            "gauge \"%.100s\" needs a prefix, a read function and a window of at "
                            "most %d, and a run can have %d gauges",
                            table->prefix ? table->prefix : "", TH_MAX_WINDOW, TH_MAX_GAUGES);
    }
    th_running_gauge *gauge = &gauges->items[gauges->count];
    *gauge = (th_running_gauge){.table = *table};
    gauge->table.window += table->window == 0;
    copy_text(gauge->prefix, table->prefix);
    if (!set_cadences(timers, gauge, error)) {
        return false;
    }
    th_job_init(&gauge->job, END_TIMEOUT_NS);
    if (gauge->asked && !th_job_start(&gauge->job, keep_reading, gauge, error)) {
        return false;
    }
    if (!gauge->job.started && table->release) {
        table->release(table->user);
    }
    gauges->query_bits |= gauge->query_bit;
    gauges->log_bits |= gauge->log_bit;
    gauges->count++;
    return true;
}

void th_query_gauges(th_gauges *gauges, uint64_t due) {
    for (th_running_gauge *gauge = gauges->items; gauge < gauges->items + gauges->count; gauge++) {
        if (gauge->job.started && (gauge->query_bit & due)) {
            th_monitor_enter(&gauge->job.monitor);
            gauge->asked++;
            th_monitor_leave_changed(&gauge->job.monitor);
        }
    }
}

void th_read_gauges_at_end(th_gauges *gauges, th_outcome outcome) {
    if (gauges->read_at_end) {
        return;
    }
    gauges->read_at_end = true;
    th_query_gauges(gauges, UINT64_MAX);
    int64_t until_ns = th_monotonic_ns() + (outcome == TH_FINISHED ? FINISH_WAIT_NS : STOP_WAIT_NS);
    for (th_running_gauge *gauge = gauges->items; gauge < gauges->items + gauges->count; gauge++) {
        th_monitor_enter(&gauge->job.monitor);
        while (gauge->answered != gauge->asked && th_monotonic_ns() < until_ns) {
            th_monitor_wait(&gauge->job.monitor, until_ns - th_monotonic_ns());
        }
        th_monitor_leave(&gauge->job.monitor);
    }
}

void th_copy_figures(const th_gauges *gauges, th_running_gauge *gauge, th_buffer *figures) {
    th_monitor_enter(&gauge->job.monitor);
    bool blocked = gauge->reading_since_ns > 0 &&
                   th_monotonic_ns() - gauge->reading_since_ns > BLOCKED_AFTER_NS;
    if (!blocked) {
        th_buffer_add(figures, gauge->figures.data, gauge->figures.length);
    }
    th_monitor_leave(&gauge->job.monitor);
    if (blocked && !gauge->warned) {
        gauge->warned = true;
        th_give_warning(gauges->incidents,
                        "gauge \"%s\" has blocked; its figures are absent until it returns",
                        gauge->prefix);
    }
}

bool th_gauges_end(th_gauges *gauges) {
    bool ended = true;
    for (th_running_gauge *gauge = gauges->items; gauge < gauges->items + gauges->count; gauge++) {
        th_monitor_enter(&gauge->job.monitor);
        gauge->ending = true;
        th_monitor_leave_changed(&gauge->job.monitor);
        th_pulse_beat(&gauge->job.pulse);
        if (th_job_destroy(&gauge->job)) {
            th_buffer_free(&gauge->figures);
            th_buffer_free(&gauge->histories);
        } else {
            ended = false;
        }
    }
    return ended;
}
