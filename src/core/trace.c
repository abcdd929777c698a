#include "core/trace.h"

#include <math.h>
#include <stdlib.h>

#include "core/run.h"
#include "formats/number.h"

#define MOST_BYTES_A_LAUNCH ((uint64_t)1 << 30)

enum {
    MOST_FILES_A_LAUNCH = 1000,
    MOST_EVENTS = 200000, /* in a step, shared among the ranks */
    LEAST_EVENTS_A_RANK = 16,
    LIBRARY_TRACK = 0
};

typedef struct event {
    const char *name;
    int track;
    int64_t began_ns;
    int64_t ended_ns;
} event;

static bool has_detail(const th_run *run, const char *levels) {
    return th_matches(levels, run->settings.options.trace_detail);
}

void th_trace_begin(th_run *run) {
    th_trace *trace = &run->trace;
    if (trace->on || trace->full || run->settings.options.read_only) {
        return;
    }
    trace->on = true;
    trace->began_ns = th_now(run);
    trace->phase_began_ns = trace->began_ns;
    trace->takes_spans = has_detail(run, "spans, full");
}

void th_trace_add(th_run *run, int track, const char *name, int64_t began_ns, int64_t ended_ns) {
    th_trace *trace = &run->trace;
    size_t most = MOST_EVENTS / (size_t)run->comm.ranks + LEAST_EVENTS_A_RANK;
    pthread_mutex_lock(&trace->mutex);
    if (TH_ITEM_COUNT(event, trace->events) < most) {
        th_buffer_add(&trace->events, &(event){name, track, began_ns, ended_ns}, sizeof(event));
    } else {
        trace->dropped++;
    }
    pthread_mutex_unlock(&trace->mutex);
}

void th_trace_phase(th_run *run, th_doing ended) {
    static const char *const names[TH_CLOSING + 1] = {
        [TH_EVALUATING] = "evaluation", [TH_MAKING_SAMPLES] = "samples",
        [TH_RUNNING_HOOKS] = "hooks",   [TH_WAITING_FOR_RANKS] = "agreement",
        [TH_REPORTING] = "logging",     [TH_SAVING] = "checkpoint"};
    int64_t now_ns = th_now(run);
    if (names[ended]) {
        th_trace_add(run, LIBRARY_TRACK, names[ended], run->trace.phase_began_ns, now_ns);
    }
    run->trace.phase_began_ns = now_ns;
}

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

static void add_titles(const th_run *run, page *out) {
    char title[32];
    th_format(title, sizeof title, "rank %d", run->comm.rank);
    add_title(out, "process_name", LIBRARY_TRACK, title);
    add_title(out, "thread_name", LIBRARY_TRACK, "trainhooks");
    for (const th_track *track = run->spans.tracks; track; track = track->next) {
        th_format(title, sizeof title, "thread %d", track->number);
        const char *thread = th_is_loop_track(track) ? "loop" : title;
        add_title(out, "thread_name", track->number,
                  track->root.name[0] ? track->root.name : thread);
    }
}

static void begin_slice(page *out, event slice) {
    begin_event(out, slice.name, 'X', slice.track);
    add_microseconds(out, "ts", slice.began_ns + out->shift_ns);
    add_microseconds(out, "dur", slice.ended_ns - slice.began_ns);
}

static void add_slices(th_run *run, page *out, int64_t ended_ns) {
    th_trace *trace = &run->trace;
    char name[32];
    th_format(name, sizeof name, "step %lld", (long long)run->progress.step);
    begin_slice(out, (event){name, LIBRARY_TRACK, trace->began_ns, ended_ns});
    pthread_mutex_lock(&trace->mutex);
    th_buffer_print(&out->text, ",\"args\":{\"step\":%lld,\"dropped_spans\":%lld}}",
                    (long long)run->progress.step, (long long)trace->dropped);
    for (size_t i = 0; i < TH_ITEM_COUNT(event, trace->events); i++) {
        event slice = TH_ITEMS(event, trace->events)[i];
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
        th_warn(run, "a trace holds %d events of all ranks, so some spans are left out",
                MOST_EVENTS);
    }
}

