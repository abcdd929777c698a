#include "options/changes.h"

#include <stdlib.h>

#include <trainhooks/hook_support.h>

#include "formats/cadence.h"
#include "formats/words.h"
#include "options/parameters.h"
#include "options/table.h"
#include "system/paths.h"

/* The other options only say how the job is run. */
#define IDENTITY "seed, dataset_size"
#define HYPERPARAMETERS "weights_from, drop_last, global_batch_size"
#define UNLESS_RANKS_CHANGE "batch_size, steps_per_epoch"
/* A hyperparameter of such a name is often that of a learning rate's schedule, and not our option.
 */
#define AMBIGUOUS "warmup_steps, patience, min_delta, benchmark"
#define BESIDE_EPOCHS "n, num, max, total, train, training"

typedef struct change {
    const char *name;
    const json_t *then;
    const json_t *now;
} change;

static bool are_one_place(const json_t *left, const json_t *right) {
    th_path first;
    th_path second;
    th_error error;
    return json_is_string(left) && json_is_string(right) &&
           th_clean_path(json_string_value(left), &first, &error) &&
           th_clean_path(json_string_value(right), &second, &error) && th_exists(first.text) &&
           th_is_same_place(first.text, second.text);
}

bool th_is_same_value(const json_t *left, const json_t *right) {
    if (json_is_number(left) && json_is_number(right) && json_typeof(left) != json_typeof(right)) {
        return json_number_value(left) == json_number_value(right);
    }
    return left == right || json_equal(left, right);
}

static bool is_same(const json_t *left, const json_t *right) {
    return th_is_same_value(left, right) || are_one_place(left, right);
}

/* Adds each member of the two objects `group` that differs, or with `counts_new` is new. */
static void list_changes(const th_comparison *comparison, const char *group, bool counts_new,
                         th_buffer *changes) {
    const json_t *earlier = json_object_get(comparison->then, group);
    change each;
    json_t *now = NULL;
    json_object_foreach(json_object_get(comparison->now, group), each.name, now) {
        each.then = json_object_get(earlier, each.name);
        each.now = now;
        if (each.then && !json_is_null(each.then) ? !is_same(each.then, now)
                                                  : earlier && counts_new) {
            th_buffer_add(changes, &each, sizeof each);
        }
    }
}

/* Whether it went from and to the same values as one of `others`, and so is that by another name.
 */
static bool follows(const change *own, const th_buffer *others) {
    for (size_t i = 0; i < TH_ITEM_COUNT(change, *others); i++) {
        const change *other = &TH_ITEMS(change, *others)[i];
        if (json_is_number(own->now) && is_same(own->then, other->then) &&
            is_same(own->now, other->now)) {
            return true;
        }
    }
    return false;
}

bool th_defines_experiment(const char *option, bool has_same_ranks) {
    return th_matches(IDENTITY ", " HYPERPARAMETERS, option) ||
           (has_same_ranks && th_matches(UNLESS_RANKS_CHANGE, option));
}

static const json_t *option_in(const json_t *launch, const char *name) {
    return json_object_get(json_object_get(launch, "options"), name);
}

/* Whether a program that has this hyperparameter would give the option that value. */
static bool stands_for(const json_t *parameter, const json_t *option) {
    const char *text = json_string_value(option);
    if (!option || (text && th_means_never(text))) {
        return json_is_number(parameter)
                   ? json_number_value(parameter) <= 0
                   : is_same(parameter, option) || json_string_length(parameter) == 0 ||
                         strcmp(json_string_value(parameter), "None") == 0;
    }
    if (text && json_is_number(parameter)) { /* a cadence or a duration, in any unit */
        char *unit = NULL;
        return strtod(text, &unit) == json_number_value(parameter) && unit != text;
    }
    return is_same(parameter, option);
}

/* "epochs" or "num_train_epochs", where the last step has moved in proportion. */
static bool counts_epochs(const th_comparison *comparison, const change *parameter) {
    const char *dot = strrchr(parameter->name, '.');
    const char *name = dot ? dot + 1 : parameter->name;
    th_words words = th_words_of(name, strlen(name));
    double then = json_number_value(option_in(comparison->then, "last_step"));
    double now = json_number_value(option_in(comparison->now, "last_step"));
    return th_count_words_in(&words, "epoch, epochs") == 1 &&
           th_count_words_in(&words, BESIDE_EPOCHS) + 1 == words.count && then != now &&
           parameter->then &&
           json_number_value(parameter->then) * now == json_number_value(parameter->now) * then;
}

