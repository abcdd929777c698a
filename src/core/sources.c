#include "core/sources.h"

#include <sys/stat.h>

#include "core/loading.h"
#include "core/run.h"
#include "system/terminal.h"

/* A live run's retention can delete checkpoints under a reader, which then looks again. */
enum {
    READER_ATTEMPTS = 5
};

/* Rank 0's list of what to try, best first. */
typedef struct candidates {
    th_buffer paths; /* each followed by a zero */
    bool own;
    bool named;
} candidates;

static void add_candidate(candidates *list, const char *path) {
    th_buffer_add(&list->paths, path, strlen(path) + 1);
}

static void add_newest_first(candidates *list, const th_catalog *catalog) {
    for (size_t i = catalog->count; i-- > 0;) {
        add_candidate(list, th_catalog_path(catalog, catalog->items[i].step).text);
    }
}

static bool same_file(const char *left, const char *right) {
    struct stat first;
    struct stat second;
    return stat(left, &first) == 0 && stat(right, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool is_checkpoint(const char *path) {
    return th_exists(th_join(path, TH_MANIFEST_FILE).text);
}

/* A checkpoint's folder, or a run's with its checkpoints. */
static bool add_folder(candidates *list, const th_run *run, const char *path, th_error *error) {
    if (is_checkpoint(path)) {
        add_candidate(list, th_absolute(path).text);
        return true;
    }
    th_catalog other = {0};
    bool ok = th_catalog_scan(&other, th_absolute(path).text, run->settings.goal, error);
    add_newest_first(list, &other);
    th_catalog_free(&other);
    return ok;
}

/* A program that only evaluates need not repeat the training run's best_metric. */
static const th_listed *best_as_recorded(const th_run *run) {
    th_catalog recorded = {0};
    th_error ignored;
    th_catalog_scan_as_recorded(&recorded, run->settings.folder.text, &ignored);
    const th_listed *best = th_catalog_next_best(&recorded, NULL);
    best = best ? th_catalog_find(&run->saving.catalog, best->step) : NULL;
    th_catalog_free(&recorded);
    return best;
}

static const th_listed *find_own(const th_run *run, const char *name) {
    const th_catalog *catalog = &run->saving.catalog;
    const char *folder = run->settings.folder.text;
    int64_t step = 0;
    th_error ignored;
    if (th_is_word(name, "best")) {
        return th_catalog_next_best(catalog, NULL) ? th_catalog_next_best(catalog, NULL)
                                                   : best_as_recorded(run);
    }
    if (th_read_count(strncmp(name, "step-", 5) == 0 ? name + 5 : name, INT64_MAX, &step,
                      &ignored)) {
        return th_catalog_find(catalog, step);
    }
    for (size_t i = 0; i < catalog->count; i++) {
        th_path path = th_catalog_path(catalog, catalog->items[i].step);
        if (same_file(path.text, name) || same_file(path.text, th_join(folder, name).text)) {
            return &catalog->items[i];
        }
    }
    return NULL;
}

/* The same command, run again, must go on from where it got to, not start over at the named
 * checkpoint. So a checkpoint records the start_from of the launch that wrote it. */
static bool start_from_is_spent(const th_run *run) {
    const th_catalog *catalog = &run->saving.catalog;
    for (size_t i = catalog->count; !run->settings.options.read_only && i-- > 0;) {
        if (catalog->items[i].sound) {
            th_buffer text = {0};
            th_manifest newest;
            th_error ignored;
            th_read_manifest(th_catalog_path(catalog, catalog->items[i].step).text, &text, &newest,
                             &ignored);
            json_t *own = th_json_text(run->settings.options.start_from);
            bool spent = json_equal(json_object_get(newest.run, "start_from"), own);
            json_decref(own);
            th_manifest_free(&newest);
            th_buffer_free(&text);
            return spent;
        }
    }
    return false;
}

static bool list_named(candidates *list, const th_run *run, const char *name, th_error *error) {
    const th_listed *own = find_own(run, name);
    list->named = true;
    list->own = own;
    if (own) {
        add_candidate(list, th_catalog_path(&run->saving.catalog, own->step).text);
        return true;
    }
    return add_folder(list, run, name, error) &&
           (list->paths.length > 0 ||
            th_set_error(error,
                         "option start_from is \"%.200s\", and there is no such checkpoint; "
                         "give best, the step of one in %s, or a path",
                         name, run->saving.catalog.folder.text));
}

static bool list_checkpoints(candidates *list, th_run *run, th_error *error) {
    const th_settings *settings = &run->settings;
    const char *name = settings->options.start_from;
    th_catalog *catalog = &run->saving.catalog;
    if (!th_catalog_scan(catalog, settings->folder.text, settings->goal, error)) {
        return false;
    }
    if (settings->benchmark) {
        return true;
    }
    if (name && !th_is_word(name, "latest") && !same_file(name, settings->folder.text) &&
        !start_from_is_spent(run)) {
        return list_named(list, run, name, error);
    }
    if (name && start_from_is_spent(run)) {
        th_print(run,
                 "start_from=%s took effect in an earlier launch, so this one goes on from there",
                 name);
    }
    list->own = true;
    add_newest_first(list, catalog);
    return catalog->count > 0 || !settings->options.read_only || settings->options.weights_from ||
           th_set_error(error, "%s has no checkpoint to read; check dir", settings->folder.text);
}

static bool list_weights(candidates *list, th_run *run, th_error *error) {
    const char *path = run->settings.options.weights_from;
    if (th_exists(path) && !th_is_folder(path)) {
        add_candidate(list, th_absolute(path).text);
        return true;
    }
    th_path published = th_join(path, "model.safetensors"); /* as Hugging Face saves a model */
    if (th_exists(published.text) && !th_exists(th_join(path, TH_CHECKPOINTS_FOLDER).text) &&
        !is_checkpoint(path)) {
        add_candidate(list, th_absolute(published.text).text);
        return true;
    }
    return add_folder(list, run, path, error) &&
           (list->paths.length > 0 ||
            th_set_error(error,
                         "option weights_from is \"%.200s\", which has no checkpoint; give a "
                         "run's folder, a checkpoint's, or a safetensors file",
                         path));
}

static bool share_candidates(th_run *run, candidates *list,
                             bool (*find)(candidates *, th_run *, th_error *), th_error *error) {
    bool flags[2];
    bool ok = th_all_succeeded(run, run->comm.rank != 0 || find(list, run, error), error) &&
              th_broadcast_buffer(run, &list->paths, 0, error);
    flags[0] = list->own;
    flags[1] = list->named;
    th_broadcast(run, flags, sizeof flags, 0);
    list->own = flags[0];
    list->named = flags[1];
    return ok;
}

static th_verdict read_named_manifest(const char *checkpoint, bool own, th_buffer *text,
                                      th_manifest *manifest, th_error *error) {
    th_verdict verdict = th_read_manifest(checkpoint, text, manifest, error);
    const char *name = strrchr(checkpoint, '/') + 1;
    if (verdict == TH_SOUND && own && strcmp(name, th_step_folder_name(manifest->step).text) != 0) {
        th_set_error(error, "%s/" TH_MANIFEST_FILE " is damaged: it is that of step %lld",
                     checkpoint, (long long)manifest->step);
        return TH_DAMAGED;
    }
    return verdict;
}

static th_verdict share_manifest(th_run *run, const char *checkpoint, bool own,
                                 th_manifest *manifest, th_error *error) {
    th_buffer text = {0};
    th_verdict verdict = TH_SOUND;
    if (run->comm.rank == 0) {
        verdict = read_named_manifest(checkpoint, own, &text, manifest, error);
    }
    verdict = th_worst_verdict(run, verdict, error);
    if (verdict == TH_SOUND) {
        verdict = th_broadcast_buffer(run, &text, 0, error) ? TH_SOUND : TH_UNUSABLE;
        if (verdict == TH_SOUND && run->comm.rank != 0) {
            verdict = th_manifest_read(text.data, text.length, manifest, error);
        }
        verdict = th_worst_verdict(run, verdict, error);
    }
    th_buffer_free(&text);
    return verdict;
}

static th_verdict try_checkpoint(th_run *run, th_source *source, th_error *error) {
    const char *path = source->path.text;
    th_verdict verdict = share_manifest(run, path, source->own, &source->manifest, error);
    return verdict == TH_SOUND ? th_load_checkpoint(run, path, &source->manifest, error) : verdict;
}

static th_verdict try_weights(th_run *run, th_source *source, th_error *error) {
    const char *path = source->path.text;
    bool is_folder = th_is_folder(path);
    th_broadcast(run, &is_folder, sizeof is_folder, 0);
    if (!is_folder) {
        return th_load_weights(run, path, NULL, error);
    }
    th_verdict verdict = share_manifest(run, path, false, &source->manifest, error);
    if (verdict == TH_SOUND) {
        verdict =
            th_load_weights(run, th_join(path, TH_STATE_FILE).text, &source->manifest.state, error);
    }
    th_manifest_free(&source->manifest);
    return verdict;
}

typedef th_verdict (*attempt)(th_run *run, th_source *source, th_error *error);

static th_verdict try_in_turn(th_run *run, const candidates *list, attempt try, th_source *source,
                              th_error *error) {
    th_error first = {""};
    const char *end = list->paths.data + list->paths.length;
    for (const char *path = list->paths.data; path < end; path += strlen(path) + 1) {
        th_manifest_free(&source->manifest);
        source->path = th_absolute(path);
        th_verdict verdict = try(run, source, error);
        if (verdict != TH_DAMAGED) {
            return verdict;
        }
        first = first.message[0] ? first : *error;
        if (path + strlen(path) + 1 < end && run->comm.rank == 0) {
            th_terminal_notice("warning: trying an older checkpoint", error->message);
        }
    }
    th_set_error(
        error, "%s. Nothing was changed; %s", first.message,
        list->named
            ? "name another checkpoint in start_from"
            : "no whole checkpoint is left there, so bring back a copy, or use another dir");
    return TH_DAMAGED;
}

/* Whether a live job's retention has deleted it meanwhile. That starts with the manifest. */
static bool has_vanished(const char *path) {
    th_refresh_folder(path);
    return !th_exists(th_is_folder(path) ? th_join(path, TH_MANIFEST_FILE).text : path);
}

/* Sound, with an empty path, where there was nothing to try. */
static th_verdict load_first_sound(th_run *run, bool (*find)(candidates *, th_run *, th_error *),
                                   attempt try, th_source *source, th_error *error) {
    th_verdict verdict = TH_DAMAGED;
    bool vanished = true;
    for (int i = 0; i < READER_ATTEMPTS && vanished; i++) {
        candidates list = {0};
        verdict = share_candidates(run, &list, find, error) ? TH_SOUND : TH_UNUSABLE;
        source->own = list.own;
        source->named = list.named;
        if (verdict == TH_SOUND && list.paths.length > 0) {
            verdict = try_in_turn(run, &list, try, source, error);
        }
        const char *culprit = verdict == TH_DAMAGED ? list.paths.data : source->path.text;
        vanished = verdict != TH_SOUND && list.paths.length > 0 && has_vanished(culprit);
        th_broadcast(run, &vanished, sizeof vanished, 0);
        th_buffer_free(&list.paths);
    }
    return verdict;
}

bool th_load_source(th_run *run, th_source *source, th_error *error) {
    if (load_first_sound(run, list_checkpoints, try_checkpoint, source, error) != TH_SOUND) {
        return false;
    }
    source->resumed = source->path.text[0];
    return source->resumed ||
           (th_broadcast_state(run, error) &&
            (!run->settings.options.weights_from ||
             load_first_sound(run, list_weights, try_weights, source, error) == TH_SOUND));
}
