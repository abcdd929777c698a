#include "bucket/download.h"

#include <errno.h>

#include "formats/status.h"
#include "system/text.h"
#include "system/trees.h"

typedef struct download {
    const th_copy *copy;
    const th_contents *contents;
    th_path incoming;
    json_t *wanted;
    th_buffer segments; /* those that the folder lacks */
} download;

static bool remove_unlisted(const char *folder, json_t *found, const json_t *listed,
                            th_error *error) {
    const char *path = NULL;
    json_t *value = NULL;
    json_object_foreach(found, path, value) {
        if (!json_object_get(listed, path) && !th_remove_tree(th_join(folder, path).text)) {
            return th_file_error(error, "remove", th_join(folder, path).text);
        }
    }
    return true;
}

static bool remove_stale(const download *self, th_error *error) {
    const char *folder = self->copy->folder.text;
    const json_t *index = self->contents->index;
    json_t *checkpoints = json_object();
    json_t *logs = json_object();
    bool ok = th_scan_run_folder(folder, checkpoints, logs, error) &&
              remove_unlisted(folder, checkpoints, json_object_get(index, "checkpoints"), error) &&
              remove_unlisted(folder, logs, json_object_get(index, "logs"), error);
    json_decref(checkpoints);
    json_decref(logs);
    return ok;
}

static void want_manifests(download *self) {
    const char *path = NULL;
    json_t *entry = NULL;
    json_object_foreach(json_object_get(self->contents->index, "checkpoints"), path, entry) {
        th_path checkpoint = th_join(self->copy->folder.text, path);
        th_buffer text = {0};
        th_read_file(th_join(checkpoint.text, TH_MANIFEST_FILE).text, TH_MAX_MANIFEST_BYTES, &text);
        if (strcmp(th_key_of(th_buffer_text(&text), text.length).text,
                   th_json_get_text(entry, "manifest_key")) != 0) {
            json_object_set_new(self->wanted, th_json_get_text(entry, "manifest"), json_true());
        }
        if (th_is_superseded_path(path)) {
            th_drop_tensors(checkpoint.text);
        }
        th_buffer_free(&text);
    }
}

/* Cuts each log back to the segments that it has, and wants the rest. */
static bool want_segments(download *self, th_error *error) {
    const char *folder = self->copy->folder.text;
    th_buffer all = {0};
    th_list_segments(self->contents, &all);
    const th_segment *segments = TH_ITEMS(th_segment, all);
    size_t count = TH_ITEM_COUNT(th_segment, all);
    uint64_t kept = 0;
    bool ok = !all.failed || th_set_error(error, "no memory for the list of logs");
    for (size_t i = 0; ok && i < count; i++) {
        if (segments[i].offset == kept && th_has_segment(folder, &segments[i])) {
            kept += segments[i].bytes;
        } else {
            th_buffer_add(&self->segments, &segments[i], sizeof segments[i]);
            json_object_set_new(self->wanted, th_segment_object(&segments[i]).text, json_true());
        }
        if (i + 1 == count || strcmp(segments[i].log, segments[i + 1].log) != 0) {
            th_path path = th_join(folder, segments[i].log);
            int file = th_open_new_file(path.text, kept);
            ok = (file >= 0 && th_close_file(file, true)) ||
                 th_file_error(error, "write", path.text);
            kept = 0;
        }
    }
    th_buffer_free(&all);
    return ok;
}

static bool has_arrived(const download *self, const char *object, th_error *error) {
    return th_exists(th_join(self->incoming.text, object).text) ||
           th_set_error(error, "%s/%s was listed, and then not found; try again",
                        self->copy->store.address.text, object);
}

/* One that the bucket has lost becomes an empty file, which is damage and not a lack of work. */
static bool place_manifests(const download *self, th_error *error) {
    const char *path = NULL;
    json_t *entry = NULL;
    json_object_foreach(json_object_get(self->contents->index, "checkpoints"), path, entry) {
        const char *object = th_json_get_text(entry, "manifest");
        th_path file = th_join(th_join(self->copy->folder.text, path).text, TH_MANIFEST_FILE);
        bool is_listed = json_object_get(self->contents->objects, object);
        if (!json_object_get(self->wanted, object)) {
            continue;
        }
        if (is_listed && !has_arrived(self, object, error)) {
            return false;
        }
        if (!(is_listed ? th_link_file(th_join(self->incoming.text, object).text, file.text)
                        : th_write_new_file(file.text, "", 0)) ||
            !th_sync_path(file.text)) {
            return th_file_error(error, "write", file.text);
        }
    }
    return true;
}

static bool place_segments(const download *self, th_error *error) {
    for (size_t i = 0; i < TH_ITEM_COUNT(th_segment, self->segments); i++) {
        const th_segment *segment = &TH_ITEMS(th_segment, self->segments)[i];
        th_path object = th_segment_object(segment);
        th_path log = th_join(self->copy->folder.text, segment->log);
        if (!has_arrived(self, object.text, error)) {
            return false;
        }
        if (!th_append_range(th_join(self->incoming.text, object.text).text, 0, segment->bytes,
                             log.text)) {
            return th_file_error(error, "write", log.text);
        }
    }
    return !self->segments.failed || th_set_error(error, "no memory for the list of logs");
}

/* A later launch may take a job's copy to be ahead of the bucket, also after a power cut. */
static bool sync_logs(const download *self, th_error *error) {
    const char *log = NULL;
    json_t *series = NULL;
    json_object_foreach(json_object_get(self->contents->index, "logs"), log, series) {
        th_path path = th_join(self->copy->folder.text, log);
        if (th_is_log_path(log) && !th_sync_path(path.text) && errno != ENOENT) {
            return th_file_error(error, "write", path.text);
        }
    }
    return true;
}

bool th_download(th_copy *copy, const th_contents *contents, bool logs, th_error *error) {
    download self = {copy, contents, th_join(copy->slot.text, TH_INCOMING), json_object(), {0}};
    th_remove_tree(self.incoming.text);
    want_manifests(&self);
    bool ok = remove_stale(&self, error) && (!logs || want_segments(&self, error)) &&
              th_store_download(&copy->store, self.wanted, self.incoming.text, error) &&
              place_manifests(&self, error) && place_segments(&self, error) &&
              (self.segments.length == 0 || sync_logs(&self, error));
    th_copy_set_checkpoints(copy, json_object_get(contents->index, "checkpoints"));
    th_remove_tree(self.incoming.text);
    json_decref(self.wanted);
    th_buffer_free(&self.segments);
    return ok;
}

bool th_place_status(const th_copy *copy, th_buffer *status, th_error *error) {
    th_path path = th_join(copy->folder.text, TH_STATUS_FILE);
    return (status->length > 0 ? th_replace_file(copy->folder.text, TH_STATUS_FILE, status->data,
                                                 status->length, false)
                               : th_remove_file(path.text)) ||
           th_file_error(error, "write", path.text);
}
