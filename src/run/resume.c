/* The start of a launch: load the state, and tell the hooks. The folder follows only when launch.c
 * lets it. */
#include "checkpoint/forecast.h"
#include "control/topology.h"
#include "formats/index.h"
#include "logs/rewind.h"
#include "run/run.h"

static void warn_of_cut_logs(const th_run *run, const th_log_marks *marks) {
    for (const th_log_mark *mark = marks->items; mark < marks->items + marks->count; mark++) {
        if (!th_log_mark_holds(run->settings.folder.text, mark)) {
            th_error text;
            th_set_error(&text,
                         "%s has been cut, changed or removed since the checkpoint, so its curves "
                         "may have a gap",
                         mark->name);
            th_raise_incident(&run->incidents, TH_LOG_CHANGED, text.message);
        }
    }
}

/* Without a checkpoint of its own, all that the folder holds is superseded. */
static bool rewind_files(th_run *run, th_error *error) {
    const th_resume_point *point = run->launch.own ? &run->saver.saved.point : NULL;
    th_superseded *superseded = &run->launch.superseded;
    *superseded = (th_superseded){.run_folder = run->settings.folder.text};
    if (run->group.rank != 0 || run->settings.options.read_only) {
        return true;
    }
    if (!th_lease_holds(&run->lease)) {
        return !th_has_failed(&run->requests, error);
    }
    if (run->logs.started) { /* the sinks must have written all that they hold */
        th_collect_marks(&run->logs.writer, th_request_marks(&run->logs.writer), &(th_pulse){0},
                         &(th_log_marks){0});
    }
    if (point) {
        warn_of_cut_logs(run, &point->logs);
    }
    /* Checkpoints first: one that outlived its logs would be resumed with a hole in the curves. */
    return th_catalog_rewind(&run->saver.catalog, point ? point->step : -1, superseded, error) &&
           th_rewind_logs(point, superseded, error);
}

bool th_rewind_folder(th_run *run, th_error *error) {
    th_mirror_begin_rewind(run->mirror, run->launch.own ? run->saver.saved.point.step : -1);
    bool ok = rewind_files(run, error);
    th_mirror_end_rewind(run->mirror);
    if (!th_all_succeeded(&run->group, ok, error)) {
        return false;
    }
    th_start_logs(&run->logs);
    th_saver_report(&run->saver);
    return true;
}

bool th_apply_resume_point(th_run *run, th_manifest *manifest, th_error *error) {
    const th_resume_point *point = &manifest->point;
    th_saver_wait(&run->saver);
    run->loop.done_step = point->step;
    th_beat(&run->activity, point->step);
    bool has_own_epochs = run->epochs.own.in_use;
    /* The first time, hooks fetch their own memory in `ready`. */
    th_memory_load(&run->memory, point->hook_memory, run->started ? "*" : "core, timer");
    run->epochs.own.in_use |= has_own_epochs;
    th_resume_data(run, manifest);
    th_timers_start(&run->timers, &run->progress, th_now(run));
    run->started = true;
    th_saver_resume(&run->saver, manifest, run->launch.own);
    return !run->launch.writes || th_rewind_folder(run, error);
}

static void announce(th_run *run, const th_choice *choice) {
    const th_settings *settings = &run->settings;
    const char *dir = settings->options.dir;
    const char *path = choice->reader.path.text;
    th_buffer line = {0};
    th_describe_topology(&line, &run->topology, run->group.ranks);
    th_print(run, "trainhooks " TH_VERSION ": %s%s, %s", dir,
             settings->options.read_only ? " (read-only)" : "", th_buffer_text(&line));
    if (settings->overrides.length > 0) {
        th_print(run, "from the environment:%s", th_buffer_text(&run->settings.overrides));
    }
    if (settings->inherited.length > 0) {
        th_print(run, "as in the last launch:%s", th_buffer_text(&run->settings.inherited));
    }
    if (choice->resumed) {
        th_print(run, "resumed at step %lld from %s%s", (long long)run->progress.step,
                 choice->own ? dir : "", path + (choice->own ? strlen(settings->folder.text) : 0));
    } else if (path[0]) {
        th_print(run, "starting with the weights of %s", path);
    }
    const char *differing = th_index_first_differing(run->saver.saved.index, NULL, false);
    if (choice->resumed && differing && run->saver.saved.ranks != run->group.ranks) {
        th_print(run,
                 "some state differed between the %lld ranks that saved it, such as \"%s\"; "
                 "every rank goes on with that of rank 0",
                 (long long)run->saver.saved.ranks, differing);
    }
    if (choice->start_is_spent) {
        th_print(run,
                 "start_from=%s took effect in an earlier launch, so this one goes on from there",
                 settings->options.start_from);
    }
    th_buffer_free(&line);
}

static void recall_written_names(th_run *run) {
    const json_t *written = json_object_get(run->saver.saved.run, "written");
    for (size_t i = 0; i < json_array_size(written); i++) {
        th_slot *slot =
            th_slot_for(&run->metrics.names, json_string_value(json_array_get(written, i)));
        if (slot) {
            slot->written_step = run->progress.step;
            slot->written_earlier = true;
        }
    }
}

