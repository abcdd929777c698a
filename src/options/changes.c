#include "options/changes.h"

#include <trainhooks/hook_support.h>

#include "options/parameters.h"
#include "options/table.h"

/* The other options only say how the job is run. */
#define IDENTITY "seed, dataset_size"
#define HYPERPARAMETERS "weights_from, drop_last"
#define UNLESS_RANKS_CHANGE "batch_size, steps_per_epoch"

typedef struct change {
    const char *name;
    const json_t *then;
    const json_t *now;
} change;

bool th_is_same_value(const json_t *left, const json_t *right) {
    if (json_is_number(left) && json_is_number(right) && json_typeof(left) != json_typeof(right)) {
        return json_number_value(left) == json_number_value(right);
    }
    return left == right || json_equal(left, right);
}

/* Adds each member of the two objects `group` that differs. */
static void list_changes(const th_comparison *comparison, const char *group, th_buffer *changes) {
    change each;
    json_t *now = NULL;
    json_object_foreach(json_object_get(comparison->now, group), each.name, now) {
        each.then = json_object_get(json_object_get(comparison->then, group), each.name);
        each.now = now;
        if (each.then && !json_is_null(each.then) && !th_is_same_value(each.then, now)) {
            th_buffer_add(changes, &each, sizeof each);
        }
    }
}

/* Whether it went from and to the same values as one of `others`, and so is that by another name.
 */
static bool follows(const change *own, const th_buffer *others) {
    for (size_t i = 0; i < TH_ITEM_COUNT(change, *others); i++) {
        const change *other = &TH_ITEMS(change, *others)[i];
        if (json_is_number(own->now) && th_is_same_value(own->then, other->then) &&
            th_is_same_value(own->now, other->now)) {
            return true;
        }
    }
    return false;
}

/* "lr" also stands for "optimizer.lr". */
static bool is_allowed(const th_comparison *comparison, const char *name) {
    const char *dot = strrchr(name, '.');
    return th_matches(comparison->allowed, name) ||
           (dot && th_matches(comparison->allowed, dot + 1));
}

bool th_defines_experiment(const char *option, bool has_same_ranks) {
    return th_matches(IDENTITY ", " HYPERPARAMETERS, option) ||
           (has_same_ranks && th_matches(UNLESS_RANKS_CHANGE, option));
}

/* Leaves the changes to the experiment in `changes`, those of options first, and returns how many
 * those are. */
static size_t list_experiment_changes(const th_comparison *comparison, th_buffer *changes) {
    th_buffer found = {0};
    th_buffer of_job = {0};
    bool has_same_ranks = true;
    list_changes(comparison, "options", &found);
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
    list_changes(comparison, "parameters", &found);
    for (size_t i = 0; i < TH_ITEM_COUNT(change, found); i++) {
        const change *each = &TH_ITEMS(change, found)[i];
        bool is_of_job =
            th_option_named(each->name) && !th_defines_experiment(each->name, has_same_ranks);
        if (!is_of_job && !follows(each, &of_job)) {
            th_buffer_add(changes, each, sizeof *each);
        }
    }
    th_buffer_free(&found);
    th_buffer_free(&of_job);
    return option_count;
}

static void describe(th_buffer *text, const change *each) {
    th_buffer_print(text, "%s%s was ", text->length > 0 ? "; " : "", each->name);
    th_add_parameter_value(text, each->then);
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
