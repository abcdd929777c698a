#include "checkpoint/catalog.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/reader.h"
#include "system/text.h"

static bool is_better(th_goal goal, double score, double other) {
    return goal.maximize ? score > other : score < other;
}

th_path th_catalog_path(const th_catalog *catalog, int64_t step) {
    return th_join(catalog->folder.text, th_step_folder_name(step).text);
}

const th_listed *th_catalog_find(const th_catalog *catalog, int64_t step) {
    for (size_t i = catalog->count; i-- > 0;) {
        if (catalog->items[i].step == step) {
            return &catalog->items[i];
        }
    }
    return NULL;
}

static void set_count(th_catalog *catalog, size_t count) {
    catalog->items = TH_ITEMS(th_listed, catalog->storage);
    catalog->count = count;
    catalog->storage.length = count * sizeof(th_listed);
}

/* A changed best_metric may be a slip of the hand, and must not cost the best model. */
static bool ranked_by_another_goal(const th_catalog *catalog, const th_manifest *manifest) {
    char own[sizeof manifest->ranked_by];
    th_format(own, sizeof own, "%s:%s", catalog->goal.maximize ? "max" : "min",
              catalog->goal.metric);
    return manifest->ranked_by[0] && strcmp(manifest->ranked_by, own) != 0;
}

/* Steps come in rising order, and the newest may come again. */
static bool list(th_catalog *catalog, int64_t step, const th_manifest *manifest, th_error *error) {
    const json_t *score = manifest ? json_object_get(manifest->scores, catalog->goal.metric) : NULL;
    th_listed item = {step, manifest != NULL,
                      manifest &&
                          (manifest->permanent || ranked_by_another_goal(catalog, manifest)),
                      json_is_number(score) ? json_number_value(score) : NAN};
    if (catalog->count > 0 && catalog->items[catalog->count - 1].step == step) {
        set_count(catalog, catalog->count - 1);
    }
    if (!th_buffer_add(&catalog->storage, &item, sizeof item)) {
        return th_set_error(error, "no memory for the list of checkpoints");
    }
    set_count(catalog, catalog->count + 1);
    return true;
}

/* Any other error than "not there" must not be taken to mean that a checkpoint never existed. */
static bool lacks_manifest(const th_path *checkpoint) {
    struct stat status;
    th_refresh_folder(checkpoint->text);
    return lstat(th_join(checkpoint->text, TH_MANIFEST_FILE).text, &status) != 0 &&
           (errno == ENOENT || errno == ENOTDIR);
}

static bool scan_one(th_catalog *catalog, int64_t step, th_error *error) {
    th_path checkpoint = th_catalog_path(catalog, step);
    if (lacks_manifest(&checkpoint)) {
        return true;
    }
    th_checkpoint_reader reader;
    th_verdict verdict = th_reader_open(&reader, checkpoint.text, step, error);
    const th_manifest *manifest = verdict == TH_SOUND ? &reader.manifest : NULL;
    if (manifest && strlen(manifest->ranked_by) > strlen("min:") &&
        catalog->goal.metric[0] == '\0') {
        memcpy(catalog->recorded_goal, manifest->ranked_by, sizeof manifest->ranked_by);
    }
    bool ok = verdict != TH_UNUSABLE && list(catalog, step, manifest, error);
    th_reader_close(&reader);
    return ok;
}

static bool visit_steps(th_catalog *catalog, bool (*visit)(th_catalog *, int64_t, th_error *),
                        th_error *error) {
    th_names names;
    bool ok = th_list_folder(catalog->folder.text, &names) ||
              th_file_error(error, "list", catalog->folder.text);
    for (size_t i = 0; ok && i < names.count; i++) {
        int64_t step = 0;
        ok = !th_read_step_folder_name(th_name_at(&names, i), &step) || visit(catalog, step, error);
    }
    th_names_free(&names);
    return ok;
}

static int by_step(const void *left, const void *right) {
    int64_t first = ((const th_listed *)left)->step;
    int64_t second = ((const th_listed *)right)->step;
    return (first > second) - (first < second);
}

