#include "metrics/guards.h"

#include <math.h>

#include "system/text.h"

#define EVAL_PREFIX "eval/"

/* The names that fit a role best. */
typedef struct candidates {
    th_slot *first;
    int fit;
    size_t count;
    th_error names;
} candidates;

static bool has_come(const th_slot *slot) {
    return slot && (slot->was_logged || slot->was_reported);
}

static candidates find_candidates(const th_metric_names *names, bool as_score) {
    candidates found = {0};
    for (size_t i = 0; i < names->count; i++) {
        th_slot *slot = names->slots[i];
        int fit =
            as_score ? has_come(slot) * slot->role.as_score : slot->was_logged * slot->role.as_loss;
        if (fit > found.fit) {
            found = (candidates){.first = slot, .fit = fit};
        }
        if (fit > 0 && fit == found.fit && found.count++ < 4) {
            th_set_error(&found.names, "%s%s\"%.100s\"", found.names.message,
                         found.count > 1 ? ", " : "", slot->name);
        }
    }
    return found;
}

/* Returns true once, on rank 0. */
static bool is_first_time(const th_guards *guards, bool *told) {
    bool is_first = !*told && guards->incidents->rank == 0 && !guards->settings->benchmark;
    *told = true;
    return is_first;
}

static void take_loss(th_guards *guards, th_slot *slot) {
    guards->metrics->loss = slot;
    th_settings_change(guards->settings, "loss_metric", slot->name);
    th_post_line(guards->logs, "taking \"%s\" as the loss; loss_metric names another", slot->name);
}

static void review_loss(th_guards *guards) {
    const th_slot *loss = guards->metrics->loss;
    bool is_given = th_is_given(guards->settings, "loss_metric");
    candidates found = find_candidates(&guards->metrics->names, false);
    if (loss->was_logged && !is_given && found.count > 1 && loss->role.as_loss == 1 &&
        is_first_time(guards, &guards->told_of_loss)) {
        th_give_warning(guards->incidents,
                        "the loss could be any of %s, and only a NaN in \"%s\" stops the run; name "
                        "one in loss_metric",
                        found.names.message, loss->name);
    }
    if (loss->was_logged && (is_given || loss->role.as_loss >= found.fit)) {
        return;
    }
    if (!is_given && found.count == 1) {
        take_loss(guards, found.first);
    } else if (loss->was_logged || !is_first_time(guards, &guards->told_of_loss)) {
        return;
    } else if (is_given) {
        th_give_warning(guards->incidents,
                        "loss_metric names \"%s\", which has not been logged so far, so a NaN "
                        "won't stop the run; check the name%s%s",
                        loss->name, found.count > 0 ? ", which may be " : "", found.names.message);
    } else if (found.count > 1) {
        th_give_warning(
            guards->incidents,
            "the loss could be any of %s, so a NaN won't stop the run; name one in loss_metric",
            found.names.message);
    } else {
        th_post_line(guards->logs, "no metric so far is named like a loss, so a NaN won't stop the "
                                   "run; name one in loss_metric");
    }
}

static void take_goal(th_guards *guards, th_slot *slot, bool maximize) {
    char goal[TH_MAX_NAME + 8];
    th_format(goal, sizeof goal, "%s:%s", maximize ? "max" : "min", slot->name);
    guards->metrics->goal = slot;
    th_settings_change(guards->settings, "best_metric", goal);
    th_post_line(guards->logs,
                 "taking %s as the score that ranks checkpoints; best_metric names another", goal);
}

static void review_goal(th_guards *guards) {
    const th_metric_names *names = &guards->metrics->names;
    const th_goal *goal = &guards->settings->goal;
    char evaluated[TH_MAX_NAME + 8];
    th_format(evaluated, sizeof evaluated, EVAL_PREFIX "%s", goal->metric);
    bool is_given = th_is_given(guards->settings, "best_metric");
    candidates found = find_candidates(names, true);
    if (has_come(th_find_slot(names, evaluated))) {
        take_goal(guards, th_find_slot(names, evaluated), goal->maximize);
    } else if (!is_given && found.count == 1 && found.first->role.direction != 0) {
        take_goal(guards, found.first, found.first->role.direction > 0);
    } else if (is_given && found.count > 0) {
        th_check_goal(guards, false);
    } else if (found.count > 0 && !guards->settings->options.read_only &&
               is_first_time(guards, &guards->told_of_goal)) {
        th_give_warning(guards->incidents,
                        "the best checkpoint could be that of %s, so those that lead by any score "
                        "are kept, and patience does nothing; set best_metric, like max:%s",
                        found.names.message, found.first->name);
    }
}

/* Names with a slash, such as those of an evaluation or a gauge, may still come. */
static void check_list(const th_guards *guards, const char *option, const char *list) {
    const th_metric_names *names = &guards->metrics->names;
    bool matches = !list || strchr(list, '/') || th_matches(list, "eval") ||
                   th_matches(list, "gpu") || th_means_never(list);
    for (size_t i = 0; i < names->count && !matches; i++) {
        matches = has_come(names->slots[i]) && th_matches(list, names->slots[i]->name);
    }
    if (!matches) {
        th_give_warning(
            guards->incidents,
            "%s is \"%.200s\", which matches nothing that has been logged so far; check the names",
            option, list);
    }
}

void th_review_names(th_guards *guards, bool has_scores) {
    th_metrics *metrics = guards->metrics;
    const th_options *options = &guards->settings->options;
    metrics->has_new_names = false;
    if (metrics->logged_count > 0) {
        review_loss(guards);
    }
    if (metrics->logged_count > 0 && is_first_time(guards, &guards->checked_lists)) {
        check_list(guards, "log_metrics", options->log_metrics);
        check_list(guards, "console_metrics", options->console_metrics);
    }
    if (!has_come(metrics->goal) && !has_scores) {
        review_goal(guards);
    }
}

void th_check_goal(th_guards *guards, bool has_scores) {
    bool is_wanted =
        th_is_given(guards->settings, "best_metric") || guards->settings->options.patience > 0;
    if (is_wanted && !has_come(guards->metrics->goal) && !has_scores &&
        is_first_time(guards, &guards->told_of_goal)) {
        th_give_warning(
            guards->incidents,
            "best_metric names \"%s\", which has not been logged or evaluated, so nothing ranks "
            "and patience does nothing; check the name, and eval_every",
            guards->metrics->goal->name);
    }
}

bool th_step_looks_healthy(const th_metrics *metrics) {
    double loss = NAN;
    if (metrics->loss->was_logged || metrics->logged_count == 0) {
        return th_logged_value(metrics, metrics->loss, &loss) && isfinite(loss);
    }
    bool has_losses = false;
    bool losses_are_finite = true;
    bool all_are_finite = true;
    for (const th_value *each = metrics->logged; each < metrics->logged + metrics->logged_count;
         each++) {
        bool is_loss = metrics->names.slots[each->metric->index]->role.as_loss > 0;
        has_losses |= is_loss;
        losses_are_finite &= !is_loss || isfinite(each->value);
        all_are_finite &= isfinite(each->value);
    }
    return has_losses ? losses_are_finite : all_are_finite;
}
