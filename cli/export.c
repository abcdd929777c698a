/* trainhooks export. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "addresses.h"
#include "system/terminal.h"
#include "table.h"

enum {
    JSONL_FLAG,
    METRICS_FLAG
};

typedef struct exported_column {
    th_buffer name;
    th_buffer json_name; /* in quotes */
    column *values;      /* in the run that is being written */
} exported_column;

typedef struct output {
    bool is_jsonl;
    bool names_runs;
    th_buffer columns; /* of exported_column: the metrics of all runs */
    json_t *places;    /* each metric's name, with its place among those */
    column absent;     /* the values of a metric that a run lacks */
} output;

static void add_csv_text(th_buffer *text, const char *name) {
    th_buffer safe = {0};
    /* A spreadsheet would take these for the start of a formula. */
    th_buffer_add_text(&safe,
                       strchr("=+-@", *th_skip_spaces(name)) || strchr("\t\r", name[0]) ? "'" : "");
    (isatty(STDOUT_FILENO) ? th_add_printable : th_buffer_add_text)(&safe, name);
    const char *quote = strpbrk(th_buffer_text(&safe), ",;\"\r\n\t") ? "\"" : "";
    th_buffer_add_text(text, quote);
    for (const char *letter = th_buffer_text(&safe); *letter; letter++) {
        th_buffer_add(text, *letter == '"' ? "\"\"" : letter, *letter == '"' ? 2 : 1);
    }
    th_buffer_add_text(text, quote);
    th_buffer_free(&safe);
}

static size_t column_count(const output *out) {
    return TH_ITEM_COUNT(exported_column, out->columns);
}

static exported_column *column_at(const output *out, size_t place) {
    return &TH_ITEMS(exported_column, out->columns)[place];
}

static void add_columns(output *out, const table *run) {
    for (size_t i = 0; i < TH_ITEM_COUNT(column, run->columns); i++) {
        const char *name = name_of(&run->reader, i);
        if (TH_ITEMS(column, run->columns)[i].wanted && !json_object_get(out->places, name)) {
            exported_column added = {0};
            th_buffer_add_text(&added.name, name);
            json_object_set_new(out->places, name, json_integer((json_int_t)column_count(out)));
            th_buffer_add(&out->columns, &added, sizeof added);
            require_memory(&out->columns);
        }
    }
}

/* A metric that is called "run" gives way to the column that names the runs. */
static void settle_names(output *out) {
    for (size_t i = 0; i < column_count(out); i++) {
        th_buffer *name = &column_at(out, i)->name;
        bool clashes = out->names_runs && strcmp(th_buffer_text(name), "run") == 0;
        while (clashes && json_object_get(out->places, th_buffer_text(name))) {
            th_buffer_add_text(name, "_");
            require_memory(name);
        }
        th_json_add_text(&column_at(out, i)->json_name, th_buffer_text(name));
        require_memory(&column_at(out, i)->json_name);
    }
}

static void point_columns_at(output *out, const table *run) {
    for (size_t i = 0; i < column_count(out); i++) {
        column_at(out, i)->values = &out->absent;
    }
    for (size_t i = 0; i < TH_ITEM_COUNT(column, run->columns); i++) {
        const json_t *place = json_object_get(out->places, name_of(&run->reader, i));
        if (place) {
            column_at(out, (size_t)json_integer_value(place))->values =
                &TH_ITEMS(column, run->columns)[i];
        }
    }
}

static void free_output(output *out) {
    for (size_t i = 0; i < column_count(out); i++) {
        th_buffer_free(&column_at(out, i)->name);
        th_buffer_free(&column_at(out, i)->json_name);
    }
    th_buffer_free(&out->columns);
    json_decref(out->places);
}

/* Returns -1 after the last row. */
static int64_t next_step(const output *out) {
    int64_t step = -1;
    for (size_t i = 0; i < column_count(out); i++) {
        const cell *next = next_cell(column_at(out, i)->values);
        if (next && (step < 0 || next->step < step)) {
            step = next->step;
        }
    }
    return step;
}

static void add_csv_row(th_buffer *line, const output *out, int64_t step) {
    th_buffer_print(line, "%lld", (long long)step);
    for (size_t i = 0; i < column_count(out); i++) {
        const char *number = take_number(column_at(out, i)->values, step);
        th_buffer_add_text(line, ",");
        th_buffer_add_text(line, number ? number : "");
    }
}

