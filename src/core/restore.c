/* The start of a launch: load the state, take the folder back to it, and tell the hooks. */
#include "core/run.h"
#include "core/sources.h"
#include "sinks/log_file.h"
#include "sinks/replay.h"
#include "sinks/rollback.h"

bool th_require_unstarted(th_run *run, const char *name) {
    if (run->phase != TH_OPENED && run->phase != TH_INERT) {
        th_fail(run, "%s comes too late; call it before the first th_next or th_restore", name);
    }
    return run->phase == TH_OPENED;
}

static void warn_of_cut_logs(const th_run *run, const th_log_marks *marks) {
    for (const th_log_mark *mark = marks->items; mark < marks->items + marks->count; mark++) {
        if (!th_log_mark_holds(run->settings.folder.text, mark)) {
            th_incident(run,
                        "%s has been cut, changed or removed since the checkpoint, so its curves "
                        "may have a gap",
                        mark->name);
        }
    }
}

static bool roll_back(th_run *run, const th_source *source, th_aside *aside, th_error *error) {
    if (run->comm.rank != 0 || run->settings.options.read_only) {
        return true;
    }
    if (!th_still_holds_folder(run)) {
        return th_set_error(error, "%s has been taken over by another job",
                            run->settings.folder.text);
    }
    /* Checkpoints first: one that outlived its logs would be resumed with a hole in the curves. */
    const th_manifest *kept = source->resumed && source->own ? &source->manifest : NULL;
    if (kept) {
        warn_of_cut_logs(run, &kept->logs);
    }
    return th_catalog_roll_back(&run->saving.catalog, kept ? kept->step : -1, aside, error) &&
           th_roll_back_logs(kept, aside, error);
}

static void announce(th_run *run, const th_source *source, const th_aside *aside) {
    const th_settings *settings = &run->settings;
    const char *dir = settings->options.dir;
    th_buffer line = {0};
    th_describe_topology(run, &line);
    th_print(run, "trainhooks " TH_VERSION ": %s%s, %s", dir,
             settings->options.read_only ? " (read-only)" : "", th_buffer_text(&line));
    if (settings->overrides.length > 0) {
        th_print(run, "from the environment:%s", th_buffer_text(&run->settings.overrides));
    }
    line.length = 0;
    if (source->resumed) {
        th_buffer_print(&line, "resumed at step %lld from %s%s", (long long)run->progress.step,
                        source->own ? dir : "",
                        source->path.text + (source->own ? strlen(settings->folder.text) : 0));
    } else if (source->path.text[0]) {
        th_buffer_print(&line, "starting with the weights of %s", source->path.text);
    } else if (aside->name[0]) {
        th_buffer_add_text(&line, "starting anew, with no checkpoint to go on from");
    }
    if (aside->name[0]) {
        th_buffer_print(&line, "; %s in %s/%s",
                        source->resumed && source->own ? "what came later is"
                                                       : "the earlier run is",
                        dir, aside->name);
    }
    if (line.length > 0) {
        th_print(run, "%s", th_buffer_text(&line));
    }
    th_buffer_free(&line);
}

static void warn_of_change(th_run *run, const json_t *notes, const char *name, int64_t now) {
    json_int_t before = json_integer_value(json_object_get(notes, name));
    if (json_is_integer(json_object_get(notes, name)) && before != now) {
        th_warn(run,
                "%s was %lld when the checkpoint was written, and is %lld now, so the data order "
                "and the epochs are not those of an undisturbed run",
                name, (long long)before, (long long)now);
    }
}

static void warn_of_changes(th_run *run, const th_manifest *manifest) {
    const th_options *options = &run->settings.options;
    if (run->comm.rank != 0 || options->read_only) {
        return;
    }
    if (run->state.kept.count == 0 && run->state.provider_count == 0) {
        th_warn(run, "only the step count was restored, since the program keeps no state; name its "
                     "weights with th_keep, or set checkpoint_every to never");
    }
    warn_of_change(run, manifest->run, "seed", options->seed);
    warn_of_change(run, manifest->run, "dataset_size", options->dataset_size);
    warn_of_change(run, manifest->run, "samples_per_step",
                   options->batch_size > 0 ? options->batch_size * run->comm.ranks : TH_UNSET);
}

static bool was_raised(const json_t *notes, const char *name, int64_t now) {
    const json_t *before = json_object_get(notes, name);
    return json_is_integer(before) && (now == TH_UNSET || now > json_integer_value(before));
}

