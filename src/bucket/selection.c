#include "bucket/selection.h"

#include <errno.h>

#include "system/text.h"

/* Of the files that are frozen, or of all. */
static th_stamp key_of_files(const th_manifest *manifest, bool only_frozen) {
    th_buffer text = {0};
    for (size_t i = 0; i < TH_ITEM_COUNT(th_data_file, manifest->files); i++) {
        const th_data_file *file = &TH_ITEMS(th_data_file, manifest->files)[i];
        uint64_t words[] = {only_frozen ? 0 : (uint64_t)manifest->point.step,
                            (uint64_t)file->rank,
                            file->seal.bytes,
                            file->seal.head_crc,
                            file->content.words[0],
                            file->content.words[1]};
        if (!only_frozen || file->kind == TH_FROZEN_FILE) {
            th_buffer_add(&text, words, sizeof words);
        }
    }
    th_stamp key = text.length > 0 ? th_key_of(text.data, text.length) : (th_stamp){""};
    th_buffer_free(&text);
    return key;
}

static const json_t *find_entry(const json_t *entries, const char *field, const char *key) {
    const char *path = NULL;
    json_t *entry = NULL;
    json_object_foreach((json_t *)entries, path, entry) {
        if (key[0] && strcmp(th_json_get_text(entry, field), key) == 0) {
            return entry;
        }
    }
    return NULL;
}

/* How many checkpoints of the run's present history are past the step. */
static int64_t count_newer(json_t *checkpoints, int64_t step) {
    int64_t count = 0;
    const char *path = NULL;
    json_t *value = NULL;
    json_object_foreach(checkpoints, path, value) {
        int64_t other = 0;
        count +=
            !th_is_superseded_path(path) && th_is_checkpoint_path(path, &other) && other > step;
    }
    return count;
}

static bool is_wanted(const th_selection *self, json_t *found, const char *path,
                      const th_manifest *manifest) {
    size_t files = TH_ITEM_COUNT(th_data_file, manifest->files);
    if (th_is_superseded_path(path) || files == 0 ||
        (self->only_rank_zero && TH_ITEMS(th_data_file, manifest->files)[files - 1].rank > 0)) {
        return false;
    }
    int64_t newer = count_newer(found, manifest->point.step);
    return newer == 0 || (!self->only_newest && (newer >= self->keep_last || manifest->permanent ||
                                                 manifest->ranked_by[0]));
}

static json_t *make_entry(th_selection *self, const char *path, const th_manifest *manifest) {
    th_stamp frozen_key = key_of_files(manifest, true);
    const json_t *twin = find_entry(self->before, "frozen_key", frozen_key.text);
    twin = twin ? twin : find_entry(self->after, "frozen_key", frozen_key.text);
    th_path data;
    th_path frozen = {""};
    th_format(data.text, sizeof data.text, "%s.%s", path, self->stamp.text);
    if (frozen_key.text[0]) {
        th_format(frozen.text, sizeof frozen.text, "checkpoints/frozen-%s.%s", frozen_key.text,
                  self->stamp.text);
    }
    json_t *entry = json_pack("{s:s, s:s, s:s, s:s}", "data", data.text, "data_key",
                              key_of_files(manifest, false).text, "frozen",
                              twin ? th_json_get_text(twin, "frozen") : frozen.text, "frozen_key",
                              frozen_key.text);
    for (size_t i = 0; entry && i < TH_ITEM_COUNT(th_data_file, manifest->files); i++) {
        const th_data_file *file = &TH_ITEMS(th_data_file, manifest->files)[i];
        th_path own = th_join(path, th_data_file_name(file->kind, file->rank).text);
        if (!(twin && file->kind == TH_FROZEN_FILE) &&
            json_object_set_new(self->files, th_data_object(entry, file).text,
                                json_pack("[I, s]", (json_int_t)file->rank, own.text)) != 0) {
            json_decref(entry);
            return NULL;
        }
    }
    return entry;
}

/* A second manifest of one checkpoint gets a name of its own, since objects never change. */
static bool add_entry(th_selection *self, const char *path, json_t *entry, th_buffer *text) {
    bool is_first = !json_object_get(entry, "manifest");
    th_path object;
    th_format(object.text, sizeof object.text, "%s/manifest%s%s.json",
              th_json_get_text(entry, "data"), is_first ? "" : ".",
              is_first ? "" : self->stamp.text);
    return json_object_set_new(self->after, path, entry) == 0 &&
           json_object_set_new(entry, "manifest", json_string(object.text)) == 0 &&
           json_object_set_new(entry, "manifest_key",
                               json_string(th_key_of(text->data, text->length).text)) == 0 &&
           json_object_set_new(self->manifests, object.text,
                               json_stringn_nocheck(text->data, text->length)) == 0;
}

