#include "sweep.h"

#include <math.h>
#include <stdlib.h>

#include "checkpoint/catalog.h"

static json_t *read_hyperparameters(const char *folder) {
    parameters recorded = read_latest_parameters(folder);
    json_t *values = json_object();
    json_object_update(values, latest_values(&recorded, HYPERPARAMETERS));
    const char *name = NULL;
    json_t *option = NULL;
    json_object_foreach(latest_values(&recorded, OPTIONS), name, option) {
        /* A manifest has "none" where a log has nothing. An epoch's length follows from the rest.
         */
        bool is_unset = json_is_string(option) && th_is_word(json_string_value(option), "none");
        if (!is_unset && th_defines_experiment(name, true) &&
            strcmp(name, "steps_per_epoch") != 0 && !json_object_get(values, name)) {
            json_object_set(values, name, option);
        }
    }
    free_parameters(&recorded);
    return values;
}

/* The manifests know it even where the run chose its score by name, after recording its options. */
static bool read_maximizes(const char *folder) {
    th_catalog catalog = {0};
    th_error ignored;
    bool maximizes =
        th_catalog_scan_as_recorded(&catalog, folder, &ignored) && catalog.goal.maximize;
    th_catalog_free(&catalog);
    return maximizes;
}

static bool has_score(const sweep_run *run) {
    return run->status.checkpoints.best[0] && isfinite(run->status.checkpoints.best_score);
}

bool add_to_sweep(sweep *self, const char *folder, th_error *error) {
    sweep_run *run = &self->runs[self->count];
    if (!read_run_status(folder, &run->status, error)) {
        return false;
    }
    run->folder = folder;
    run->hyperparameters = read_hyperparameters(folder);
    run->maximizes = has_score(run) && read_maximizes(folder);
    run->place = self->count++;
    return true;
}

static size_t find_score_place(const sweep *self, const sweep_run *run) {
    for (size_t i = 0; has_score(run) && i < self->count; i++) {
        const sweep_run *other = &self->runs[i];
        if (has_score(other) && other->maximizes == run->maximizes &&
            strcmp(other->status.best_metric, run->status.best_metric) == 0) {
            return other->place;
        }
    }
    return SIZE_MAX;
}

static int compare_ranks(const void *first, const void *second) {
    const sweep_run *left = first;
    const sweep_run *right = second;
    double left_score = left->status.checkpoints.best_score;
    double right_score = right->status.checkpoints.best_score;
    if (left->score_place != right->score_place) {
        return left->score_place < right->score_place ? -1 : 1;
    }
    if (has_score(left) && left_score != right_score) {
        return th_is_better(left->maximizes, left_score, right_score) ? -1 : 1;
    }
    return (left->place > right->place) - (left->place < right->place);
}

void rank_sweep(sweep *self) {
    for (size_t i = 0; i < self->count; i++) {
        self->runs[i].score_place = find_score_place(self, &self->runs[i]);
    }
    qsort(self->runs, self->count, sizeof *self->runs, compare_ranks);
}

static bool is_shared(const sweep *self, const char *name, const json_t *value) {
    for (size_t i = 0; i < self->count; i++) {
        const json_t *own = self->runs[i].hyperparameters;
        if (json_object_size(own) > 0 && !th_is_same_value(json_object_get(own, name), value)) {
            return false;
        }
    }
    return true;
}

json_t *differing_hyperparameters(const sweep *self) {
    json_t *all = json_object();
    for (size_t i = 0; i < self->count; i++) {
        json_object_update(all, self->runs[i].hyperparameters);
    }
    json_t *differing = json_object();
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(all, name, value) {
        if (!is_shared(self, name, value)) {
            json_object_set_new(differing, name, json_true());
        }
    }
    json_decref(all);
    return differing;
}

void free_sweep(sweep *self) {
    for (size_t i = 0; i < self->count; i++) {
        json_decref(self->runs[i].hyperparameters);
    }
    free(self->runs);
}
