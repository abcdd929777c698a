/* The report's section of samples: the last that each run made.
 *
 * A step's samples are an event each, followed by one text of them all for TensorBoard. Where the
 * text stands alone, as in the folders of earlier releases, it is shown as it is. */
#include "formats/events.h"
#include "logs/log_reader.h"
#include "logs/outputs.h"
#include "report.h"

enum {
    MOST_BYTES = 32768 /* of HTML, after which a step's samples are cut short */
};

typedef struct step_samples {
    int64_t step;
    th_buffer html;
} step_samples;

static void add_html_slice(th_buffer *page, th_slice text) {
    th_buffer copy = {0};
    th_buffer_add(&copy, text.data, text.length);
    add_html(page, th_buffer_text(&copy));
    th_buffer_free(&copy);
}

static void add_part(step_samples *self, const char *label, th_slice text) {
    size_t room = self->html.length < MOST_BYTES ? MOST_BYTES - self->html.length : 0;
    th_slice shown = {text.data, text.length < room ? text.length : room};
    th_buffer_print(&self->html, "<dt>%s</dt><dd>", label);
    add_html_slice(&self->html, shown);
    th_buffer_add_text(&self->html, shown.length < text.length ? "...</dd>" : "</dd>");
}

static void add_sample(step_samples *self, th_slice parts) {
    static const char *const labels[] = {"input", "target", "prediction"};
    if (self->html.length >= MOST_BYTES) {
        return;
    }
    th_proto_field part;
    th_buffer_add_text(&self->html, "<dl>");
    while (th_proto_next(&parts, &part)) {
        if (part.type == TH_WIRE_BYTES && part.number >= 1 && part.number <= TH_COUNT_OF(labels)) {
            add_part(self, labels[part.number - 1], part.bytes);
        }
    }
    th_buffer_add_text(&self->html, "</dl>");
}

static bool is_text_of_samples(const th_event_value *value) {
    return value->kind == TH_TEXT_VALUE && value->tag.length == strlen("samples") &&
           memcmp(value->tag.data, "samples", value->tag.length) == 0;
}

/* Gathers a step's samples in `pending`, and moves them to `last` when their text comes. */
static void take_event(th_event event, step_samples *pending, step_samples *last) {
    th_event_value value;
    if (!th_event_next_value(&event.summary, &value)) {
        return;
    }
    if (event.when.step != pending->step) {
        th_buffer_free(&pending->html);
        *pending = (step_samples){.step = event.when.step};
    }
    if (value.kind == TH_SAMPLE_VALUE) {
        add_sample(pending, value.text);
    } else if (is_text_of_samples(&value)) {
        if (pending->html.length == 0) {
            th_buffer_add_text(&pending->html, "<pre>");
            add_html_slice(&pending->html, value.text);
            th_buffer_add_text(&pending->html, "</pre>");
        }
        th_buffer_free(&last->html);
        *last = *pending;
        *pending = (step_samples){0};
    }
}

static void find_last_in(const char *path, step_samples *last) {
    th_log_reader log;
    th_slice payload;
    step_samples pending = {0};
    bool opened = th_log_reader_open(&log, path, 0);
    while (opened && th_read_event(&log, &payload) == TH_READ_ITEM) {
        take_event(th_event_read(payload), &pending, last);
    }
    th_buffer_free(&pending.html);
    th_log_reader_close(&log);
}

static step_samples find_last(const char *folder) {
    step_samples last = {0};
    th_names names;
    th_list_folder(folder, &names);
    for (size_t i = names.count; i-- > 0 && last.html.length == 0;) {
        if (th_is_own_event_file(th_name_at(&names, i))) {
            find_last_in(th_join(folder, th_name_at(&names, i)).text, &last);
        }
    }
    th_names_free(&names);
    return last;
}

void add_samples(th_buffer *page, shown_runs runs) {
    const char *heading = "<h2>Samples</h2>";
    for (size_t run = 0; run < runs.count; run++) {
        step_samples last = find_last(runs.items[run].folder);
        if (last.html.length > 0) {
            th_buffer_print(page, "%s<div class='card'>", heading);
            add_run_name(page, runs, run);
            th_buffer_print(page, " <small>at step %lld</small>", (long long)last.step);
            th_buffer_print(page, "%s</div>\n", th_buffer_text(&last.html));
            heading = "";
        }
        th_buffer_free(&last.html);
    }
}
