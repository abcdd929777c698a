/* Finishes the run when best_metric has not improved for `patience` scores in a row. */
#include <math.h>
#include <stdio.h>

#include "standard.h"

/* Checkpoints hold this. */
typedef struct record {
    double best; /* NaN before the first finite score */
    int64_t waited;
} record;

static void finish_if_out_of_patience(th_run *run, const record *kept) {
    if (kept->waited >= th_get_options(run)->patience && !th_get_options(run)->read_only) {
        char reason[TH_MAX_NAME + 100];
        snprintf(reason, sizeof reason, "early stopping, after %lld scores with no better %s",
                 (long long)kept->waited, th_get_goal(run)->metric);
        th_end(run, TH_FINISHED, TH_BY_PATIENCE, reason);
    }
}

static void ready(th_run *run, void *user) {
    record *kept = user;
    /* The goal is the key, since the record of another goal says nothing about this one. */
    const char *key = th_get_options(run)->best_metric;
    kept->best = NAN;
    if (th_recall(run, key, kept, sizeof *kept)) {
        th_remember(run, key, kept, sizeof *kept);
    }
    finish_if_out_of_patience(run, kept);
}

static void after_step(th_run *run, void *user) {
    record *kept = user;
    const th_goal *goal = th_get_goal(run);
    double score = 0;
    if (!th_get(run, goal->metric, &score)) {
        return;
    }
    th_remember(run, th_get_options(run)->best_metric, kept, sizeof *kept); /* it may be new */
    double gain = goal->maximize ? score - kept->best : kept->best - score;
    if (isfinite(score) && (isnan(kept->best) || gain > th_get_options(run)->min_delta)) {
        *kept = (record){score, 0};
    } else {
        kept->waited++;
        finish_if_out_of_patience(run, kept);
    }
}

void th_add_early_stop(th_run *run) {
    if (th_get_options(run)->patience > 0 && th_rank(run) == 0) {
        th_add_hook(run, &TH_HOOK(.name = "early stop", .user = th_allocate(run, sizeof(record)),
                                  .ready = ready, .after_step = after_step, .between_steps = true));
    }
}
