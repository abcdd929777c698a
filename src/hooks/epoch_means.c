/* Each epoch's mean of every logged metric, over all its steps, weighted by their samples. */
#include <stdlib.h>
#include <string.h>

#include "standard.h"

#define SUMS_KEY "epoch_means/sums"
#define NAMES_KEY "epoch_means/names"
#define LEFT_OUT UINT16_MAX

typedef struct sum {
    double total;
    double weight;
} sum;

/* Checkpoints hold the used part of this, and the names. */
typedef struct sums {
    int64_t epoch;
    sum items[TH_MAX_METRICS];
} sums;

typedef struct epoch_means {
    const th_progress *progress;
    sums kept;
    size_t count;
    char *names; /* each followed by a zero */
    size_t names_bytes;
    uint16_t places[TH_MAX_METRICS]; /* by a metric's index: its place + 1, or 0 if it is new */
    const th_metric *metrics[TH_MAX_METRICS];
    th_value means[TH_MAX_METRICS];
} epoch_means;

static size_t kept_bytes(size_t count) {
    return offsetof(sums, items) + count * sizeof(sum);
}

static void add_metric(th_run *run, epoch_means *self, const th_metric *metric) {
    size_t bytes = strlen(metric->name) + 1;
    char *names = realloc(self->names, self->names_bytes + bytes);
    if (!names) {
        self->places[metric->index] = LEFT_OUT;
        th_fail(run, "no memory for the epoch's mean of \"%s\"", metric->name);
        return;
    }
    memcpy(names + self->names_bytes, metric->name, bytes);
    self->names = names;
    self->names_bytes += bytes;
    self->metrics[self->count++] = metric;
    self->places[metric->index] = (uint16_t)self->count;
    th_remember(run, NAMES_KEY, self->names, self->names_bytes);
    th_remember(run, SUMS_KEY, &self->kept, kept_bytes(self->count));
}

static void ready(th_run *run, void *user) {
    epoch_means *self = user;
    size_t bytes = th_recall(run, NAMES_KEY, NULL, 0);
    char *names = th_allocate(run, bytes + 1);
    if (!names) {
        return;
    }
    th_recall(run, NAMES_KEY, names, bytes);
    for (const char *name = names; name < names + bytes; name += strlen(name) + 1) {
        const th_metric *metric = th_declare(run, &TH_METRIC(.name = name));
        if (metric && self->places[metric->index] == 0) {
            add_metric(run, self, metric);
        }
    }
    th_recall(run, SUMS_KEY, &self->kept, kept_bytes(self->count));
}

static void end_epoch(th_run *run, epoch_means *self, int64_t next_epoch) {
    size_t count = 0;
    for (size_t i = 0; i < self->count; i++) {
        const sum *item = &self->kept.items[i];
        if (item->weight > 0) {
            self->means[count++] = (th_value){self->metrics[i], item->total / item->weight};
        }
    }
    th_report_epoch(run, self->kept.epoch, self->means, count);
    memset(self->kept.items, 0, self->count * sizeof(sum));
    self->kept.epoch = next_epoch;
}

/* Returns NULL for a metric that is left out. */
static sum *find_sum(th_run *run, epoch_means *self, const th_metric *metric) {
    uint16_t *place = &self->places[metric->index];
    if (*place == 0 && th_matches(th_get_options(run)->log_metrics, metric->name)) {
        add_metric(run, self, metric);
    } else if (*place == 0) {
        *place = LEFT_OUT;
    }
    return *place == LEFT_OUT ? NULL : &self->kept.items[*place - 1];
}

static void add_values(th_run *run, epoch_means *self) {
    const th_value *values = NULL;
    size_t count = th_get_all(run, &values);
    double weight = self->progress->step_samples >= 0 ? (double)self->progress->step_samples : 1;
    for (size_t i = 0; i < count && weight > 0; i++) {
        sum *item = find_sum(run, self, values[i].metric);
        if (item) {
            item->total += weight * values[i].value;
            item->weight += weight;
        }
    }
}

static void after_step(th_run *run, void *user) {
    epoch_means *self = user;
    const th_progress *progress = self->progress;
    if (!progress->has_epochs) {
        return;
    }
    if (progress->epoch != self->kept.epoch) { /* th_set_step passed over an epoch's last step */
        end_epoch(run, self, progress->epoch);
    }
    add_values(run, self);
    if (progress->epochs_done > progress->epoch) {
        end_epoch(run, self, progress->epoch + 1);
    }
}

static void release(void *user) {
    free(((epoch_means *)user)->names);
}

/* Only now, so that it comes after the program's own hooks, and sees what they log. */
static void begin(th_run *run, void *self) {
    th_add_hook(run, &TH_HOOK(.name = "epoch means", .user = self, .ready = ready,
                              .after_step = after_step, .release = release, .reporting = true));
}

void th_add_epoch_means(th_run *run) {
    const th_progress *progress = th_get_progress(run);
    epoch_means *self = NULL;
    if (th_rank(run) == 0 && (self = th_allocate(run, sizeof *self))) {
        self->progress = progress;
        th_add_hook(run, &TH_HOOK(.name = "epoch means", .user = self, .begin = begin));
    }
}
