#include "checkpoint/catalog.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "system/terminal.h"
#include "system/text.h"

/* The name under which th_replace_file writes a manifest. */
#define UNFINISHED_FILE TH_MANIFEST_FILE ".tmp"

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
    for (size_t i = count; i < catalog->count; i++) {
        json_decref(catalog->items[i].scores);
    }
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

static double score_in(const json_t *scores, th_goal goal) {
    const json_t *score = json_object_get(scores, goal.metric);
    return json_is_number(score) ? json_number_value(score) : NAN;
}

void th_catalog_set_goal(th_catalog *catalog, th_goal goal) {
    for (size_t i = 0; i < catalog->count && goal.metric != catalog->goal.metric; i++) {
        catalog->items[i].score = score_in(catalog->items[i].scores, goal);
    }
    catalog->goal = goal;
}

/* Steps come in rising order, and the newest may come again. */
static bool list(th_catalog *catalog, int64_t step, const th_manifest *manifest, th_error *error) {
    json_t *scores = manifest ? manifest->scores : NULL;
    th_listed item = {step, manifest != NULL,
                      manifest &&
                          (manifest->permanent || ranked_by_another_goal(catalog, manifest)),
                      score_in(scores, catalog->goal), scores};
    if (catalog->count > 0 && catalog->items[catalog->count - 1].step == step) {
        set_count(catalog, catalog->count - 1);
    }
    if (!th_buffer_add(&catalog->storage, &item, sizeof item)) {
        return th_set_error(error, "no memory for the list of checkpoints");
    }
    json_incref(scores);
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

bool th_open_newest(const char *run_folder, th_checkpoint_reader *reader, th_error *error) {
    th_path folder = th_join(run_folder, TH_CHECKPOINTS_FOLDER);
    th_names names;
    th_verdict verdict = th_list_folder(folder.text, &names) || errno == ENOTDIR ||
                                 th_file_error(error, "list", folder.text)
                             ? TH_DAMAGED
                             : TH_UNUSABLE;
    for (size_t i = names.count; verdict == TH_DAMAGED && i-- > 0;) {
        th_path checkpoint = th_join(folder.text, th_name_at(&names, i));
        int64_t step = 0;
        if (th_read_step_folder_name(th_name_at(&names, i), &step) &&
            !lacks_manifest(&checkpoint) &&
            (verdict = th_reader_open(reader, checkpoint.text, step, error)) != TH_SOUND) {
            th_reader_close(reader);
        }
    }
    th_names_free(&names);
    return verdict != TH_UNUSABLE;
}

bool th_catalog_scan_as_recorded(th_catalog *catalog, const char *run_folder, th_error *error) {
    const char *goal = catalog->recorded_goal;
    return th_catalog_scan(catalog, run_folder, (th_goal){"", false}, error) &&
           (!goal[0] || th_catalog_scan(catalog, run_folder,
                                        (th_goal){goal + strlen("min:"), goal[1] == 'a'}, error));
}

static bool ranks_before(th_goal goal, const th_listed *left, const th_listed *right) {
    return th_is_better(goal.maximize, left->score, right->score) ||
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

static bool mark_unfinished(const char *checkpoint) {
    int file =
        open(th_join(checkpoint, UNFINISHED_FILE).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    return file >= 0 && th_close_file(file, true);
}

bool th_begin_checkpoint(const char *checkpoint) {
    th_path parent = th_absolute(checkpoint);
    *strrchr(parent.text, '/') = '\0';
    th_path run_folder = parent;
    *strrchr(run_folder.text, '/') = '\0';
    if (!th_is_folder(run_folder.text)) {
        errno = ENOTDIR; /* ENOENT would be taken for a network's delay, and waited out */
        return false;
    }
    return th_make_folder(parent.text) && th_make_folder(checkpoint) && mark_unfinished(checkpoint);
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
        if (lacks_manifest(&checkpoint)) {
            mark_unfinished(checkpoint.text); /* the failed write has taken the mark with it */
        }
    }
    th_buffer_free(&text);
    return ok;
}

static bool is_own_file(const char *name) {
    th_file_kind kind = TH_STATE_FILE;
    int64_t rank = 0;
    return th_read_data_file_name(name, &kind, &rank);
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
    th_path mark = th_join(checkpoint, UNFINISHED_FILE);
    bool ok =
        (th_rename(th_join(checkpoint, TH_MANIFEST_FILE).text, mark.text) || errno == ENOENT) &&
        th_sync_path(checkpoint) && th_list_folder(checkpoint, &names);
    for (size_t i = 0; ok && i < names.count; i++) {
        const char *name = th_name_at(&names, i);
        ok = !is_own_file(name) || th_remove_file(th_join(checkpoint, name).text);
    }
    ok = (ok && th_remove_file(mark.text) &&
          (rmdir(checkpoint) == 0 || errno == ENOTEMPTY || errno == EEXIST)) ||
         th_file_error(error, "delete", checkpoint);
    th_names_free(&names);
    return ok;
}

bool th_catalog_delete(th_catalog *catalog, size_t index, th_error *error) {
    th_listed item = catalog->items[index];
    if (!delete_checkpoint(th_catalog_path(catalog, item.step).text, error)) {
        return false;
    }
    memmove(catalog->items + index, catalog->items + index + 1,
            (catalog->count - index - 1) * sizeof item);
    catalog->items[catalog->count - 1] = item;
    set_count(catalog, catalog->count - 1);
    return true;
}

static bool has_weights(const th_path *checkpoint) {
    th_names names;
    bool found = !th_list_folder(checkpoint->text, &names) && errno != ENOTDIR;
    for (size_t i = 0; i < names.count; i++) {
        found |= is_own_file(th_name_at(&names, i));
    }
    th_names_free(&names);
    return found;
}

static bool clear_if_unfinished(th_catalog *catalog, int64_t step, th_error *error) {
    th_path checkpoint = th_catalog_path(catalog, step);
    bool is_unfinished =
        lacks_manifest(&checkpoint) &&
        (th_exists(th_join(checkpoint.text, UNFINISHED_FILE).text) || !has_weights(&checkpoint));
    return !is_unfinished || delete_checkpoint(checkpoint.text, error);
}

bool th_catalog_clear_unfinished(th_catalog *catalog, int64_t step, th_error *error) {
    return step < 0 ? visit_steps(catalog, clear_if_unfinished, error)
                    : clear_if_unfinished(catalog, step, error);
}

/* Later saves need their names. */
static bool supersede_orphans(const th_catalog *catalog, int64_t step, th_superseded *superseded,
                              th_error *error) {
    th_names names;
    bool ok = th_list_folder(catalog->folder.text, &names) ||
              th_file_error(error, "list", catalog->folder.text);
    for (size_t i = 0; ok && i < names.count; i++) {
        const char *name = th_name_at(&names, i);
        th_path checkpoint = th_join(catalog->folder.text, name);
        int64_t own_step = 0;
        if (th_read_step_folder_name(name, &own_step) && own_step > step &&
            has_weights(&checkpoint) &&
            (ok = th_supersede(superseded, catalog->folder.text, name, error))) {
            th_error warning;
            th_set_error(&warning,
                         "%s has no " TH_MANIFEST_FILE
                         ", so it can't be resumed from; its weights are now in %s, where "
                         "weights_from can load them",
                         checkpoint.text, superseded->name);
            th_terminal_notice("warning", warning.message);
        }
    }
    th_names_free(&names);
    return ok;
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
    return th_catalog_clear_unfinished(catalog, TH_UNSET, error) &&
           supersede_orphans(catalog, step, superseded, error);
}

void th_catalog_free(th_catalog *catalog) {
    set_count(catalog, 0);
    th_buffer_free(&catalog->storage);
    catalog->items = NULL;
}