/* Whether it is an option of the job by another name, as in a script that records all of its
 * arguments. Flags are never taken for that, since any two of them may flip together. */
static bool is_job_option(const th_comparison *comparison, const change *parameter,
                          bool has_same_ranks) {
    for (const th_option *option = th_option_table; option->name; option++) {
        const json_t *then = option_in(comparison->then, option->name);
        const json_t *now = option_in(comparison->now, option->name);
        if (!th_defines_experiment(option->name, has_same_ranks) && (then || now) &&
            !json_equal(then, now) && stands_for(parameter->then, then) &&
            stands_for(parameter->now, now)) {
            return true;
        }
    }
    return are_one_place(parameter->now, option_in(comparison->now, "dir")) ||
           counts_epochs(comparison, parameter);
}

/* "lr" also stands for "optimizer.lr". */
static bool is_allowed(const th_comparison *comparison, const char *name) {
    const char *dot = strrchr(name, '.');
    return th_matches(comparison->allowed, name) ||
           (dot && th_matches(comparison->allowed, dot + 1));
}

/* Leaves the changes to the experiment in `changes`, those of options first, and returns how many
 * those are. */
static size_t list_experiment_changes(const th_comparison *comparison, th_buffer *changes) {
    th_buffer found = {0};
    th_buffer of_job = {0};
    bool has_same_ranks = true;
    list_changes(comparison, "options", false, &found);
    for (size_t i = 0; i < TH_ITEM_COUNT(change, found); i++) {
        has_same_ranks &= strcmp(TH_ITEMS(change, found)[i].name, "ranks") != 0;
    }
    for (size_t i = 0; i < TH_ITEM_COUNT(change, found); i++) {
        const change *each = &TH_ITEMS(change, found)[i];
        th_buffer_add(th_defines_experiment(each->name, has_same_ranks) ? changes : &of_job, each,
                      sizeof *each);
    }
    size_t option_count = TH_ITEM_COUNT(change, *changes);
    found.length = 0;
    list_changes(comparison, "parameters", true, &found);
    for (size_t i = 0; i < TH_ITEM_COUNT(change, found); i++) {
        const change *each = &TH_ITEMS(change, found)[i];
        bool is_of_job = th_option_named(each->name) && !th_matches(AMBIGUOUS, each->name) &&
                         !th_defines_experiment(each->name, has_same_ranks);
        if (!is_of_job && !follows(each, &of_job) &&
            !is_job_option(comparison, each, has_same_ranks)) {
            th_buffer_add(changes, each, sizeof *each);
        }
    }
    th_buffer_free(&found);
    th_buffer_free(&of_job);
    return option_count;
}

static void describe(th_buffer *text, const change *each) {
    th_buffer_print(text, "%s%s was ", text->length > 0 ? "; " : "", each->name);
    if (each->then) {
        th_add_parameter_value(text, each->then);
    } else {
        th_buffer_add_text(text, "not recorded");
    }
    th_buffer_add_text(text, " and is ");
    th_add_parameter_value(text, each->now);
}

th_changes th_find_changes(th_comparison comparison) {
    th_changes result = {0};
    th_buffer changes = {0};
    th_buffer allowed = {0};
    size_t option_count = list_experiment_changes(&comparison, &changes);
    const change *items = TH_ITEMS(change, changes);
    /* The same command may be a requeued job, with no one there to answer. */
    bool is_unattended =
        !comparison.has_finished && json_equal(json_object_get(comparison.then, "command"),
                                               json_object_get(comparison.now, "command"));
    for (size_t i = 0; i < TH_ITEM_COUNT(change, changes); i++) {
        th_buffer_add(&allowed, &items[i],
                      is_allowed(&comparison, items[i].name) ? sizeof(change) : 0);
    }
    for (size_t i = 0; i < TH_ITEM_COUNT(change, changes); i++) {
        bool is_identity = i < option_count && th_matches(IDENTITY, items[i].name);
        bool passes = is_allowed(&comparison, items[i].name) ||
                      (!is_identity && (is_unattended || follows(&items[i], &allowed)));
        describe(&result.all, &items[i]);
        if (!passes && !th_matches(th_buffer_text(&result.refused), items[i].name)) {
            th_buffer_print(&result.refused, "%s%s", result.refused.length > 0 ? "," : "",
                            items[i].name);
        }
    }
    th_buffer_free(&changes);
    th_buffer_free(&allowed);
    return result;
}
