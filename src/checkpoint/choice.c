#include "checkpoint/choice.h"

#include "bucket/view.h"
#include "checkpoint/broadcast.h"
#include "formats/index.h"
#include "system/address.h"
#include "system/paths.h"
#include "system/terminal.h"
#include "system/text.h"

/* A live run's retention can delete checkpoints under a reader, which then looks again. */
enum {
    READER_ATTEMPTS = 5
};

/* Rank 0's list of what to try, best first. */
typedef struct candidates {
    const th_loader *loader;
    th_catalog *catalog;
    th_choice *choice;
    const char *source; /* what an earlier load chose */
    th_buffer paths;    /* each followed by a zero */
    th_view *view;      /* of the address that they come from, if they do */
} candidates;

static void add_candidate(candidates *list, const char *path) {
    th_buffer_add(&list->paths, path, strlen(path) + 1);
}

static void add_newest_first(candidates *list, const th_catalog *catalog) {
    for (size_t i = catalog->count; i-- > 0;) {
        add_candidate(list, th_catalog_path(catalog, catalog->items[i].step).text);
    }
}

static bool is_checkpoint(const char *path) {
    return th_exists(th_join(path, TH_MANIFEST_FILE).text);
}

/* Puts a local copy in the place of an address. */
static bool reach(candidates *list, const char **path, th_error *error) {
    if (!th_is_address(*path)) {
        return true;
    }
    const char *address = *path;
    *path = list->view->path.text;
    return th_view_open(list->view, address, list->loader->settings->options.local_dir,
                        TH_VIEW_CHECKPOINTS, error);
}

/* A checkpoint's folder, or a run's with its checkpoints. */
static bool add_folder(candidates *list, const char *path, th_error *error) {
    if (is_checkpoint(path)) {
        add_candidate(list, th_absolute(path).text);
        return true;
    }
    th_catalog other = {0};
    bool ok = th_catalog_scan(&other, th_absolute(path).text, list->loader->settings->goal, error);
    add_newest_first(list, &other);
    th_catalog_free(&other);
    return ok;
}

/* A program that only evaluates need not repeat the training run's best_metric. */
static const th_listed *best_as_recorded(const candidates *list) {
    th_catalog recorded = {0};
    th_error ignored;
    th_catalog_scan_as_recorded(&recorded, list->loader->settings->folder.text, &ignored);
    const th_listed *best = th_catalog_next_best(&recorded, NULL);
    best = best ? th_catalog_find(list->catalog, best->step) : NULL;
    th_catalog_free(&recorded);
    return best;
}

static bool read_step(const char *name, int64_t *step) {
    return th_read_count(strncmp(name, "step-", 5) == 0 ? name + 5 : name, INT64_MAX, step,
                         &(th_error){""});
}

static const th_listed *find_own(const candidates *list, const char *name) {
    const th_catalog *catalog = list->catalog;
    const char *folder = list->loader->settings->folder.text;
    int64_t step = 0;
    if (th_is_word(name, "best")) {
        return th_catalog_next_best(catalog, NULL) ? th_catalog_next_best(catalog, NULL)
                                                   : best_as_recorded(list);
    }
    if (read_step(name, &step)) {
        return th_catalog_find(catalog, step);
    }
    for (size_t i = 0; i < catalog->count; i++) {
        th_path path = th_catalog_path(catalog, catalog->items[i].step);
        if (th_is_same_place(path.text, name) ||
            th_is_same_place(path.text, th_join(folder, name).text)) {
            return &catalog->items[i];
        }
    }
    return NULL;
}

th_path th_start_place(const th_settings *settings, const char *name) {
    th_path place = th_place_of(name);
    const char *last = strrchr(place.text, '/');
    int64_t step = 0;
    if (th_is_word(name, "best") || read_step(name, &step)) {
        th_format(place.text, sizeof place.text, "%s", name);
    } else if (last && th_read_step_folder_name(last + 1, &step)) {
        th_path own = th_join(TH_CHECKPOINTS_FOLDER, last + 1);
        if (th_is_same_place(name, own.text) ||
            th_is_same_place(name, th_join(settings->folder.text, own.text).text)) {
            return own;
        }
    }
    return place;
}

/* The same command, run again, must go on from where it got to, not start over at the named
 * checkpoint. So a checkpoint records the start_from of the launch that wrote it. */
static bool find_if_spent(const th_settings *settings, bool *is_spent, th_error *error) {
    const char *name = settings->options.start_from;
    th_checkpoint_reader newest = {0};
    if (!name || settings->options.read_only) {
        return true;
    }
    bool ok = th_open_newest(settings->folder.text, &newest, error);
    const char *typed = th_json_get_text(newest.manifest.run, "start_from");
    const char *place = th_json_get_text(newest.manifest.run, "start_place");
    *is_spent = typed[0] && (strcmp(typed, name) == 0 ||
                             strcmp(th_start_place(settings, place[0] ? place : typed).text,
                                    th_start_place(settings, name).text) == 0);
    th_reader_close(&newest);
    return ok;
}

