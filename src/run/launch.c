/* Whether a launch may write in the run folder. It changes nothing there until all checks have
 * passed and its first step begins. A launch without a step may only add to a run that is at rest.
 */
#include "formats/dllogger.h"
#include "options/changes.h"
#include "run/run.h"
#include "system/paths.h"
#include "system/terminal.h"

static void set_count(json_t *object, const char *name, int64_t count) {
    if (count >= 0) {
        json_object_set_new(object, name, json_integer(count));
    }
}

static json_t *describe_experiment(const th_run *run) {
    const char *weights_from = run->settings.options.weights_from;
    json_t *options = th_describe_options(&run->settings.options);
    if (run->settings.options.global_batch_size > 0) { /* then that only follows from the ranks */
        json_object_del(options, "batch_size");
    }
    set_count(options, "ranks", run->group.ranks);
    set_count(options, "last_step", run->progress.last_step);
    if (weights_from) {
        json_object_set_new(options, "weights_from", th_json_text(th_place_of(weights_from).text));
    } else if (!run->launch.resumed) {
        json_object_set_new(options, "weights_from", json_string("none"));
    } else if (run->launch.own) { /* a relaunch need not say again what the run began with */
        const json_t *earlier = json_object_get(run->saver.saved.run, "options");
        json_object_set(options, "weights_from", json_object_get(earlier, "weights_from"));
    }
    json_t *parameters = run->parameters.values ? json_copy(run->parameters.values) : json_object();
    return json_pack("{s:o, s:o, s:s}", "options", options, "parameters", parameters, "command",
                     run->parameters.command);
}

void th_describe_launch(const th_run *run, json_t *metadata) {
    const th_options *options = &run->settings.options;
    json_t *earlier = run->saver.saved.run;
    bool is_own = run->launch.own || run->saver.saved_step >= 0;
    if (is_own && run->progress.steps_done == 0) { /* the weights are still the earlier launch's */
        json_object_update_missing(metadata, earlier);
        return;
    }
    json_t *now = describe_experiment(run);
    if (is_own) {
        json_object_update_missing(json_object_get(now, "parameters"),
                                   json_object_get(earlier, "parameters"));
    }
    json_object_update_new(metadata, now);
    th_path place =
        options->start_from ? th_start_place(&run->settings, options->start_from) : (th_path){""};
    json_object_update_new(metadata, json_pack("{s:o, s:o}", "start_from",
                                               th_json_text(options->start_from), "start_place",
                                               th_json_text(place.text[0] ? place.text : NULL)));
}

static th_changes find_changes(const th_run *run) {
    if (run->group.rank != 0 || !run->launch.own || run->settings.options.read_only) {
        return (th_changes){0};
    }
    json_t *then = json_copy(run->saver.saved.run);
    json_t *now = describe_experiment(run);
    if (!json_object_get(then, "options")) { /* format 1 remembers two of them, beside the rest */
        json_object_set_new(then, "options",
                            json_pack("{s:O*, s:O*}", "seed", json_object_get(then, "seed"),
                                      "dataset_size", json_object_get(then, "dataset_size")));
    }
    th_changes changes = th_find_changes((th_comparison){then, now, run->saver.saved_as_finished,
                                                         run->settings.options.allow_changes});
    json_decref(then);
    json_decref(now);
    return changes;
}

static bool check_experiment(th_run *run, th_changes *changes, th_error *error) {
    if (changes->refused.length == 0) {
        return true;
    }
    th_set_error(error,
                 "%.200s holds another experiment: %.450s. Nothing was changed; use another dir, "
                 "or go on with the changes by setting allow_changes to \"%.200s\"",
                 run->settings.options.dir, th_buffer_text(&changes->all),
                 th_buffer_text(&changes->refused));
    if (run->only_looked) {
        th_warn(run, "%s", error->message);
    }
    return run->only_looked;
}

/* Whether nothing in the folder lies past the restored step, apart from what that step must redo.
 */
static bool is_at_rest(const th_run *run) {
    const th_catalog *catalog = &run->saver.catalog;
    const th_status *status = &run->logs.outputs.earlier_status;
    int64_t step = run->launch.own ? run->progress.step : 0;
    if (catalog->count > 0 &&
        (!run->launch.own || catalog->items[catalog->count - 1].step > step)) {
        return false;
    }
    if (!status->run.state[0]) {
        return run->launch.own ||
               !th_exists(th_join(run->settings.folder.text, TH_DLLOGGER_FILE).text);
    }
    const json_t *last_step = json_object_get(run->saver.saved.run, "last_step");
    bool was_last =
        run->launch.own && (run->saver.saved_as_finished ||
                            (json_is_integer(last_step) && json_integer_value(last_step) == step));
    return was_last ||
           (status->step <= step && (step == 0 || strcmp(status->run.state, "running") != 0));
}

static void announce_superseded(th_run *run) {
    const th_launch *launch = &run->launch;
    if (launch->superseded.name[0]) {
        th_print(run, "%s%s in %s/%s",
                 launch->resumed || run->settings.options.weights_from
                     ? ""
                     : "starting anew, with no checkpoint to go on from; ",
                 launch->own ? "what came later is" : "the earlier run is",
                 run->settings.options.dir, launch->superseded.name);
    }
}