static void add_counter(page *out, const char *prefix, const th_figure *figure, int64_t time_ns) {
    begin_event(out, prefix, 'C', LIBRARY_TRACK);
    add_microseconds(out, "ts", time_ns + out->shift_ns);
    th_buffer_add_text(&out->text, ",\"args\":{");
    th_json_add_text(&out->text, figure->name);
    th_buffer_add_text(&out->text, ":");
    th_add_json_number(&out->text, figure->value);
    th_buffer_add_text(&out->text, "}}");
}

static void add_counters(th_run *run, page *out) {
    for (size_t i = 0; i < run->gauges.count; i++) {
        th_buffer figures = {0};
        th_copy_figures(run, &run->gauges.items[i], &figures);
        for (size_t j = 0; j < TH_ITEM_COUNT(th_figure, figures); j++) {
            const th_figure *figure = &TH_ITEMS(th_figure, figures)[j];
            if (isfinite(figure->value)) {
                add_counter(out, run->gauges.items[i].prefix, figure, run->trace.began_ns);
            }
        }
        th_buffer_free(&figures);
    }
}

/* Hosts' clocks differ, but all ranks leave a collective at nearly the same moment. */
static int64_t shift_to_rank_zero(th_run *run) {
    th_all_reduce(run, &(double){0}, 1, TH_MAX);
    int64_t own_ns = th_now(run);
    int64_t first_ns = own_ns;
    th_broadcast(run, &first_ns, sizeof first_ns, 0);
    return first_ns - own_ns;
}

static void post_file(th_run *run, const th_part *parts) {
    th_buffer file = {0};
    for (int rank = 0; rank < run->comm.ranks; rank++) {
        th_buffer_add(&file, parts[rank].data, parts[rank].bytes);
    }
    th_buffer_add_text(&file, "\n]\n");
    if (!file.failed && file.data[0] == ',') {
        char name[64];
        file.data[0] = '[';
        th_format(name, sizeof name, "%s.json", th_step_folder_name(run->progress.step).text);
        th_post(run, (th_record){.kind = TH_RECORD_TRACE,
                                 .name = name,
                                 .data = file.data,
                                 .bytes = file.length});
    }
    th_buffer_free(&file);
}

static void count_file(th_run *run, const th_part *parts) {
    th_trace *trace = &run->trace;
    for (int rank = 0; rank < run->comm.ranks; rank++) {
        trace->bytes += parts[rank].bytes;
    }
    trace->full = ++trace->files == MOST_FILES_A_LAUNCH || trace->bytes >= MOST_BYTES_A_LAUNCH;
    if (trace->full && run->comm.rank == 0) {
        th_warn(run,
                "this launch has written its limit of traces (%d, or 1 GiB), and writes no more; "
                "make trace_every longer",
                MOST_FILES_A_LAUNCH);
    }
}

void th_trace_note(th_run *run) {
    char note[160];
    th_format(note, sizeof note,
              "This step's trace is `" TH_TRACE_FOLDER "/%s.json`. Open it in Perfetto.",
              th_step_folder_name(run->progress.step).text);
    th_text(run, "trace", note);
}

void th_trace_end(th_run *run) {
    th_trace *trace = &run->trace;
    th_trace_phase(run, run->activity.doing);
    int64_t ended_ns = trace->phase_began_ns;
    trace->on = false;
    trace->takes_spans = false;
    page out = {.process = run->comm.rank + 1, .shift_ns = shift_to_rank_zero(run)};
    add_titles(run, &out);
    add_slices(run, &out, ended_ns);
    if (has_detail(run, "full")) {
        add_counters(run, &out);
    }
    th_error ignored; /* without memory there is only no trace */
    th_part *parts =
        th_gather_parts(run, out.text.data, out.text.failed ? 0 : out.text.length, &ignored);
    if (parts && run->comm.rank == 0) {
        post_file(run, parts);
    }
    if (parts) {
        count_file(run, parts);
    }
    free(parts);
    th_buffer_free(&out.text);
    run->step_start_ns += th_now(run) - ended_ns; /* writing a trace is no part of the next step */
}