static bool list_named(candidates *list, const char *name, th_error *error) {
    const th_listed *own = find_own(list, name);
    list->choice->named = true;
    list->choice->own = own;
    if (own) {
        add_candidate(list, th_catalog_path(list->catalog, own->step).text);
        return true;
    }
    const char *path = name;
    return reach(list, &path, error) && add_folder(list, path, error) &&
           (list->paths.length > 0 ||
            th_set_error(error,
                         "option start_from is \"%.200s\", and there is no such checkpoint; "
                         "give best, the step of one in %s, or a path",
                         name, list->catalog->folder.text));
}

static bool list_checkpoints(candidates *list, th_error *error) {
    const th_settings *settings = list->loader->settings;
    const char *name = settings->options.start_from;
    th_catalog *catalog = list->catalog;
    if (!th_catalog_scan(catalog, settings->folder.text, settings->goal, error)) {
        return false;
    }
    if (settings->benchmark) {
        return true;
    }
    if (!find_if_spent(settings, &list->choice->start_is_spent, error)) {
        return false;
    }
    if (name && !th_is_word(name, "latest") && !th_is_same_place(name, settings->folder.text) &&
        !list->choice->start_is_spent) {
        return list_named(list, name, error);
    }
    list->choice->own = true;
    add_newest_first(list, catalog);
    return catalog->count > 0 || !settings->options.read_only || settings->options.weights_from ||
           th_set_error(error, "%s has no checkpoint to read; check dir", settings->folder.text);
}

static bool list_weights(candidates *list, th_error *error) {
    const char *path = list->loader->settings->options.weights_from;
    if (!reach(list, &path, error)) {
        return false;
    }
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
    return add_folder(list, path, error) &&
           (list->paths.length > 0 ||
            th_set_error(error,
                         "option weights_from is \"%.200s\", which has no checkpoint; give a "
                         "run's folder, a checkpoint's, or a safetensors file",
                         path));
}

static bool list_source(candidates *list, th_error *error) {
    const char *path = list->source;
    if (!reach(list, &path, error)) {
        return false;
    }
    add_candidate(list, path);
    return true;
}

typedef bool (*finder)(candidates *list, th_error *error);
typedef th_verdict (*filler)(const candidates *list, th_error *error);

static th_verdict fill_weights(const candidates *list, th_error *error) {
    return th_load_weights(list->loader, &list->choice->reader, error);
}

/* The older checkpoint's twin is the newer one's file, which may be what is damaged. */
static void forget_twins(th_manifest *manifest) {
    for (size_t i = 0; i < TH_ITEM_COUNT(th_data_file, manifest->files); i++) {
        TH_ITEMS(th_data_file, manifest->files)[i].twin_step = TH_UNSET;
    }
}

static bool share_candidates(candidates *list, finder find, th_error *error) {
    th_group *group = list->loader->group;
    bool ok = th_all_succeeded(group, group->rank != 0 || find(list, error), error) &&
              th_broadcast_buffer(group, &list->paths, 0, error) &&
              th_view_share(list->view, group, list->loader->settings->options.local_dir, error);
    th_broadcast(group, &list->choice->own, sizeof(bool), 0);
    th_broadcast(group, &list->choice->named, sizeof(bool), 0);
    return ok;
}

/* Only rank 0 reads the manifest from the disk. */
static th_verdict open_on_all_ranks(const candidates *list, const char *path, bool may_be_file,
                                    th_error *error) {
    th_group *group = list->loader->group;
    th_checkpoint_reader *reader = &list->choice->reader;
    th_reader_close(reader);
    *reader = (th_checkpoint_reader){.path = group->rank == 0 ? th_absolute(path)
                                                              : th_path_on_this_rank(path),
                                     .is_bare_file = may_be_file && !th_is_folder(path)};
    if (th_broadcast(group, &reader->is_bare_file, sizeof(bool), 0) && reader->is_bare_file) {
        return TH_SOUND;
    }
    int64_t step = 0;
    bool has_step = list->choice->own && th_read_step_folder_name(strrchr(path, '/') + 1, &step);
    th_verdict verdict = group->rank == 0
                             ? th_reader_open(reader, path, has_step ? step : TH_UNSET, error)
                             : TH_SOUND;
    verdict = th_worst_verdict(group, verdict, error);
    if (verdict != TH_SOUND) {
        return verdict;
    }
    verdict = th_broadcast_buffer(group, &reader->text, 0, error) ? TH_SOUND : TH_UNUSABLE;
    if (verdict == TH_SOUND && group->rank != 0) {
        verdict =
            th_manifest_read(reader->text.data, reader->text.length, &reader->manifest, error);
    }
    return th_worst_verdict(group, verdict, error);
}

