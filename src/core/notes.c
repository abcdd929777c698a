/* What a manifest says of the run: its scores, how it ended, and what its hooks remember. */
#include <math.h>

#include "core/run.h"

/* An evaluation that nobody asked for, outside a step, may be of other data or other weights. */
static bool find_score(const th_run *run, double *score) {
    return (run->phase == TH_STEPPING || run->eval.may_rank) &&
           th_any_value(&run->metrics, run->metrics.goal, score) && isfinite(*score);
}

static size_t place_among_best(const th_run *run, double score) {
    const double *scores = TH_ITEMS(double, run->saving.best_scores);
    size_t place = TH_ITEM_COUNT(double, run->saving.best_scores);
    while (place > 0 && th_is_better(run->settings.goal, score, scores[place - 1])) {
        place--;
    }
    return place;
}

bool th_score_ranks(const th_run *run) {
    double score = 0;
    return find_score(run, &score) &&
           (int64_t)place_among_best(run, score) < run->settings.options.keep_best;
}

static void enter_score(th_run *run, double score) {
    th_buffer *list = &run->saving.best_scores;
    size_t place = place_among_best(run, score);
    if (th_buffer_add(list, &score, sizeof score)) {
        double *scores = TH_ITEMS(double, *list);
        memmove(scores + place + 1, scores + place, list->length - (place + 1) * sizeof score);
        scores[place] = score;
    }
}

void th_refresh_best_scores(th_run *run) {
    const th_listed *best = NULL;
    run->saving.best_scores.length = 0;
    for (int64_t i = 0; i < run->settings.options.keep_best &&
                        (best = th_catalog_next_best(&run->saving.catalog, best));
         i++) {
        enter_score(run, best->score);
    }
}

static json_t *collect_scores(th_run *run) {
    const th_metrics *metrics = &run->metrics;
    json_t *scores = run->saving.amending ? json_copy(run->saving.saved.scores) : json_object();
    bool counts = run->phase == TH_STEPPING || run->eval.may_rank;
    for (size_t i = 0; counts && i < metrics->reported_count; i++) {
        const th_value *value = &metrics->reported[i];
        if (th_matches("eval", value->metric->name) && isfinite(value->value)) {
            json_object_set_new(scores, value->metric->name, json_real(value->value));
        }
    }
    double score = 0;
    if (find_score(run, &score)) {
        json_object_set_new(scores, run->settings.goal.metric, json_real(score));
        enter_score(run, score);
    }
    return scores;
}

/* So that what the program logs again after a restart, outside a step, shows once. */
static json_t *names_written(const th_run *run) {
    json_t *names = json_array();
    for (size_t i = 0; i < run->metrics.count; i++) {
        const th_slot *slot = run->metrics.slots[i];
        if (slot->written_step == run->progress.step) {
            json_array_append_new(names, json_string(slot->name));
        }
    }
    return names;
}

static json_t *count_or_null(int64_t count) {
    return count >= 0 ? json_integer(count) : json_null();
}

static json_t *describe_run(const th_run *run) {
    const th_options *options = &run->settings.options;
    int64_t samples_per_step =
        options->batch_size > 0 ? options->batch_size * run->comm.ranks : TH_UNSET;
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "finished",
                     th_json_text(run->saving.as_finished ? run->endings.ending.reason : NULL),
                     "last_step", count_or_null(run->progress.last_step), "more_steps",
                     count_or_null(options->more_steps), "patience",
                     count_or_null(options->patience), "start_from",
                     th_json_text(options->start_from), "seed", count_or_null(options->seed),
                     "dataset_size", count_or_null(options->dataset_size), "samples_per_step",
                     count_or_null(samples_per_step), "written", names_written(run));
}

void th_make_notes(th_run *run, bool periodic) {
    th_saving *saving = &run->saving;
    th_manifest *manifest = &saving->manifest;
    int64_t keep_every = run->settings.options.keep_every;
    int64_t epoch_steps = run->progress.steps_per_epoch;
    saving->kept.periodic_saves += periodic;
    saving->kept.last_finite_step = saving->last_finite_step;
    th_note_written(run);
    th_update_account(run);
    th_timers_prepare_save(&run->timers, th_now(run));
    manifest->step = saving->step;
    manifest->epochs_done = epoch_steps > 0 ? saving->step / epoch_steps : 0;
    manifest->permanent |=
        periodic && keep_every > 0 && saving->kept.periodic_saves % keep_every == 0;
    if (th_score_ranks(run) && !manifest->ranked_by[0]) {
        th_format(manifest->ranked_by, sizeof manifest->ranked_by, "%s",
                  run->settings.options.best_metric);
    }
    manifest->scores = collect_scores(run);
    manifest->run = describe_run(run);
    manifest->hooks = th_remembered_json(&run->state);
}

void th_read_notes(th_run *run) {
    const json_t *written = json_object_get(run->saving.saved.run, "written");
    run->saving.saved_as_finished =
        json_is_string(json_object_get(run->saving.saved.run, "finished"));
    for (size_t i = 0; i < json_array_size(written); i++) {
        th_slot *slot = th_slot_for(run, json_string_value(json_array_get(written, i)));
        if (slot) {
            slot->written_step = run->progress.step;
        }
    }
}
