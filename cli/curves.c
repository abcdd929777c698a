#include "curves.h"

#include <math.h>
#include <stdlib.h>

#include "formats/roles.h"

void merge_bin(bin *whole, const bin *part) {
    if (part->count > 0) {
        whole->lowest =
            whole->count == 0 || part->lowest < whole->lowest ? part->lowest : whole->lowest;
        whole->highest =
            whole->count == 0 || part->highest > whole->highest ? part->highest : whole->highest;
    }
    whole->total += part->total;
    whole->step_total += part->step_total;
    whole->count += part->count;
    whole->bad_count += part->bad_count;
}

static void widen_bins(curve *self) {
    for (size_t i = 0; i < CURVE_BINS; i++) {
        bin part = self->bins[i];
        self->bins[i] = (bin){0};
        merge_bin(&self->bins[i / 2], &part);
    }
    self->shift++;
}

static size_t bin_of(const curve *self, int64_t step) {
    return (size_t)((step - self->first_step) >> self->shift);
}

static void add_point(curve *self, int64_t step, double value) {
    if (step <= self->last_step) { /* another program's job went back */
        size_t first = step > self->first_step ? bin_of(self, step) : 0;
        memset(self->bins + first, 0, (CURVE_BINS - first) * sizeof(bin));
        self->first_step = step < self->first_step ? step : self->first_step;
    }
    while (bin_of(self, step) >= CURVE_BINS) {
        widen_bins(self);
    }
    merge_bin(&self->bins[bin_of(self, step)], isfinite(value)
                                                   ? &(bin){value, value, value, (double)step, 1, 0}
                                                   : &(bin){.bad_count = 1});
}

static void take(void *user, const scalar_reader *reader, const point *each) {
    curves *self = user;
    if (each->series == TH_ITEM_COUNT(curve, self->items)) {
        curve added = {.first_step = each->step,
                       .last_step = each->step - 1,
                       .is_step_time = strcmp(name_of(reader, each->series), "perf/step_ms") == 0,
                       .bins =
                           each->series < MOST_CURVES ? allocate(CURVE_BINS, sizeof(bin)) : NULL};
        th_buffer_add(&self->items, &added, sizeof added);
        require_memory(&self->items);
    }
    curve *own = &TH_ITEMS(curve, self->items)[each->series];
    double value = value_of(each);
    if (own->bins) {
        add_point(own, each->step, value);
    }
    if (own->is_step_time && value >= 1e-6) {
        self->time_counts[(size_t)fmin(log2(value * 1e6) * TIME_BINS_A_DOUBLING, TIME_BINS - 1)]++;
    }
    own->last_step = each->step;
    own->last_value = value;
}

void start_curves(curves *self, const char *folder) {
    *self = (curves){.reader = {.folder = folder, .take = take, .user = self}};
}

const curve *find_curve(const curves *self, const char *name) {
    for (size_t i = 0; i < TH_ITEM_COUNT(curve, self->items); i++) {
        if (strcmp(name_of(&self->reader, i), name) == 0) {
            return &TH_ITEMS(curve, self->items)[i];
        }
    }
    return NULL;
}

double step_of_bin(const curve *self, size_t index) {
    return (double)self->first_step + ldexp((double)index, self->shift);
}

const char *loss_name(const curves *self) {
    const char *recorded = th_json_get_text(options_of(&self->reader), "loss_metric");
    const char *found = recorded[0] ? recorded : "loss";
    /* The default may have been recorded before the run found its loss under another name. */
    if (strcmp(found, "loss") != 0 || find_curve(self, found)) {
        return found;
    }
    int best_fit = 0;
    for (size_t i = 0; i < series_count(&self->reader); i++) {
        int fit = th_role_of(name_of(&self->reader, i)).as_loss;
        if (fit > best_fit) {
            best_fit = fit;
            found = name_of(&self->reader, i);
        }
    }
    return found;
}

void free_curves(curves *self) {
    for (size_t i = 0; i < TH_ITEM_COUNT(curve, self->items); i++) {
        free(TH_ITEMS(curve, self->items)[i].bins);
    }
    th_buffer_free(&self->items);
    free_scalar_reader(&self->reader);
}