static void start_parts(th_run *run, const th_choice *choice) {
    const th_options *options = &run->settings.options;
    th_interludes *interludes = &run->interludes;
    run->progress.start_step = run->progress.step;
    run->logs.restored = true;
    announce(run, choice);
    th_post_held(&run->logs, !choice->resumed);
    if (choice->resumed) {
        th_clear_values(&run->metrics, false);
    }
    if (choice->own) {
        recall_written_names(run);
    }
    if (run->group.rank == 0 && !options->read_only && choice->resumed &&
        run->state.kept.count == 0 && run->state.provider_count == 0) {
        th_warn(run, "only the step count was restored, since the program keeps no state; name its "
                     "weights with th_keep, or set checkpoint_every to never");
    }
    th_find_leaders(&run->saver.leaders, &run->saver.catalog);
    th_start_breakdown(&run->breakdown, &run->logs.outputs.earlier_status, choice->resumed);
    interludes->kept.owed |=
        options->read_only || (!choice->resumed && options->eval_first && !run->settings.benchmark);
    interludes->due_outside_step = interludes->kept.owed;
    interludes->owed_from_start = interludes->kept.owed && !options->read_only;
}

static bool was_raised(const json_t *metadata, const char *name, int64_t now) {
    const json_t *before = json_object_get(metadata, name);
    return json_is_integer(before) && (now == TH_UNSET || now > json_integer_value(before));
}

/* Returns whether the run had finished, and its limits give it no more to do. */
static bool finish_if_finished(th_run *run, const th_choice *choice) {
    const th_options *options = &run->settings.options;
    const json_t *metadata = run->saver.saved.run;
    const char *reason = json_string_value(json_object_get(metadata, "finished"));
    bool has_new_allotment =
        options->more_steps > 0 &&
        options->more_steps != json_integer_value(json_object_get(metadata, "more_steps"));
    if (!reason || choice->named || options->read_only || has_new_allotment ||
        was_raised(metadata, "last_step", run->progress.last_step) ||
        (options->max_epochs >= 0 &&
         was_raised(json_object_get(metadata, "options"), "max_epochs", options->max_epochs) &&
         !th_is_at_limit(&run->progress)) ||
        was_raised(metadata, "patience", options->patience)) {
        return false;
    }
    th_end(run, TH_FINISHED, TH_BY_EARLIER_FINISH, reason);
    return true;
}

/* Ranks that differ in any of this would hang in a collective. */
static bool check_ranks_match(th_run *run, th_error *error) {
    static const char *const words[] = {[TH_MEAN] = "mean", [TH_SUM] = "sum", [TH_MAX] = "maximum"};
    th_buffer lines = {0};
    for (size_t i = 0; i < run->metrics.names.reduced_count; i++) {
        const th_metric *metric = run->metrics.names.reduced[i]->metric;
        th_buffer_print(&lines, "metric \"%s\" as a %s\n", metric->name, words[metric->reduction]);
    }
    th_timers_describe(&run->timers, &lines);
    bool ok = th_check_state(&run->state, &run->group, &lines, error);
    th_buffer_free(&lines);
    return ok;
}

static bool load(th_run *run, th_choice *choice, th_error *error) {
    th_loader loader = {&run->settings, &run->state, &run->group, &run->saver.frozen};
    bool ok = !th_has_failed(&run->requests, error) &&
              th_timers_remember(&run->timers, &run->memory, error);
    return th_all_succeeded(&run->group, ok, error) && check_ranks_match(run, error) &&
           th_choose_and_load(&loader, &run->saver.catalog, choice, error);
}

static bool get_ready(th_run *run, const th_choice *choice, th_error *error) {
    th_lease_holds(&run->lease); /* a restore can take long; a loss fails the run */
    th_limit_epochs(run);
    th_run_hooks(run, TH_AT_READY);
    th_agree_on_limit(run);
    bool finished = finish_if_finished(run, choice) ||
                    (run->saver.saved_step >= 0 && th_is_at_limit(&run->progress));
    bool ok = th_all_succeeded(&run->group, !th_has_failed(&run->requests, error), error) &&
              (finished || !run->settings.saves || th_check_room(&run->saver, error));
    run->progress.save_ns = th_forecast_save_ns(&run->saver);
    return ok;
}

bool th_restore(th_run *run) {
    if (run->phase != TH_OPENED) {
        return run->started && run->ending.outcome != TH_FAILED;
    }
    th_choice choice = {0};
    th_error error = {""};
    th_enter(run, TH_RESTORING);
    th_beat(&run->activity, 0);
    th_run_hooks(run, TH_AT_BEGIN);
    run->phase = TH_RESTORED;
    bool ok = load(run, &choice, &error);
    run->launch = (th_launch){.resumed = choice.resumed,
                              .own = choice.resumed && choice.own,
                              .named = choice.named,
                              .source = choice.reader.path};
    ok = ok && th_apply_resume_point(run, &choice.reader.manifest, &error);
    if (ok) {
        start_parts(run, &choice);
        ok = get_ready(run, &choice, &error);
    }
    th_reader_close(&choice.reader);
    if (!th_check(run, ok, &error)) { /* the request is for a rank that closed without starting */
        th_decide_failure(run, run->requests.causes[TH_WANTS_FAILURE], error.message);
        run->phase = TH_ENDED;
        run->interludes.due_outside_step = false;
    }
    th_enter(run, TH_OUTSIDE_LOOP);
    return ok;
}

bool th_restore_again(th_run *run) {
    if (!th_restore(run) || run->phase >= TH_ENDED || !run->launch.resumed) {
        return run->ending.outcome != TH_FAILED;
    }
    if (run->phase == TH_STEPPING || run->progress.steps_done > 0) {
        return th_request_failure(&run->requests,
                                  "th_restore_again comes too late; call it before the first step");
    }
    th_loader loader = {&run->settings, &run->state, &run->group, &run->saver.frozen};
    th_error error = {""};
    th_enter(run, TH_RESTORING);
    bool ok = th_load_again(&loader, run->launch.source.text, &error);
    th_clear_values(&run->metrics, false);
    th_enter(run, TH_OUTSIDE_LOOP);
    return th_check(run, ok, &error);
}