bool th_catalog_scan(th_catalog *catalog, const char *run_folder, th_goal goal, th_error *error) {
    catalog->folder = th_join(run_folder, TH_CHECKPOINTS_FOLDER);
    catalog->goal = goal;
    set_count(catalog, 0);
    bool ok = visit_steps(catalog, scan_one, error);
    if (catalog->count > 0) { /* names sort as steps do only up to ten digits */
        qsort(catalog->items, catalog->count, sizeof(th_listed), by_step);
    }
    return ok;
}

bool th_catalog_scan_as_recorded(th_catalog *catalog, const char *run_folder, th_error *error) {
    const char *goal = catalog->recorded_goal;
    return th_catalog_scan(catalog, run_folder, (th_goal){"", false}, error) &&
           (!goal[0] || th_catalog_scan(catalog, run_folder,
                                        (th_goal){goal + strlen("min:"), goal[1] == 'a'}, error));
}

static bool ranks_before(th_goal goal, const th_listed *left, const th_listed *right) {
    return is_better(goal, left->score, right->score) ||
           (left->score == right->score && left->step < right->step);
}

const th_listed *th_catalog_next_best(const th_catalog *catalog, const th_listed *previous) {
    const th_listed *best = NULL;
    for (size_t i = 0; i < catalog->count; i++) {
        const th_listed *item = &catalog->items[i];
        if (!isnan(item->score) && (!previous || ranks_before(catalog->goal, previous, item)) &&
            (!best || ranks_before(catalog->goal, item, best))) {
            best = item;
        }
    }
    return best;
}

th_checkpoints th_catalog_describe(const th_catalog *catalog) {
    th_checkpoints described = {.size = sizeof described};
    const th_listed *best = th_catalog_next_best(catalog, NULL);
    if (catalog->count > 0) {
        th_format(described.latest, sizeof described.latest, TH_CHECKPOINTS_FOLDER "/%s",
                  th_step_folder_name(catalog->items[catalog->count - 1].step).text);
    }
    if (best) {
        th_format(described.best, sizeof described.best, TH_CHECKPOINTS_FOLDER "/%s",
                  th_step_folder_name(best->step).text);
        described.best_score = best->score;
    }
    return described;
}

bool th_find_checkpoint(const char *folder, bool best, th_path *found, th_error *error) {
    *found = th_absolute(folder);
    if (th_exists(th_join(folder, TH_MANIFEST_FILE).text)) {
        return true;
    }
    th_catalog catalog = {0};
    bool ok = th_catalog_scan_as_recorded(&catalog, found->text, error);
    th_checkpoints described = th_catalog_describe(&catalog);
    const char *chosen = best ? described.best : described.latest;
    th_catalog_free(&catalog);
    *found = th_join(th_absolute(folder).text, chosen);
    return ok &&
           (chosen[0] ||
            th_set_error(error, "%s has no %scheckpoint; give a run's folder or a checkpoint's",
                         folder, best ? "best " : ""));
}

