/* The report's section of samples: the last that each run made. */
#include "logs/log_reader.h"
#include "logs/outputs.h"
#include "report.h"

enum {
    MOST_BYTES = 16384
};

static void find_last_in(const char *path, th_buffer *text, int64_t *step) {
    th_log_reader log;
    th_slice payload;
    bool opened = th_log_reader_open(&log, path, 0);
    while (opened && th_read_event(&log, &payload) == TH_READ_ITEM) {
        th_event event = th_event_read(payload);
        th_event_value value;
        if (th_event_next_value(&event.summary, &value) && value.kind == TH_TEXT_VALUE &&
            value.tag.length == strlen("samples") &&
            memcmp(value.tag.data, "samples", value.tag.length) == 0) {
            text->length = 0;
            th_buffer_add(text, value.text.data,
                          value.text.length < MOST_BYTES ? value.text.length : MOST_BYTES);
            *step = event.when.step;
        }
    }
    th_log_reader_close(&log);
}

static void find_last(const char *folder, th_buffer *text, int64_t *step) {
    th_names names;
    th_list_folder(folder, &names);
    for (size_t i = names.count; i-- > 0 && text->length == 0;) {
        if (th_is_own_event_file(th_name_at(&names, i))) {
            find_last_in(th_join(folder, th_name_at(&names, i)).text, text, step);
        }
    }
    th_names_free(&names);
}

/* The Markdown is as th_sample writes it: a bold label and a fenced block for each part, and a rule
 * between samples. */
static void add_parts(th_buffer *page, char *markdown) {
    const char *fence = NULL;
    const char *gap = "";
    th_buffer_add_text(page, "<dl>");
    for (char *line = strsep(&markdown, "\n"); line; line = strsep(&markdown, "\n")) {
        if (fence ? strcmp(line, fence) == 0 : line[0] == '`') {
            th_buffer_add_text(page, fence ? "</dd>" : "<dd>");
            fence = fence ? NULL : line;
            gap = "";
        } else if (fence) {
            th_buffer_add_text(page, gap);
            add_html(page, line);
            gap = "\n";
        } else if (strcmp(line, "---") == 0) {
            th_buffer_add_text(page, "</dl><dl>");
        } else if (line[0]) {
            line += strspn(line, "*");
            line[strcspn(line, ":*")] = '\0';
            th_buffer_add_text(page, "<dt>");
            add_html(page, line);
            th_buffer_add_text(page, "</dt>");
        }
    }
    th_buffer_add_text(page, fence ? "</dd></dl>" : "</dl>");
}

void add_samples(th_buffer *page, shown_runs runs) {
    const char *heading = "<h2>Samples</h2>";
    for (size_t run = 0; run < runs.count; run++) {
        th_buffer text = {0};
        int64_t step = 0;
        find_last(runs.items[run].folder, &text, &step);
        if (text.length > 0) {
            th_buffer_print(page, "%s<div class='card'>", heading);
            add_run_name(page, runs, run);
            th_buffer_print(page, " <small>at step %lld</small>", (long long)step);
            add_parts(page, (char *)th_buffer_text(&text));
            th_buffer_add_text(page, "</div>\n");
            heading = "";
        }
        th_buffer_free(&text);
    }
}