static void add_json_row(th_buffer *line, const output *out, int64_t step) {
    th_buffer_print(line, "\"step\": %lld", (long long)step);
    for (size_t i = 0; i < column_count(out); i++) {
        const char *number = take_number(column_at(out, i)->values, step);
        if (number) {
            /* JSON has no NaN or infinities, so they are strings. */
            const char *quote = th_is_digit(number[strlen(number) - 1]) ? "" : "\"";
            th_buffer_print(line, ", %s: %s%s%s", th_buffer_text(&column_at(out, i)->json_name),
                            quote, number, quote);
        }
    }
    th_buffer_add_text(line, "}");
}

/* Leaves `line` empty. */
static void write_line(th_buffer *line) {
    require_memory(line);
    puts(th_buffer_text(line));
    line->length = 0;
}

static void write_headings(const output *out) {
    th_buffer line = {0};
    th_buffer_add_text(&line, out->names_runs ? "run,step" : "step");
    for (size_t i = 0; i < column_count(out); i++) {
        th_buffer_add_text(&line, ",");
        add_csv_text(&line, th_buffer_text(&column_at(out, i)->name));
    }
    write_line(&line);
    th_buffer_free(&line);
}

/* What each of a run's rows has before its step. */
static void add_opening(th_buffer *text, const output *out, const char *folder) {
    th_buffer_add_text(text, out->is_jsonl ? "{" : "");
    if (out->names_runs && out->is_jsonl) {
        th_buffer_add_text(text, "\"run\": ");
        th_json_add_text(text, folder);
        th_buffer_add_text(text, ", ");
    } else if (out->names_runs) {
        add_csv_text(text, folder);
        th_buffer_add_text(text, ",");
    }
    require_memory(text);
}

static void write_rows(output *out, const table *run) {
    th_buffer opening = {0};
    th_buffer line = {0};
    add_opening(&opening, out, with_addresses(run->reader.folder).text);
    point_columns_at(out, run);
    for (int64_t step = next_step(out); step >= 0 && !ferror(stdout); step = next_step(out)) {
        th_buffer_add_text(&line, th_buffer_text(&opening));
        (out->is_jsonl ? add_json_row : add_csv_row)(&line, out, step);
        write_line(&line);
    }
    th_buffer_free(&opening);
    th_buffer_free(&line);
}

static void write_runs(output *out, const table *runs, size_t count) {
    settle_names(out);
    if (!out->is_jsonl) {
        write_headings(out);
    }
    for (size_t i = 0; i < count; i++) {
        write_rows(out, &runs[i]);
    }
}

static int run(const arguments *given) {
    const char *metrics = given->values[METRICS_FLAG];
    size_t count = (size_t)given->count;
    table *runs = allocate(count, sizeof *runs);
    output out = {
        .is_jsonl = given->values[JSONL_FLAG], .names_runs = count > 1, .places = json_object()};
    bool has_any = false;
    bool is_whole = true;
    for (size_t i = 0; i < count; i++) {
        th_error error;
        runs[i].metrics = metrics;
        bool is_read =
            read_table(&runs[i], given->words[i], &error) || complain(false, "%s", error.message);
        has_any |= is_read;
        is_whole &= is_read && !runs[i].reader.damaged;
        add_columns(&out, &runs[i]);
    }
    if (has_any && metrics && column_count(&out) == 0) {
        is_whole = complain(false, "no metric in %s matches \"%s\"",
                            count > 1 ? "these runs" : given->words[0], metrics);
    } else if (has_any) {
        write_runs(&out, runs, count);
    }
    for (size_t i = 0; i < count; i++) {
        free_table(&runs[i]);
    }
    free(runs);
    free_output(&out);
    return is_whole ? EXIT_SUCCESS : EXIT_FAILURE;
}

const command export_command = {
    .name = "export",
    .takes = TAKES_FOLDERS,
    .words = "DIR...",
    .summary = "Write runs' scalars as CSV",
    .details = "There is a row a step and a column a metric. It also reads the event files of "
               "PyTorch and\n"
               "TensorFlow, with a subfolder's name in front. After damage it writes the rest, and "
               "exits 1.\n"
               "With several runs, a first column \"run\" names the folder.",
    .example = "trainhooks export runs/mlp --metrics 'loss, eval/*' > curves.csv",
    .flags = {{"jsonl", 0, NULL, "JSON Lines, an object a step"},
              {"metrics", 'm', "NAMES", "only these; * matches anything"}},
    .run = run};
