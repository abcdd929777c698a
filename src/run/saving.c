/* When a save happens, and what its manifest says of the run. checkpoint/save.c carries it out. */
#include <math.h>

#include "checkpoint/forecast.h"
#include "run/run.h"

/* An evaluation that nobody asked for, outside a step, may be of other data or other weights. */
static bool scores_count(const th_run *run) {
    return run->phase == TH_STEPPING || run->interludes.may_rank;
}

static double score_of(const th_run *run) {
    double score = NAN;
    return scores_count(run) && th_any_value(&run->metrics, run->metrics.goal, &score) ? score
                                                                                       : NAN;
}

/* If best_metric names a metric that has not come, "accuracy" or "test_loss" may be what was meant.
 */
static bool may_be_score(const th_run *run, const th_slot *slot) {
    const th_slot *goal = run->metrics.goal;
    bool goal_is_missing =
        !goal->was_logged && !goal->was_reported && th_is_given(&run->settings, "best_metric");
    return slot->role.as_score ||
           (goal_is_missing && slot->role.direction != 0 && !slot->role.as_loss);
}

static json_t *collect_scores(const th_run *run) {
    json_t *scores = json_object();
    for (size_t i = 0; scores_count(run) && i < run->metrics.reported_count; i++) {
        const th_value *value = &run->metrics.reported[i];
        if (th_matches("eval", value->metric->name) && isfinite(value->value)) {
            json_object_set_new(scores, value->metric->name, json_real(value->value));
        }
    }
    for (size_t i = 0; scores_count(run) && i < run->metrics.logged_count; i++) {
        const th_value *value = &run->metrics.logged[i];
        if (may_be_score(run, run->metrics.names.slots[value->metric->index]) &&
            isfinite(value->value)) {
            json_object_set_new(scores, value->metric->name, json_real(value->value));
        }
    }
    if (isfinite(score_of(run))) {
        json_object_set_new(scores, run->metrics.goal->name, json_real(score_of(run)));
    }
    return scores;
}

/* So that what the program logs again after a restart, outside a step, shows once. */
static json_t *names_written(const th_run *run) {
    json_t *names = json_array();
    for (size_t i = 0; i < run->metrics.names.count; i++) {
        const th_slot *slot = run->metrics.names.slots[i];
        if (slot->written_step == run->progress.step) {
            json_array_append_new(names, json_string(slot->name));
        }
    }
    return names;
}

static json_t *count_or_null(int64_t count) {
    return count >= 0 ? json_integer(count) : json_null();
}

static bool has_finished(const th_run *run) {
    return run->only_looked ? run->saver.saved_as_finished
                            : run->decided && run->ending.outcome == TH_FINISHED;
}

static json_t *collect_metadata(const th_run *run) {
    const th_options *options = &run->settings.options;
    json_t *metadata = json_pack("{s:o, s:o, s:o, s:o, s:o}", "finished",
                                 th_json_text(has_finished(run) ? run->ending.reason : NULL),
                                 "last_step", count_or_null(run->progress.last_step), "more_steps",
                                 count_or_null(options->more_steps), "patience",
                                 count_or_null(options->patience), "written", names_written(run));
    if (run->decided && run->ending.cause == TH_BY_PATIENCE) {
        json_object_set_new(metadata, "by_patience", json_true());
    }
    th_describe_launch(run, metadata);
    if (run->progress.steps_done == 0 && run->saver.saved_as_finished && has_finished(run)) {
        json_object_update(metadata, run->saver.saved.run); /* how it ended stays as it was */
        json_object_set_new(metadata, "written", names_written(run));
    }
    return metadata;
}

static void start_save(th_run *run, bool periodic) {
    const th_progress *progress = &run->progress;
    th_save_order order = {.step = progress->step,
                           .epochs_done = progress->epochs_done,
                           .periodic = periodic,
                           .as_finished = has_finished(run),
                           .prunes = progress->steps_done > 0,
                           .goes_on = !run->decided,
                           .score = score_of(run)};
    if (order.as_finished) { /* a launch that goes on from here was asked to */
        run->loop.left.loop = 0;
    }
    if (run->group.rank == 0) {
        order.scores = collect_scores(run);
        order.metadata = collect_metadata(run);
        th_refresh_breakdown(run);
        th_note_data_place(run);
        th_timers_prepare_save(&run->timers, th_now(run));
    }
    run->loop.logs_grew = false;
    th_saver_start(&run->saver, order);
    run->progress.save_ns = th_forecast_save_ns(&run->saver);
}

