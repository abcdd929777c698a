#include "compare.h"

#include "checkpoint/catalog.h"
#include "checkpoint/reader.h"
#include "table.h"

enum {
    MOST_NAMES = 8
};

static void add_differing_tensor(difference *self, const char *name) {
    if (self->tensor_count++ < MOST_NAMES) {
        th_buffer_print(&self->tensors, "%s%s", self->tensors.length > 0 ? ", " : "", name);
    }
}

static void add_lone_file(difference *self, const char *name) {
    th_error missing;
    th_set_error(&missing, "all in %s, which only one has", name);
    add_differing_tensor(self, missing.message);
}

/* The heads have each tensor's checksum, so no data is read. */
static void compare_tensors(difference *self, const th_state_file files[2]) {
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < files[side].tensors.count; i++) {
            const th_stored *own = &files[side].tensors.items[i];
            const th_stored *other = th_tensors_find(&files[1 - side].tensors, own->tensor.name);
            /* Python keeps the global random states unasked. One that nobody seeded or uses
             * differs. */
            if (th_name_below("trainhooks.random", own->tensor.name) || (side == 1 && other)) {
                continue;
            }
            self->tensors_compared++;
            if (!other || other->crc != own->crc || !th_same_form(&own->tensor, &other->tensor)) {
                add_differing_tensor(self, own->tensor.name);
            }
        }
    }
}

static void compare_files(difference *self, const th_checkpoint_reader readers[2], int64_t rank) {
    th_state_file files[2];
    th_error ignored;
    bool has_first = th_reader_open_file(&readers[0], rank, &files[0], &ignored) == TH_SOUND;
    bool has_second = th_reader_open_file(&readers[1], rank, &files[1], &ignored) == TH_SOUND;
    if (has_first == has_second) {
        compare_tensors(self, files);
    } else {
        add_lone_file(self, rank == TH_SHARED_FILE ? TH_STATE_FILE : th_rank_file_name(rank).text);
    }
    th_state_file_close(&files[0]);
    th_state_file_close(&files[1]);
}

static void compare_checkpoint(difference *self, const th_path folders[2]) {
    th_checkpoint_reader readers[2];
    th_error ignored;
    bool has_both = true;
    for (size_t side = 0; side < 2; side++) {
        has_both &=
            th_reader_open(&readers[side], folders[side].text, TH_UNSET, &ignored) == TH_SOUND;
    }
    self->tensors_compared = 0;
    if (has_both) {
        compare_files(self, readers, TH_SHARED_FILE);
    } else {
        add_lone_file(self, TH_STATE_FILE);
    }
    int64_t counts[2] = {th_rank_file_count(&readers[0]), th_rank_file_count(&readers[1])};
    for (int64_t rank = 0; rank < counts[0] || rank < counts[1]; rank++) {
        if (rank < counts[0] && rank < counts[1]) {
            compare_files(self, readers, rank);
        } else {
            add_lone_file(self, th_rank_file_name(rank).text);
        }
    }
    th_reader_close(&readers[0]);
    th_reader_close(&readers[1]);
}

/* The runs save on different steps, but each must have saved its last. */
static void compare_checkpoints(difference *self, const char *first, const char *second) {
    th_catalog catalogs[2] = {0};
    th_error ignored;
    th_catalog_scan(&catalogs[0], first, (th_goal){"", false}, &ignored);
    th_catalog_scan(&catalogs[1], second, (th_goal){"", false}, &ignored);
    for (size_t i = 0; i < catalogs[0].count && self->tensor_count == 0; i++) {
        int64_t step = catalogs[0].items[i].step;
        th_path paths[2] = {th_catalog_path(&catalogs[0], step),
                            th_catalog_path(&catalogs[1], step)};
        if (th_catalog_find(&catalogs[1], step) || i + 1 == catalogs[0].count) {
            compare_checkpoint(self, paths);
        }
        self->tensor_step = self->tensor_count > 0 ? step : TH_UNSET;
    }
    if (self->tensor_count > MOST_NAMES) {
        th_buffer_print(&self->tensors, " and %zu more", self->tensor_count - MOST_NAMES);
    }
    th_catalog_free(&catalogs[0]);
    th_catalog_free(&catalogs[1]);
}

static const char *take_text(column *self, int64_t step) {
    const char *number = take_number(self, step);
    return number ? number : "missing";
}

static int64_t next_step(const column *self) {
    return next_cell(self) ? next_cell(self)->step : INT64_MAX;
}

static void compare_columns(difference *self, const char *name, column first, column second) {
    while (next_cell(&first) || next_cell(&second)) {
        int64_t step = next_step(next_step(&first) < next_step(&second) ? &first : &second);
        const char *texts[2] = {take_text(&first, step), take_text(&second, step)};
        self->values_compared++;
        if (strcmp(texts[0], texts[1]) == 0) {
            continue;
        }
        json_object_set_new(self->metrics, name, json_true());
        if (self->value_step < 0 || step < self->value_step) {
            self->value_step = step;
            self->value.length = 0;
            th_buffer_print(&self->value, "%s is %s in one and %s in the other", name, texts[0],
                            texts[1]);
        }
        return;
    }
}

/* An empty one, if the run has no such metric. */
static column column_named(const table *self, const char *name) {
    for (size_t i = 0; i < TH_ITEM_COUNT(column, self->columns); i++) {
        if (strcmp(name, name_of(&self->reader, i)) == 0) {
            return TH_ITEMS(column, self->columns)[i];
        }
    }
    return (column){0};
}

static void compare_values(difference *self, const table *tables, const json_t *ignored) {
    const char *gpu_prefix = th_json_get_text(options_of(&tables[0].reader), "gpu_prefix");
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < series_count(&tables[side].reader); i++) {
            const char *name = name_of(&tables[side].reader, i);
            column first = column_named(&tables[0], name);
            bool counts = !th_matches("perf, span, host", name) && !th_matches(gpu_prefix, name) &&
                          !json_object_get(ignored, name);
            if (counts && (side == 0 || !next_cell(&first))) {
                compare_columns(self, name, first, column_named(&tables[1], name));
            }
        }
    }
}

difference compare_runs(const char *first, const char *second, const json_t *ignored) {
    difference found = {.tensor_step = TH_UNSET, .value_step = TH_UNSET, .metrics = json_object()};
    table tables[2] = {0};
    th_error unread; /* a run with no log has no values */
    compare_checkpoints(&found, first, second);
    read_table(&tables[0], first, &unread);
    read_table(&tables[1], second, &unread);
    compare_values(&found, tables, ignored);
    free_table(&tables[0]);
    free_table(&tables[1]);
    return found;
}

void free_difference(difference *self) {
    th_buffer_free(&self->tensors);
    th_buffer_free(&self->value);
    json_decref(self->metrics);
}
