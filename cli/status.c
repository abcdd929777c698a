/* trainhooks status. */
#include <stdio.h>
#include <stdlib.h>

#include "addresses.h"
#include "sweep.h"
#include "system/terminal.h"

enum {
    JSON_FLAG,
    MOST_TEXT_BYTES = 60
};

static const char *const headings[] = {"RUN", "STATE", "STEP", "RATE", "LEFT", "BEST"};

/* `cells` is of th_buffer, row after row. */
static void add_cell(th_buffer *cells, const char *text) {
    th_buffer cell = {0};
    th_add_printable(&cell, text);
    th_buffer_add(cells, &cell, sizeof cell);
    require_memory(cells);
}

static void add_status_cell(th_buffer *cells, void (*add)(th_buffer *, const th_status *),
                            const th_status *status) {
    th_buffer text = {0};
    add(&text, status);
    add_cell(cells, th_buffer_text(&text));
    th_buffer_free(&text);
}

static void add_headings(th_buffer *cells, json_t *differing) {
    for (size_t i = 0; i < TH_COUNT_OF(headings); i++) {
        add_cell(cells, headings[i]);
    }
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach(differing, name, unused) {
        add_cell(cells, name);
    }
}

static void add_row(th_buffer *cells, const sweep_run *run, json_t *differing) {
    add_cell(cells, with_addresses(run->folder).text);
    add_cell(cells, run->status.launch.state);
    add_status_cell(cells, add_steps, &run->status);
    add_status_cell(cells, add_rate, &run->status);
    add_status_cell(cells, add_time_left, &run->status);
    add_status_cell(cells, add_best, &run->status);
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach(differing, name, unused) {
        th_buffer text = {0};
        add_parameter_text(&text, json_object_get(run->hyperparameters, name), MOST_TEXT_BYTES);
        add_cell(cells, th_buffer_text(&text));
        th_buffer_free(&text);
    }
}

static void print_cells(th_buffer *cells, size_t count, size_t columns) {
    size_t *widths = allocate(columns, sizeof *widths);
    for (size_t i = 0; i < count; i++) {
        size_t width = th_text_width(th_buffer_text(&cells[i]));
        widths[i % columns] = width > widths[i % columns] ? width : widths[i % columns];
    }
    for (size_t i = 0; i < count; i++) {
        const char *text = th_buffer_text(&cells[i]);
        bool last = i % columns == columns - 1;
        printf("%s%*s", text, last ? 0 : (int)(widths[i % columns] - th_text_width(text)) + 2,
               last ? "\n" : "");
    }
    free(widths);
}

static void print_table(sweep *all) {
    json_t *differing = differing_hyperparameters(all);
    th_buffer cells = {0};
    rank_sweep(all);
    add_headings(&cells, differing);
    for (size_t i = 0; i < all->count; i++) {
        add_row(&cells, &all->runs[i], differing);
    }
    size_t count = TH_ITEM_COUNT(th_buffer, cells);
    print_cells(TH_ITEMS(th_buffer, cells), count,
                TH_COUNT_OF(headings) + json_object_size(differing));
    for (size_t i = 0; i < count; i++) {
        th_buffer_free(&TH_ITEMS(th_buffer, cells)[i]);
    }
    th_buffer_free(&cells);
    json_decref(differing);
}

/* The file's own object, with the folder's name and the true state. */
static json_t *describe(const char *folder, const th_status *status) {
    th_buffer text = {0};
    th_error ignored;
    th_read_file(th_join(folder, TH_STATUS_FILE).text, TH_MAX_STATUS_BYTES, &text);
    json_t *fields = th_json_parse(th_buffer_text(&text), text.length, 0, &ignored);
    json_t *object = json_pack("{s:o}", "dir", th_json_text(with_addresses(folder).text));
    json_object_update_new(object, fields);
    if (is_in_state(status, "dead")) {
        json_object_update_new(object,
                               json_pack("{s:s, s:s, s:n}", "state", status->launch.state, "reason",
                                         status->launch.reason.message, "seconds_left"));
    }
    th_buffer_free(&text);
    return object;
}

static void print_json(const sweep *all) {
    json_t *objects = json_array();
    for (size_t i = 0; i < all->count; i++) {
        const sweep_run *each = &all->runs[i];
        json_t *object = describe(each->folder, &each->status);
        json_object_set(object, "hyperparameters", each->hyperparameters);
        json_array_append_new(objects, object);
    }
    json_dumpf(objects, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    printf("\n");
    json_decref(objects);
}

static int run(const arguments *given) {
    sweep all = {.runs = allocate((size_t)given->count, sizeof(sweep_run))};
    int code = EXIT_SUCCESS;
    for (char **folder = given->words; *folder; folder++) {
        th_error error;
        if (!add_to_sweep(&all, *folder, &error)) {
            code = complain(EXIT_FAILURE, "%s", error.message);
        }
    }
    if (given->values[JSON_FLAG]) {
        print_json(&all);
    } else if (all.count > 0) {
        print_table(&all);
    }
    free_sweep(&all);
    return code;
}

const command status_command = {
    .name = "status",
    .takes = TAKES_FOLDERS,
    .words = "DIR...",
    .summary = "Show where runs stand",
    .details = "A state is running, finished, stopped, failed, or dead: the process died without "
               "closing the run.\n"
               "The best score comes first, and each hyperparameter that differs gets a column.",
    .example = "trainhooks status runs/*",
    .flags = {{"json", 0, NULL,
               "a list with each run's status.json, \"dir\" and \"hyperparameters\""}},
    .run = run};