static void post_parameters(th_run *run, const char *group, json_t *values) {
    th_buffer text = {0};
    th_add_parameters(&text, values);
    if (!text.failed) {
        th_post(&run->logs, &(th_record){.kind = TH_RECORD_PARAMETERS,
                                         .name = group,
                                         .data = text.data,
                                         .bytes = text.length});
    }
    th_buffer_free(&text);
}

static void report_parameters(th_run *run) {
    json_t *options = th_describe_options(&run->settings.options);
    set_count(options, "steps_per_epoch", run->progress.steps_per_epoch);
    set_count(options, "ranks", run->group.ranks);
    set_count(options, "start_step", run->progress.start_step);
    post_parameters(run, "options", options);
    post_parameters(run, "hyperparameters", run->parameters.values);
    json_decref(options);
}

static void report_changes(th_run *run, th_changes *changes) {
    if (changes->all.length == 0) {
        return;
    }
    th_buffer text = {0};
    th_buffer_print(&text, "from step %lld on, %s", (long long)run->progress.step + 1,
                    th_buffer_text(&changes->all));
    th_terminal_notice("changed", th_buffer_text(&text));
    th_log_incident(&run->incidents, TH_PARAMETERS_CHANGED, th_buffer_text(&text));
    th_saver_note_change(&run->saver);
    th_buffer_free(&text);
}

/* On another number of ranks, or from a checkpoint that the user chose, the steps may differ. */
static void plan_replay(th_run *run, bool has_changes) {
    if (!run->launch.resumed || run->launch.named) {
        run->logs.outputs.tallies.replayed_steps = 0;
        run->logs.outputs.tallies.first_difference = 0;
    } else if (run->saver.saved.ranks == run->group.ranks && !run->settings.options.read_only) {
        run->replay = (th_replay){.start_step = run->progress.step,
                                  .is_due = true,
                                  .has_changes = has_changes,
                                  .on_gpu = run->topology.gpus > 0};
    }
}

/* A finish is no surprise at the run's limit, but is one before it, or where more was asked for. */
static void explain_lack_of_steps(th_run *run) {
    const th_options *options = &run->settings.options;
    const th_ending *ending = &run->ending;
    long long step = run->progress.step;
    long long left = run->progress.last_step - step;
    bool at_limit = th_is_at_limit(&run->progress);
    if (ending->cause != TH_BY_LIMIT && ending->cause != TH_BY_EARLIER_FINISH) {
        return;
    }
    th_error text;
    bool is_past_limit = at_limit && left < 0 && !run->saver.saved_as_finished;
    if (at_limit) {
        th_set_error(
            &text,
            "this run %s, at step %lld (%s), so no step is taken; to go on, raise that option%s",
            is_past_limit ? "is past its limit" : "has finished already", step,
            run->loop.limit_reason,
            options->more_steps > 0 ? ", which more_steps does not pass" : "");
    } else {
        th_set_error(&text,
                     "this run has finished already, at step %lld (%s), so no step is taken; to go "
                     "on, set more_steps, like %lld, or use another dir to start anew",
                     step, ending->reason, left > 0 ? left : 1000);
    }
    bool is_short =
        !at_limit && !(options->patience > 0 &&
                       json_is_true(json_object_get(run->saver.saved.run, "by_patience")));
    if (is_short || is_past_limit ||
        (options->more_steps > 0 &&
         options->more_steps !=
             json_integer_value(json_object_get(run->saver.saved.run, "more_steps")))) {
        th_warn(run, "%s", text.message);
    } else {
        th_print(run, "%s", text.message);
    }
}

static void begin_writing(th_run *run, th_changes *changes) {
    th_error error;
    run->launch.writes = th_rewind_folder(run, &error);
    if (!run->launch.writes) {
        th_decide_failure(run, TH_BY_ERROR, error.message);
        return;
    }
    announce_superseded(run);
    if (run->group.rank == 0 && (!run->decided || !run->launch.own)) {
        report_parameters(run);
    }
    if (run->group.rank == 0 && !run->decided) {
        report_changes(run, changes);
        plan_replay(run, changes->all.length > 0);
    }
}

void th_admit_launch(th_run *run) {
    th_error error;
    th_changes changes = find_changes(run);
    if (!th_all_succeeded(&run->group, check_experiment(run, &changes, &error), &error)) {
        th_decide_failure(run, TH_BY_OTHER_EXPERIMENT, error.message);
    }
    bool has_failed = run->decided && run->ending.outcome == TH_FAILED;
    bool is_harmless =
        run->settings.options.read_only || (changes.refused.length == 0 && is_at_rest(run));
    if (!has_failed &&
        (!run->decided || th_on_any_rank(&run->group, run->group.rank == 0 && is_harmless))) {
        begin_writing(run, &changes);
    }
    run->settings.saves &= run->launch.writes;
    if (run->decided && run->group.rank == 0 && run->launch.resumed && !run->only_looked &&
        !run->settings.options.read_only) {
        explain_lack_of_steps(run);
    }
    th_buffer_free(&changes.all);
    th_buffer_free(&changes.refused);
}
