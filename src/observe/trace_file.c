#include "observe/trace_file.h"

#include <math.h>
#include <stdlib.h>

#include "formats/number.h"
#include "system/text.h"

#define MOST_BYTES_A_LAUNCH ((uint64_t)1 << 30)

enum {
    MOST_FILES_A_LAUNCH = 1000
};

/* One rank's part of the file. */
typedef struct page {
    th_buffer text;
    int process;
    int64_t shift_ns; /* to rank 0's clock */
} page;

static void add_microseconds(page *out, const char *key, int64_t nanoseconds) {
    nanoseconds = nanoseconds > 0 ? nanoseconds : 0;
    th_buffer_print(&out->text, ",\"%s\":%lld.%03lld", key, (long long)(nanoseconds / 1000),
                    (long long)(nanoseconds % 1000));
}

static void begin_event(page *out, const char *name, char phase, int track) {
    th_buffer_add_text(&out->text, ",\n{\"name\":");
    th_json_add_text(&out->text, name);
    th_buffer_print(&out->text, ",\"ph\":\"%c\",\"pid\":%d,\"tid\":%d", phase, out->process,
                    track + 1);
}

static void add_title(page *out, const char *kind, int track, const char *title) {
    begin_event(out, kind, 'M', track);
    th_buffer_add_text(&out->text, ",\"args\":{\"name\":");
    th_json_add_text(&out->text, title);
    th_buffer_add_text(&out->text, "}}");
}

static void add_titles(const th_spans *spans, page *out) {
    char title[32];
    th_format(title, sizeof title, "rank %d", out->process - 1);
    add_title(out, "process_name", TH_LIBRARY_TRACK, title);
    add_title(out, "thread_name", TH_LIBRARY_TRACK, "trainhooks");
    for (const th_track *track = spans->tracks; track; track = track->next) {
        th_format(title, sizeof title, "thread %d", track->number);
        const char *thread = th_is_loop_track(track) ? "loop" : title;
        add_title(out, "thread_name", track->number,
                  track->root.name[0] ? track->root.name : thread);
    }
}

static void begin_slice(page *out, th_trace_event slice) {
    begin_event(out, slice.name, 'X', slice.track);
    add_microseconds(out, "ts", slice.began_ns + out->shift_ns);
    add_microseconds(out, "dur", slice.ended_ns - slice.began_ns);
}

static void add_slices(const th_spans *spans, page *out, int64_t step) {
    th_trace *trace = spans->trace;
    char name[32];
    th_format(name, sizeof name, "step %lld", (long long)step);
    begin_slice(out,
                (th_trace_event){name, TH_LIBRARY_TRACK, trace->began_ns, trace->phase_began_ns});
    pthread_mutex_lock(&trace->mutex);
    th_buffer_print(&out->text, ",\"args\":{\"step\":%lld,\"dropped_spans\":%lld}}",
                    (long long)step, (long long)trace->dropped);
    for (size_t i = 0; i < TH_ITEM_COUNT(th_trace_event, trace->events); i++) {
        th_trace_event slice = TH_ITEMS(th_trace_event, trace->events)[i];
        if (slice.ended_ns >= trace->began_ns) { /* another thread's may be of the trace before */
            begin_slice(out, slice);
            th_buffer_add_text(&out->text, "}");
        }
    }
    bool dropped = trace->dropped > 0;
    trace->dropped = 0;
    th_buffer_free(&trace->events);
    pthread_mutex_unlock(&trace->mutex);
    if (dropped && !trace->warned_of_events) {
        trace->warned_of_events = true;
        th_give_warning(spans->incidents,
                        "a trace holds %d events of all ranks, so some spans are left out",
                        TH_MOST_TRACE_EVENTS);
    }
}

static void add_counter(page *out, const char *prefix, const th_figure *figure, int64_t time_ns) {
    begin_event(out, prefix, 'C', TH_LIBRARY_TRACK);
    add_microseconds(out, "ts", time_ns + out->shift_ns);
    th_buffer_add_text(&out->text, ",\"args\":{");
    th_json_add_text(&out->text, figure->name);
    th_buffer_add_text(&out->text, ":");
    th_add_json_number(&out->text, figure->value);
    th_buffer_add_text(&out->text, "}}");
}

static void add_counters(th_gauges *gauges, page *out, int64_t time_ns) {
    for (size_t i = 0; i < gauges->count; i++) {
        th_buffer figures = {0};
        th_copy_figures(gauges, &gauges->items[i], &figures);
        for (size_t j = 0; j < TH_ITEM_COUNT(th_figure, figures); j++) {
            const th_figure *figure = &TH_ITEMS(th_figure, figures)[j];
            if (isfinite(figure->value)) {
                add_counter(out, gauges->items[i].prefix, figure, time_ns);
            }
        }
        th_buffer_free(&figures);
    }
}

/* Hosts' clocks differ, but all ranks leave a collective at nearly the same moment. */
static int64_t shift_to_rank_zero(th_group *group, const th_run_clock *clock) {
    th_all_reduce(group, &(double){0}, 1, TH_MAX);
    int64_t own_ns = th_elapsed_ns(clock);
    int64_t first_ns = own_ns;
    th_broadcast(group, &first_ns, sizeof first_ns, 0);
    return first_ns - own_ns;
}

static void post_file(th_logs *logs, const th_part *parts, int ranks) {
    th_buffer file = {0};
    for (int rank = 0; rank < ranks; rank++) {
        th_buffer_add(&file, parts[rank].data, parts[rank].bytes);
    }
    th_buffer_add_text(&file, "\n]\n");
    if (!file.failed && file.data[0] == ',') {
        char name[64];
        file.data[0] = '[';
        th_format(name, sizeof name, "%s.json", th_step_folder_name(logs->progress->step).text);
        th_post(logs, &(th_record){.kind = TH_RECORD_TRACE,
                                   .name = name,
                                   .data = file.data,
                                   .bytes = file.length});
    }
    th_buffer_free(&file);
}

static void count_file(const th_spans *spans, th_group *group, size_t own_bytes) {
    th_trace *trace = spans->trace;
    double bytes = (double)own_bytes;
    th_all_reduce(group, &bytes, 1, TH_SUM);
    trace->bytes += (uint64_t)bytes;
    trace->full = ++trace->files == MOST_FILES_A_LAUNCH || trace->bytes >= MOST_BYTES_A_LAUNCH;
    if (trace->full && group->rank == 0) {
        th_give_warning(
            spans->incidents,
            "this launch has written its limit of traces (%d, or 1 GiB), and writes no more; "
            "make trace_every longer",
            MOST_FILES_A_LAUNCH);
    }
}

void th_write_trace(th_spans *spans, th_gauges *gauges, th_group *group, th_logs *logs) {
    th_trace *trace = spans->trace;
    trace->on = false;
    trace->takes_spans = false;
    page out = {.process = group->rank + 1, .shift_ns = shift_to_rank_zero(group, spans->clock)};
    add_titles(spans, &out);
    add_slices(spans, &out, logs->progress->step);
    if (gauges) {
        add_counters(gauges, &out, trace->began_ns);
    }
    th_part own = {out.text.data, out.text.failed ? 0 : out.text.length};
    th_part *parts = NULL;
    th_gather(group, own, &parts, &(th_error){""}); /* without memory there is only no trace */
    if (parts) {
        post_file(logs, parts, group->ranks);
    }
    count_file(spans, group, own.bytes);
    free(parts);
    th_buffer_free(&out.text);
}
