#include "compare.h"

#include <stdlib.h>

#include "checkpoint/catalog.h"
#include "checkpoint/source.h"
#include "command.h"
#include "table.h"

enum {
    MOST_NAMES = 8,
    SLAB_BYTES = 16 << 20
};

static void add_differing_tensor(difference *self, const char *name) {
    if (self->tensor_count++ < MOST_NAMES) {
        th_buffer_print(&self->tensors, "%s%s", self->tensors.length > 0 ? ", " : "", name);
    }
}

/* Two saves of one state can divide it differently, so the values themselves are compared. */
static bool have_same_values(th_source sources[2], const th_tensor *whole) {
    bool same = true;
    for (th_tensor slab = {0}; same && th_next_slab(whole, SLAB_BYTES, &slab);) {
        size_t bytes = th_tensor_bytes(&slab);
        char *values = allocate(2, bytes + 1);
        for (size_t side = 0; same && side < 2; side++) {
            slab.data = values + side * bytes;
            same = th_read(&sources[side], &slab, 1, &(th_error){""});
        }
        same = same && memcmp(values, values + bytes, bytes) == 0;
        free(values);
    }
    return same;
}

/* The shared tensors with those of rank 0, and then only each other rank's own. */
static void compare_tensors(difference *self, th_source sources[2], int64_t rank) {
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < sources[side].tensors.count; i++) {
            const th_tensor *own = &sources[side].tensors.items[i].tensor;
            const th_stored *other = th_tensors_find(&sources[1 - side].tensors, own->name);
            bool is_done = side == 1 && other && (rank == 0 || other->tensor.per_rank);
            /* Python keeps the global random states unasked, also as of the epoch's start. One that
             * nobody seeded or uses differs. */
            if (is_done || (rank > 0 && !own->per_rank) ||
                th_matches("trainhooks.random, trainhooks.data", own->name)) {
                continue;
            }
            self->tensors_compared++;
            if (!other || !th_same_form(own, &other->tensor) ||
                !(own->left_out || other->tensor.left_out || have_same_values(sources, own))) {
                add_differing_tensor(self, own->name);
            }
        }
    }
}

static bool compare_rank(difference *self, const th_checkpoint_reader readers[2], int64_t rank) {
    th_source sources[2] = {0};
    th_error ignored;
    bool has_both = true;
    for (size_t side = 0; has_both && side < 2; side++) {
        has_both = th_source_open(&sources[side], &readers[side], &ignored) == TH_SOUND &&
                   th_source_add_own(&sources[side], rank, true, &ignored) == TH_SOUND;
    }
    if (has_both) {
        compare_tensors(self, sources, rank);
    }
    th_source_close(&sources[0]);
    th_source_close(&sources[1]);
    return has_both;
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
    for (int64_t rank = 0;
         has_both && (rank < readers[0].manifest.ranks || rank < readers[1].manifest.ranks);
         rank++) {
        has_both = compare_rank(self, readers, rank);
    }
    if (!has_both) {
        add_differing_tensor(self, "all in a checkpoint that only one has whole");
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
