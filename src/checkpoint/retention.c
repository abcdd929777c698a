#include "checkpoint/retention.h"

#include <math.h>

#include "formats/roles.h"

static size_t place_among(const th_leaders *leaders, double score) {
    size_t place = TH_ITEM_COUNT(double, leaders->scores);
    while (place > 0 && th_is_better(leaders->goal->maximize, score,
                                     TH_ITEMS(double, leaders->scores)[place - 1])) {
        place--;
    }
    return place;
}

bool th_would_lead(const th_leaders *leaders, double score) {
    return isfinite(score) && (int64_t)place_among(leaders, score) < leaders->places;
}

void th_add_leader(th_leaders *leaders, double score) {
    size_t place = place_among(leaders, score);
    if (th_buffer_add(&leaders->scores, &score, sizeof score)) {
        double *scores = TH_ITEMS(double, leaders->scores);
        memmove(scores + place + 1, scores + place,
                leaders->scores.length - (place + 1) * sizeof score);
        scores[place] = score;
    }
}

void th_find_leaders(th_leaders *leaders, const th_catalog *catalog) {
    const th_listed *best = NULL;
    leaders->scores.length = 0;
    for (int64_t i = 0; i < leaders->places && (best = th_catalog_next_best(catalog, best)); i++) {
        th_add_leader(leaders, best->score);
    }
}

/* What the rules keep, found before anything is deleted. */
typedef struct keep_rules {
    int64_t oldest_recent_step;
    int64_t healthy_step;
    th_listed worst_of_best;
    th_retention retention;
} keep_rules;

static keep_rules apply_retention(const th_catalog *catalog, th_retention retention) {
    keep_rules rules = {INT64_MAX, -1, {.score = NAN}, retention};
    int64_t recent = 0;
    for (size_t i = catalog->count; i-- > 0;) {
        const th_listed *item = &catalog->items[i];
        if (item->sound && recent++ < retention.keep_last) {
            rules.oldest_recent_step = item->step;
        }
        if (item->sound && rules.healthy_step < 0 && item->step < retention.last_finite_step) {
            rules.healthy_step = item->step;
        }
    }
    const th_listed *best = NULL;
    for (int64_t i = 0; i < retention.keep_best && (best = th_catalog_next_best(catalog, best));
         i++) {
        rules.worst_of_best = *best;
    }
    return rules;
}

/* Whether fewer than `places` others have a better score by that metric. */
static bool leads_by(const th_catalog *catalog, const th_listed *item, const char *metric,
                     bool maximize, int64_t places) {
    double score = json_number_value(json_object_get(item->scores, metric));
    for (const th_listed *other = catalog->items; other < catalog->items + catalog->count;
         other++) {
        const json_t *rival = json_object_get(other->scores, metric);
        places -= rival && (th_is_better(maximize, json_number_value(rival), score) ||
                            (json_number_value(rival) == score && other < item));
    }
    return places > 0;
}

/* While no checkpoint has a score by the goal, any metric may be the one that was meant. */
static bool may_be_best(const th_catalog *catalog, const th_listed *item, int64_t places) {
    const char *metric = NULL;
    json_t *score = NULL;
    json_object_foreach(item->scores, metric, score) {
        int direction = th_role_of(metric).direction;
        if ((direction <= 0 && leads_by(catalog, item, metric, false, places)) ||
            (direction >= 0 && leads_by(catalog, item, metric, true, places))) {
            return true;
        }
    }
    return false;
}

static bool is_kept(const th_catalog *catalog, const keep_rules *rules, const th_listed *item) {
    bool among_best =
        item->score == rules->worst_of_best.score
            ? item->step <= rules->worst_of_best.step
            : th_is_better(catalog->goal.maximize, item->score, rules->worst_of_best.score);
    return !item->sound || item->permanent || among_best ||
           item->step >= rules->oldest_recent_step || item->step == rules->healthy_step ||
           item->step == rules->retention.before_change[0] ||
           item->step == rules->retention.before_change[1] ||
           (isnan(rules->worst_of_best.score) &&
            may_be_best(catalog, item, rules->retention.keep_best));
}

bool th_prune(th_catalog *catalog, th_retention retention, th_error *error) {
    keep_rules rules = apply_retention(catalog, retention);
    bool ok = true;
    for (size_t i = 0; i < catalog->count;) {
        if (is_kept(catalog, &rules, &catalog->items[i])) {
            i++;
        } else if (!th_catalog_delete(catalog, i, error)) {
            catalog->items[i++].score = NAN; /* to be tried again after the next save */
            ok = false;
        }
    }
    return ok;
}