/* Returns whether the run had finished, and its limits give it no more to do. */
static bool finish_if_finished(th_run *run, const th_source *source) {
    const th_options *options = &run->settings.options;
    const json_t *notes = run->saving.saved.run;
    const char *reason = json_string_value(json_object_get(notes, "finished"));
    bool has_new_allotment =
        options->more_steps > 0 &&
        options->more_steps != json_integer_value(json_object_get(notes, "more_steps"));
    if (!reason || source->named || options->read_only || has_new_allotment ||
        was_raised(notes, "last_step", run->progress.last_step) ||
        was_raised(notes, "patience", options->patience)) {
        return false;
    }
    th_print(run, "this run has finished already; to go on, raise the option that ended it");
    th_finish(run, reason);
    return true;
}

static void tell_finding(th_run *run, th_replay_finding finding, const th_error *message) {
    if (finding == TH_REPLAY_JUMP) {
        th_incident(run, "%s", message->message);
    } else if (finding == TH_REPLAY_NOISE) {
        th_print(run, "%s", message->message);
    }
}

static void compare_loss(th_run *run, void *user) {
    th_replay *replay = user;
    double loss = 0;
    th_error message;
    if (th_replay_goes_on(replay) && th_logged_value(&run->metrics, run->metrics.loss, &loss)) {
        tell_finding(run, th_replay_compare(replay, run->progress.step, loss, &message), &message);
        run->records.outputs.replayed_steps = replay->steps;
        run->records.outputs.first_difference = replay->first_difference;
    }
}

static void end_replay(th_run *run, void *replay, th_outcome outcome) {
    (void)outcome;
    th_error message;
    tell_finding(run, th_replay_conclude(replay, &message), &message);
}

/* On another number of ranks, or from a checkpoint that the user chose, the steps may differ. */
static void start_replay(th_run *run, th_replay *replay, const th_source *source,
                         const th_aside *aside) {
    if (!source->resumed || source->named) {
        run->records.outputs.replayed_steps = 0;
        run->records.outputs.first_difference = 0;
    } else if (replay && source->manifest.ranks == run->comm.ranks) {
        replay->start_step = source->manifest.step;
        replay->on_gpu = run->topology.gpus > 0;
        th_replay_load(replay, aside->run_folder, aside->name, run->metrics.loss->name);
    }
}

static th_replay *add_replay(th_run *run) {
    bool compares = run->comm.rank == 0 && !run->settings.options.read_only;
    th_replay *replay = compares ? th_allocate(run, sizeof *replay) : NULL;
    if (replay) {
        th_add_hook(run, &TH_HOOK(.name = "replay", .user = replay, .after_step = compare_loss,
                                  .end = end_replay, .reporting = true));
    }
    return replay;
}

static bool load(th_run *run, th_source *source, th_replay *replay, th_error *error) {
    th_aside aside = {.run_folder = run->settings.folder.text};
    bool ok = th_all_succeeded(run, !th_has_failed(run, error) && th_agreement_prepare(run, error),
                               error) &&
              th_check_state(run, error) && th_load_source(run, source, error) &&
              th_all_succeeded(run, roll_back(run, source, &aside, error), error);
    if (!ok) {
        return false;
    }
    run->started = true;
    run->done_step = source->manifest.step;
    run->progress.start_step = run->done_step;
    th_move_to_step(run, run->done_step);
    th_beat(&run->activity, run->done_step);
    th_post(run, (th_record){.kind = TH_RECORD_START});
    announce(run, source, &aside);
    start_replay(run, replay, source, &aside);
    th_post_held(run, !source->resumed);
    if (source->resumed) {
        th_clear_values(&run->metrics);
        warn_of_changes(run, &source->manifest);
    }
    return true;
}

static bool get_ready(th_run *run, th_source *source, th_error *error) {
    th_saving_start(run, &source->manifest, source->resumed && source->own);
    th_timers_start(run);
    th_eval_start(run, !source->resumed);
    th_hooks_ready(run);
    th_agree_on_limit(run);
    bool finished = finish_if_finished(run, source) ||
                    (run->saving.saved_step >= 0 && run->progress.last_step >= 0 &&
                     run->progress.step >= run->progress.last_step);
    return th_all_succeeded(run, !th_has_failed(run, error), error) &&
           (finished || th_saving_check_room(run, error));
}

bool th_restore(th_run *run) {
    if (run->phase != TH_OPENED) {
        return run->started && run->phase != TH_INERT && run->endings.ending.outcome != TH_FAILED;
    }
    th_enter(run, TH_RESTORING);
    th_beat(&run->activity, 0);
    th_hooks_begin(run);
    th_replay *replay = add_replay(run);
    run->phase = TH_RESTORED;
    th_source source = {0};
    th_error error = {""};
    bool ok = load(run, &source, replay, &error) && get_ready(run, &source, &error);
    th_manifest_free(&source.manifest);
    if (!ok) {
        th_decide(run, TH_FAILED, error.message);
        th_fail(run, "%s", error.message); /* for a rank that closed without starting */
        run->phase = TH_ENDED;
        run->eval.due_outside_step = false;
    }
    th_enter(run, TH_OUTSIDE_LOOP);
    return ok;
}