static th_verdict try_in_turn(const candidates *list, filler fill, th_error *error) {
    th_error first = {""};
    const char *end = list->paths.data + list->paths.length;
    for (const char *path = list->paths.data; path < end; path += strlen(path) + 1) {
        th_verdict verdict = open_on_all_ranks(list, path, fill == fill_weights, error);
        verdict = verdict == TH_SOUND ? fill(list, error) : verdict;
        if (first.message[0]) {
            forget_twins(&list->choice->reader.manifest);
        }
        if (verdict != TH_DAMAGED) {
            return verdict;
        }
        first = first.message[0] ? first : *error;
        if (path + strlen(path) + 1 < end && list->loader->group->rank == 0) {
            th_terminal_notice("warning: trying an older checkpoint", error->message);
        }
    }
    th_set_error(
        error, "%s. Nothing was changed; %s", first.message,
        list->choice->named
            ? "name another checkpoint in start_from"
            : "no whole checkpoint is left there, so bring back a copy, or use another dir");
    return TH_DAMAGED;
}

/* Whether a live job's retention has deleted it meanwhile. That starts with the manifest. */
static bool has_vanished(const char *path) {
    th_refresh_folder(path);
    return !th_exists(th_is_folder(path) ? th_join(path, TH_MANIFEST_FILE).text : path);
}

/* It succeeds, and leaves the path empty, where there is nothing to try. */
static bool load_first_sound(candidates list, finder find, filler fill, th_error *error) {
    th_verdict verdict = TH_DAMAGED;
    bool vanished = true;
    th_view view = {0};
    list.view = &view;
    for (int i = 0; i < READER_ATTEMPTS && vanished; i++) {
        list.choice->own = false;
        list.choice->reader.path.text[0] = '\0';
        verdict = share_candidates(&list, find, error) ? TH_SOUND : TH_UNUSABLE;
        if (verdict == TH_SOUND && list.paths.length > 0) {
            verdict = try_in_turn(&list, fill, error);
        }
        const char *culprit =
            verdict == TH_DAMAGED ? list.paths.data : list.choice->reader.path.text;
        vanished = verdict != TH_SOUND && list.paths.length > 0 && has_vanished(culprit);
        th_broadcast(list.loader->group, &vanished, sizeof vanished, 0);
        th_buffer_free(&list.paths);
        th_view_name_in(&view, list.choice->reader.path.text, sizeof(th_path));
        if (verdict != TH_SOUND) {
            th_view_name_in(&view, error->message, sizeof error->message);
        }
        th_view_close(&view);
    }
    return verdict == TH_SOUND;
}

/* Leaves the path of the weights, if there are any, in the choice. */
static bool start_fresh(candidates list, th_error *error) {
    const th_loader *loader = list.loader;
    const th_options *options = &loader->settings->options;
    th_tensors_free(&loader->frozen->first_seen);
    bool ok =
        th_broadcast_state(loader->state, loader->group, (int)options->broadcast_root, error) &&
        (!options->weights_from || load_first_sound(list, list_weights, fill_weights, error));
    th_reader_close(&list.choice->reader);
    list.choice->own = false;
    return ok;
}

/* The frozen tensors that a checkpoint has left out come from where they came at first. */
static th_verdict fill_state(const candidates *list, th_error *error) {
    th_choice *choice = list->choice;
    if (th_index_has_left_out(choice->reader.manifest.index) && !choice->has_base) {
        th_choice of_weights = {0};
        choice->has_base = true;
        if (!start_fresh((candidates){.loader = list->loader,
                                      .catalog = list->catalog,
                                      .choice = &of_weights},
                         error)) {
            return TH_UNUSABLE;
        }
    }
    return th_load_checkpoint(list->loader, &choice->reader, error);
}

bool th_choose_and_load(const th_loader *loader, th_catalog *catalog, th_choice *choice,
                        th_error *error) {
    candidates list = {.loader = loader, .catalog = catalog, .choice = choice};
    if (!load_first_sound(list, list_checkpoints, fill_state, error)) {
        return false;
    }
    choice->resumed = choice->reader.path.text[0];
    return choice->resumed || (start_fresh(list, error) && th_take_base(loader->frozen, error));
}

bool th_load_again(const th_loader *loader, const char *source, th_error *error) {
    th_choice choice = {.has_base = true};
    candidates list = {.loader = loader, .choice = &choice, .source = source};
    bool ok = load_first_sound(list, list_source, fill_state, error);
    th_reader_close(&choice.reader);
    return ok;
}