void th_tune_saving(th_run *run) {
    th_save_interval *interval = &run->save_interval;
    if (!interval->is_automatic || !run->settings.saves || run->group.rank != 0 ||
        run->saver.stage != TH_SAVE_IDLE) {
        return;
    }
    if (interval->is_measuring) {
        interval->is_measuring = false;
        th_note_save_cost(interval, run->progress.checkpoint_ns - interval->cost_from_ns);
    }
    th_refresh_breakdown(run);
    th_save_facts facts = {.cost_ns = interval->cost_ns,
                           .durable_ns = run->progress.save_ns,
                           .run_seconds = th_total_time(&run->breakdown.now),
                           .crashes = th_count_crashes(&run->logs.outputs.earlier_status)};
    th_timer_set_period(&run->timers, TH_TIMER_SAVE, th_best_save_interval(facts));
    th_buffer line = {0};
    if (th_tell_save_interval(interval, facts, &line)) {
        th_print(run, "%s", th_buffer_text(&line));
    }
    th_buffer_free(&line);
}

void th_request_saves(th_run *run) {
    const th_saver *saver = &run->saver;
    bool retry = saver->retry_ns > 0 && run->progress.elapsed_ns >= saver->retry_ns;
    bool amend = run->loop.logs_grew && saver->saved_step == run->progress.step;
    if (run->group.rank == 0 && run->settings.saves &&
        (retry || amend || th_would_lead(&saver->leaders, score_of(run)))) {
        th_checkpoint(run);
    }
}

static bool take_wish(th_run *run) {
    bool wanted = run->loop.save_wanted && run->settings.saves;
    run->loop.save_wanted = false;
    return wanted;
}

void th_continue_saving(th_run *run, bool savers_idle, bool periodic) {
    if (savers_idle && run->saver.stage != TH_SAVE_IDLE) {
        th_saver_advance(&run->saver);
        run->progress.save_ns = th_forecast_save_ns(&run->saver);
        th_tune_saving(run);
    }
    if (take_wish(run) || periodic) {
        int64_t began_ns = th_now(run);
        th_enter(run, TH_SAVING);
        th_saver_wait(&run->saver);
        /* A second save at one step only replaces the manifest, and says nothing of the cost. */
        run->save_interval.is_measuring = run->saver.saved_step != run->progress.step;
        run->save_interval.cost_from_ns = run->progress.checkpoint_ns;
        start_save(run, periodic);
        int64_t pause_ns = th_count_pause(run, began_ns, &run->progress.checkpoint_ns);
        th_timer_restart(&run->timers, TH_TIMER_SAVE, began_ns + pause_ns);
    }
}

bool th_needs_fence(const th_run *run) {
    return th_saver_is_copying(&run->saver) && run->phase != TH_INERT;
}

void th_fence(th_run *run) {
    if (th_needs_fence(run)) {
        int64_t began_ns = th_now(run);
        th_saver_fence(&run->saver);
        th_count_pause(run, began_ns, &run->progress.checkpoint_ns);
    }
}

static bool needs_closing_save(th_run *run) {
    const th_saver *saver = &run->saver;
    bool is_saved = saver->saved_step == run->progress.step;
    bool is_stale =
        !is_saved || saver->saved_in_doubt || saver->saved_as_finished != has_finished(run);
    /* After the loop the state may be gone, and only a manifest can be written. */
    bool has_state = run->phase != TH_ENDED;
    bool wanted = take_wish(run) && (is_saved || has_state);
    return run->settings.saves && run->ending.outcome != TH_FAILED &&
           (wanted || (is_stale && has_state && !run->only_looked));
}

void th_conclude_saving(th_run *run, bool periodic) {
    th_saver *saver = &run->saver;
    int64_t began_ns = th_now(run);
    th_enter(run, TH_SAVING);
    saver->is_last = true;
    th_saver_wait(saver);
    if (needs_closing_save(run)) {
        int64_t save_began_ns = th_now(run);
        start_save(run, periodic);
        th_saver_wait(saver);
        if (saver->failure.message[0] && !saver->saved_in_doubt &&
            th_on_any_rank(&run->group, !saver->left_behind && saver->snapshot.link_step >= 0)) {
            start_save(run, periodic); /* this time it writes the frozen weights */
            th_saver_wait(saver);
        }
        if (saver->failure.message[0]) {
            th_decide_failure(run, TH_BY_ERROR, saver->failure.message);
        } else {
            th_saver_note_time(saver, th_now(run) - save_began_ns); /* the slowest rank's */
        }
    }
    th_count_pause(run, began_ns, &run->progress.checkpoint_ns);
}
