/* trainhooks export. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "system/terminal.h"
#include "table.h"

enum {
    JSONL_FLAG,
    METRICS_FLAG
};

typedef struct exported_column {
    const char *name;
    column *values;
    th_buffer json_name; /* in quotes */
} exported_column;

typedef struct output {
    exported_column *columns;
    size_t count;
} output;

static void add_heading(th_buffer *text, const char *name) {
    th_buffer safe = {0};
    /* A spreadsheet would take these for the start of a formula. */
    th_buffer_add_text(&safe,
                       strchr("=+-@", *th_skip_spaces(name)) || strchr("\t\r", name[0]) ? "'" : "");
    (isatty(STDOUT_FILENO) ? th_add_printable : th_buffer_add_text)(&safe, name);
    const char *quote = strpbrk(th_buffer_text(&safe), ",;\"\r\n\t") ? "\"" : "";
    th_buffer_print(text, ",%s", quote);
    for (const char *letter = th_buffer_text(&safe); *letter; letter++) {
        th_buffer_add(text, *letter == '"' ? "\"\"" : letter, *letter == '"' ? 2 : 1);
    }
    th_buffer_add_text(text, quote);
    th_buffer_free(&safe);
}

static output choose_columns(const table *all) {
    size_t total = TH_ITEM_COUNT(column, all->columns);
    output out = {.columns = allocate(total, sizeof(exported_column))};
    for (size_t i = 0; i < total; i++) {
        column *values = &TH_ITEMS(column, all->columns)[i];
        if (values->wanted) {
            exported_column *chosen = &out.columns[out.count++];
            chosen->name = name_of(&all->reader, i);
            chosen->values = values;
            th_json_add_text(&chosen->json_name, chosen->name);
            require_memory(&chosen->json_name);
        }
    }
    return out;
}

static void free_output(output *out) {
    for (size_t i = 0; i < out->count; i++) {
        th_buffer_free(&out->columns[i].json_name);
    }
    free(out->columns);
}

/* Returns -1 after the last row. */
static int64_t next_step(const output *out) {
    int64_t step = -1;
    for (size_t i = 0; i < out->count; i++) {
        const cell *next = next_cell(out->columns[i].values);
        if (next && (step < 0 || next->step < step)) {
            step = next->step;
        }
    }
    return step;
}

static void add_csv_row(th_buffer *line, const output *out, int64_t step) {
    th_buffer_print(line, "%lld", (long long)step);
    for (size_t i = 0; i < out->count; i++) {
        const char *number = take_number(out->columns[i].values, step);
        th_buffer_add_text(line, ",");
        th_buffer_add_text(line, number ? number : "");
    }
}

static void add_json_row(th_buffer *line, const output *out, int64_t step) {
    th_buffer_print(line, "{\"step\": %lld", (long long)step);
    for (size_t i = 0; i < out->count; i++) {
        const char *number = take_number(out->columns[i].values, step);
        if (number) {
            /* JSON has no NaN or infinities, so they are strings. */
            const char *quote = th_is_digit(number[strlen(number) - 1]) ? "" : "\"";
            th_buffer_print(line, ", %s: %s%s%s", th_buffer_text(&out->columns[i].json_name), quote,
                            number, quote);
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

static void write_rows(const output *out, bool jsonl) {
    th_buffer line = {0};
    if (!jsonl) {
        th_buffer_add_text(&line, "step");
        for (size_t i = 0; i < out->count; i++) {
            add_heading(&line, out->columns[i].name);
        }
        write_line(&line);
    }
    for (int64_t step = next_step(out); step >= 0 && !ferror(stdout); step = next_step(out)) {
        (jsonl ? add_json_row : add_csv_row)(&line, out, step);
        write_line(&line);
    }
    th_buffer_free(&line);
}

static int run(const arguments *given) {
    table all = {.metrics = given->values[METRICS_FLAG]};
    output out = {0};
    th_error error;
    bool ok = read_table(&all, given->words[0], &error);
    if (ok) {
        out = choose_columns(&all);
        ok = out.count > 0 || !all.metrics ||
             th_set_error(&error, "no metric in %s matches \"%s\"", given->words[0], all.metrics);
    }
    if (ok) {
        write_rows(&out, given->values[JSONL_FLAG]);
    }
    int code = ok ? all.reader.damaged : complain(EXIT_FAILURE, "%s", error.message);
    free_output(&out);
    free_table(&all);
    return code;
}

const command export_command = {
    .name = "export",
    .takes = TAKES_ONE_FOLDER,
    .words = "DIR",
    .summary = "Write a run's scalars as CSV",
    .details = "There is a row a step and a column a metric. It also reads the event files of "
               "PyTorch and\n"
               "TensorFlow, with a subfolder's name in front. After damage it writes the rest, and "
               "exits 1.",
    .example = "trainhooks export runs/mlp --metrics 'loss, eval/*' > curves.csv",
    .flags = {{"jsonl", 0, NULL, "JSON Lines, an object a step"},
              {"metrics", 'm', "NAMES", "only these; * matches anything"}},
    .run = run};