static bool keep_entry(th_selection *self, const char *path, const json_t *entry) {
    return !entry || json_object_set_new(self->after, path, json_deep_copy(entry)) == 0;
}

/* Returns false if memory is short. */
static bool select_one(th_selection *self, json_t *found, const char *path, th_buffer *text) {
    const json_t *same = find_entry(self->before, "manifest_key",
                                    th_key_of(th_buffer_text(text), text->length).text);
    if (same) {
        return keep_entry(self, path, same);
    }
    th_manifest manifest = {0};
    bool ok = true;
    if (th_manifest_read(th_buffer_text(text), text->length, &manifest, &(th_error){""}) !=
        TH_SOUND) {
        ok = keep_entry(self, path, json_object_get(self->before, path));
    } else if ((same = find_entry(self->before, "data_key", key_of_files(&manifest, false).text))) {
        ok = add_entry(self, path, json_deep_copy(same), text);
    } else if (is_wanted(self, found, path, &manifest)) {
        ok = add_entry(self, path, make_entry(self, path, &manifest), text);
    }
    json_t *entry = json_object_get(self->after, path);
    if (ok && entry && manifest.permanent) {
        ok = json_object_set_new(entry, "permanent", json_true()) == 0;
    }
    th_manifest_free(&manifest);
    return ok;
}

/* Keeps those that the folder no longer has, until enough newer ones are up. Retention never
 * deletes a permanent one, so the folder has lost that in some other way. */
static bool keep_spares(th_selection *self) {
    json_t *spares = json_object();
    const char *path = NULL;
    json_t *entry = NULL;
    json_object_foreach((json_t *)self->before, path, entry) {
        int64_t step = 0;
        th_is_checkpoint_path(path, &step);
        if (!json_object_get(self->after, path) &&
            !find_entry(self->after, "data", th_json_get_text(entry, "data")) &&
            (th_is_superseded_path(path) || step <= self->rewound_to)) {
            json_object_set(spares, path, entry);
        }
    }
    json_t *all = json_copy(self->after);
    bool ok = json_object_update(all, spares) == 0;
    json_object_foreach(spares, path, entry) {
        int64_t step = 0;
        th_is_checkpoint_path(path, &step);
        if (th_is_superseded_path(path) || json_is_true(json_object_get(entry, "permanent")) ||
            count_newer(all, step) < self->keep_last) {
            ok = ok && keep_entry(self, path, entry);
        }
    }
    json_decref(all);
    json_decref(spares);
    return ok;
}

/* Gives each committed checkpoint its manifest's text. The saver may be at work beside us. */
static bool read_manifests(const char *folder, json_t *found, json_t *texts, th_error *error) {
    const char *path = NULL;
    json_t *value = NULL;
    json_object_foreach(found, path, value) {
        th_path file = th_join(th_join(folder, path).text, TH_MANIFEST_FILE);
        th_buffer text = {0};
        bool ok =
            th_read_file(file.text, TH_MAX_MANIFEST_BYTES, &text)
                ? json_object_set_new(texts, path,
                                      json_stringn_nocheck(th_buffer_text(&text), text.length)) == 0
                : errno == ENOENT || errno == ENOTDIR;
        ok = ok || th_file_error(error, "read", file.text);
        th_buffer_free(&text);
        if (!ok) {
            return false;
        }
    }
    return true;
}

bool th_select_checkpoints(th_selection *selection, json_t *found, th_error *error) {
    json_t *texts = json_object();
    bool is_read = read_manifests(selection->folder, found, texts, error);
    bool ok = is_read;
    const char *path = NULL;
    json_t *value = NULL;
    json_object_foreach(texts, path, value) {
        th_buffer text = {0};
        ok = ok &&
             (th_buffer_add(&text, json_string_value(value), json_string_length(value)) ||
              !text.failed) &&
             select_one(selection, texts, path, &text);
        th_buffer_free(&text);
    }
    json_decref(texts);
    return is_read && ((ok && keep_spares(selection)) ||
                       th_set_error(error, "no memory for the list of checkpoints"));
}
