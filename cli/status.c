/* trainhooks status. */
#include <stdio.h>
#include <stdlib.h>

#include "folder.h"
#include "system/json.h"
#include "system/terminal.h"

enum {
    COLUMNS = 6
};

static void add_cell(th_buffer *cell, void (*add)(th_buffer *, const th_status *),
                     const th_status *status) {
    th_buffer text = {0};
    add(&text, status);
    th_add_printable(cell, th_buffer_text(&text));
    th_buffer_free(&text);
}

static void fill_row(th_buffer *cells, const char *folder, const th_status *status) {
    th_add_printable(&cells[0], folder);
    th_add_printable(&cells[1], status->launch.state);
    add_cell(&cells[2], add_steps, status);
    add_cell(&cells[3], add_rate, status);
    add_cell(&cells[4], add_time_left, status);
    add_cell(&cells[5], add_best, status);
}

static void print_table(th_buffer *cells, size_t rows) {
    size_t widths[COLUMNS] = {0};
    for (size_t i = 0; i < rows * COLUMNS; i++) {
        size_t width = th_text_width(th_buffer_text(&cells[i]));
        widths[i % COLUMNS] = width > widths[i % COLUMNS] ? width : widths[i % COLUMNS];
    }
    for (size_t i = 0; i < rows * COLUMNS; i++) {
        const char *text = th_buffer_text(&cells[i]);
        bool last = i % COLUMNS == COLUMNS - 1;
        printf("%s%*s", text, last ? 0 : (int)(widths[i % COLUMNS] - th_text_width(text)) + 2,
               last ? "\n" : "");
    }
}

/* The file's own object, with the folder's name and the true state. */
static json_t *describe(const char *folder, const th_status *status) {
    th_buffer text = {0};
    th_error ignored;
    th_read_file(th_join(folder, TH_STATUS_FILE).text, TH_MAX_STATUS_BYTES, &text);
    json_t *fields = th_json_parse(th_buffer_text(&text), text.length, 0, &ignored);
    json_t *object = json_pack("{s:o}", "dir", th_json_text(folder));
    json_object_update_new(object, fields);
    if (is_in_state(status, "dead")) {
        json_object_update_new(object,
                               json_pack("{s:s, s:s, s:n}", "state", status->launch.state, "reason",
                                         status->launch.reason.message, "seconds_left"));
    }
    th_buffer_free(&text);
    return object;
}

static int run(const arguments *given) {
    static const char *const headings[COLUMNS] = {"RUN", "STATE", "STEP", "RATE", "LEFT", "BEST"};
    th_buffer *cells = allocate((size_t)(given->count + 1) * COLUMNS, sizeof(th_buffer));
    json_t *objects = json_array();
    size_t rows = 1;
    int code = EXIT_SUCCESS;
    for (size_t i = 0; i < COLUMNS; i++) {
        th_buffer_add_text(&cells[i], headings[i]);
    }
    for (char **folder = given->words; *folder; folder++) {
        th_status status;
        th_error error;
        if (read_run_status(*folder, &status, &error)) {
            fill_row(&cells[rows++ * COLUMNS], *folder, &status);
            json_array_append_new(objects, describe(*folder, &status));
        } else {
            code = complain(EXIT_FAILURE, "%s", error.message);
        }
    }
    if (given->values[0]) {
        json_dumpf(objects, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
        printf("\n");
    } else if (rows > 1) {
        print_table(cells, rows);
    }
    for (size_t i = 0; i < rows * COLUMNS; i++) {
        th_buffer_free(&cells[i]);
    }
    free(cells);
    json_decref(objects);
    return code;
}

const command status_command = {
    .name = "status",
    .takes = TAKES_FOLDERS,
    .words = "DIR...",
    .summary = "Show where runs stand",
    .details = "A state is running, finished, stopped, failed, or dead: the process died without "
               "closing the run.",
    .example = "trainhooks status runs/*",
    .flags = {{"json", 0, NULL, "a list with each run's status.json and \"dir\""}},
    .run = run};
