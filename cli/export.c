/* trainhooks export. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "formats/number.h"
#include "system/terminal.h"
#include "system/threads.h"
#include "table.h"

enum {
    JSONL_FLAG,
    METRICS_FLAG
};

enum {
    THREADS = 4,
    CELLS_A_PIECE = 1 << 15
};

typedef struct output {
    bool jsonl;
    column **columns;
    th_buffer *keys; /* for JSON Lines */
    size_t count;
    size_t row_room;
    th_buffer heading;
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

static void choose_columns(output *out, const table *all) {
    size_t total = TH_ITEM_COUNT(column, all->columns);
    out->columns = allocate(total, sizeof(column *));
    out->keys = allocate(total, sizeof(th_buffer));
    th_buffer_add_text(&out->heading, out->jsonl ? "" : "step");
    for (size_t i = 0; i < total; i++) {
        column *each = &TH_ITEMS(column, all->columns)[i];
        if (each->wanted && out->jsonl) {
            th_buffer_add_text(&out->keys[out->count], ", ");
            th_json_add_text(&out->keys[out->count], name_of(&all->reader, i));
            th_buffer_add_text(&out->keys[out->count], ": ");
        } else if (each->wanted) {
            add_heading(&out->heading, name_of(&all->reader, i));
        }
        out->row_room += each->wanted ? out->keys[out->count].length + TH_NUMBER_ROOM + 3 : 0;
        out->columns[out->count] = each;
        out->count += each->wanted;
    }
    th_buffer_add_text(&out->heading, out->jsonl ? "" : "\n");
}

static char *write_member(char *next, const th_buffer *key, const column *source,
                          const cell *each) {
    char *start = mempcpy(next, key->data, key->length);
    char *end = write_cell(start, source, each);
    if (th_is_digit(end[-1])) {
        return end;
    }
    memmove(start + 1, start, (size_t)(end - start)); /* NaN and the infinities are strings */
    start[0] = '"';
    end[1] = '"';
    return end + 2;
}

static int64_t earlier_step(int64_t step, const column *each) {
    const cell *found = next_cell(each);
    return found && (step < 0 || found->step < step) ? found->step : step;
}

/* The rows of a stretch of steps. Writing numbers is most of the work, so several are made at once.
 */
typedef struct piece {
    const output *out;
    column *columns; /* copies, which end where the stretch does */
    th_buffer text;
} piece;

/* Returns the next row's step, or -1. */
static int64_t add_row(piece *self, int64_t step) {
    const output *out = self->out;
    int64_t next_step = -1;
    char *next = th_buffer_reserve(&self->text, out->row_room);
    require_memory(&self->text);
    next = th_write_integer(out->jsonl ? stpcpy(next, "{\"step\": ") : next, step);
    for (size_t i = 0; i < out->count; i++) {
        column *each = &self->columns[i];
        const cell *found = next_cell(each);
        *next = ',';
        next += !out->jsonl;
        if (found && found->step == step) {
            next = out->jsonl ? write_member(next, &out->keys[i], each, found)
                              : write_cell(next, each, found);
            each->next++;
        }
        next_step = earlier_step(next_step, each);
    }
    next = stpcpy(next, out->jsonl ? "}\n" : "\n");
    self->text.length = (size_t)(next - self->text.data);
    return next_step;
}

static void fill_piece(void *pieces, size_t index) {
    piece self = ((piece *)pieces)[index]; /* a copy, away from the other threads' lines */
    int64_t step = -1;
    for (size_t i = 0; i < self.out->count; i++) {
        step = earlier_step(step, &self.columns[i]);
    }
    for (self.text.length = 0; step >= 0;) {
        step = add_row(&self, step);
    }
    ((piece *)pieces)[index] = self;
}

/* Hands the columns' next cells to a piece. Returns false if there were none. */
static bool cut_piece(const output *out, piece *self) {
    size_t most = CELLS_A_PIECE / (out->count + 1) + 1;
    int64_t last_step = INT64_MAX;
    bool has_cells = false;
    for (size_t i = 0; i < out->count; i++) {
        const column *each = out->columns[i];
        if (each->next + most < TH_ITEM_COUNT(cell, each->cells)) {
            int64_t step = TH_ITEMS(cell, each->cells)[each->next + most].step;
            last_step = step < last_step ? step : last_step;
        }
        has_cells |= next_cell(each) != NULL;
    }
    for (size_t i = 0; i < out->count; i++) {
        self->columns[i] = take_cells(out->columns[i], last_step);
    }
    return has_cells;
}

static void write_rows(const output *out) {
    piece pieces[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        pieces[i] = (piece){.out = out, .columns = allocate(out->count, sizeof(column))};
    }
    for (size_t count = THREADS; count == THREADS && !ferror(stdout);) {
        for (count = 0; count < THREADS && cut_piece(out, &pieces[count]);) {
            count++;
        }
        th_share_work(fill_piece, pieces, count);
        for (size_t i = 0; i < count; i++) {
            fwrite(pieces[i].text.data, 1, pieces[i].text.length, stdout);
        }
    }
    for (size_t i = 0; i < THREADS; i++) {
        th_buffer_free(&pieces[i].text);
        free(pieces[i].columns);
    }
}

static int run(const arguments *given) {
    table all = {.metrics = given->values[METRICS_FLAG]};
    output out = {.jsonl = given->values[JSONL_FLAG], .row_room = 2 * TH_NUMBER_ROOM};
    th_error error;
    bool ok = read_table(&all, given->words[0], &error);
    if (ok) {
        choose_columns(&out, &all);
        ok = out.count > 0 || !all.metrics ||
             th_set_error(&error, "no metric in %s matches \"%s\"", given->words[0], all.metrics);
    }
    if (ok) {
        fwrite(th_buffer_text(&out.heading), 1, out.heading.length, stdout);
        write_rows(&out);
    }
    int code = ok ? all.reader.damaged : complain(EXIT_FAILURE, "%s", error.message);
    for (size_t i = 0; i < out.count; i++) {
        th_buffer_free(&out.keys[i]);
    }
    th_buffer_free(&out.heading);
    free(out.keys);
    free(out.columns);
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