static size_t place_among(const th_leaders *leaders, double score) {
    size_t place = TH_ITEM_COUNT(double, leaders->scores);
    while (place > 0 &&
           is_better(leaders->goal, score, TH_ITEMS(double, leaders->scores)[place - 1])) {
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

bool th_catalog_commit(th_catalog *catalog, const th_manifest *manifest, th_error *error) {
    th_path checkpoint = th_catalog_path(catalog, manifest->point.step);
    th_path path = th_join(checkpoint.text, TH_MANIFEST_FILE);
    th_buffer text = {0};
    th_manifest_write(&text, manifest);
    errno = text.failed ? ENOMEM : EFBIG;
    /* The folders are synced here too, because another rank may have been the one to make them. */
    bool ok = !text.failed && text.length <= TH_MAX_MANIFEST_BYTES &&
              th_sync_path(catalog->folder.text) && th_sync_path(checkpoint.text) &&
              th_replace_file(checkpoint.text, TH_MANIFEST_FILE, text.data, text.length, true);
    if (ok) {
        ok = list(catalog, manifest->point.step, manifest, error);
    } else {
        th_file_error(error, "write", path.text);
        /* It may be in place, though not durable. Retention must then know of it. */
        scan_one(catalog, manifest->point.step, &(th_error){""});
    }
    th_buffer_free(&text);
    return ok;
}

static bool is_own_file(const char *name) {
    return strcmp(name, TH_STATE_FILE) == 0 || strcmp(name, TH_MANIFEST_FILE ".tmp") == 0 ||
           th_is_rank_file_name(name);
}

/* Deletes our own files in a checkpoint's folder, and the folder if that leaves it empty. */
static bool delete_checkpoint(const char *checkpoint, th_error *error) {
    struct stat status;
    if (lstat(checkpoint, &status) != 0) {
        return errno == ENOENT || th_file_error(error, "delete", checkpoint);
    }
    if (!S_ISDIR(status.st_mode)) {
        return true; /* a link or a file is the user's */
    }
    /* The manifest goes first, durably, so that no crash leaves one whose files are gone. */
    th_names names = {0};
    bool ok = th_remove_file(th_join(checkpoint, TH_MANIFEST_FILE).text) &&
              th_sync_path(checkpoint) && th_list_folder(checkpoint, &names);
    for (size_t i = 0; ok && i < names.count; i++) {
        const char *name = th_name_at(&names, i);
        ok = !is_own_file(name) || th_remove_file(th_join(checkpoint, name).text);
    }
    ok = (ok && (rmdir(checkpoint) == 0 || errno == ENOTEMPTY || errno == EEXIST)) ||
         th_file_error(error, "delete", checkpoint);
    th_names_free(&names);
    return ok;
}

/* What the rules keep, found before anything is deleted. */
typedef struct keep_rules {
    int64_t oldest_recent_step;
    int64_t healthy_step;
    th_listed worst_of_best;
} keep_rules;

static keep_rules apply_retention(const th_catalog *catalog, th_retention retention) {
    keep_rules rules = {INT64_MAX, -1, {.score = NAN}};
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

static bool is_kept(const th_catalog *catalog, const keep_rules *rules, const th_listed *item) {
    bool among_best = item->score == rules->worst_of_best.score
                          ? item->step <= rules->worst_of_best.step
                          : is_better(catalog->goal, item->score, rules->worst_of_best.score);
    return !item->sound || item->permanent || among_best ||
           item->step >= rules->oldest_recent_step || item->step == rules->healthy_step;
}

bool th_catalog_prune(th_catalog *catalog, th_retention retention, th_error *error) {
    keep_rules rules = apply_retention(catalog, retention);
    bool ok = true;
    size_t kept = 0;
    for (size_t i = 0; i < catalog->count; i++) {
        th_listed item = catalog->items[i];
        bool stays = is_kept(catalog, &rules, &item);
        if (!stays && !delete_checkpoint(th_catalog_path(catalog, item.step).text, error)) {
            ok = false;
            stays = true; /* to be tried again after the next save */
            item.score = NAN;
        }
        if (stays) {
            catalog->items[kept++] = item;
        }
    }
    set_count(catalog, kept);
    return ok;
}

bool th_catalog_clear_unfinished(th_catalog *catalog, int64_t step, th_error *error) {
    th_path checkpoint = th_catalog_path(catalog, step);
    return !lacks_manifest(&checkpoint) || delete_checkpoint(checkpoint.text, error);
}

bool th_catalog_rewind(th_catalog *catalog, int64_t step, th_superseded *superseded,
                       th_error *error) {
    /* Newest first, so that what a kill leaves is still a history without gaps. */
    while (catalog->count > 0 && catalog->items[catalog->count - 1].step > step) {
        th_file_name name = th_step_folder_name(catalog->items[catalog->count - 1].step);
        if (!th_supersede(superseded, catalog->folder.text, name.text, error)) {
            return false;
        }
        set_count(catalog, catalog->count - 1);
    }
    return visit_steps(catalog, th_catalog_clear_unfinished, error);
}

void th_catalog_free(th_catalog *catalog) {
    th_buffer_free(&catalog->storage);
    set_count(catalog, 0);
}
