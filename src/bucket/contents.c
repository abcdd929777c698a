#include "bucket/contents.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>

#include "folder/incidents.h"
#include "folder/superseded.h"
#include "formats/crc.h"
#include "formats/dllogger.h"
#include "formats/status.h"
#include "logs/outputs.h"
#include "system/clock.h"
#include "system/text.h"
#include "system/trees.h"

/* In a shape, # is a decimal digit and % a hexadecimal one. */
#define LAUNCH_SHAPE "######-%%%%%%%%"
#define ROUND_SHAPE LAUNCH_SHAPE "-########"
#define OFFSET_SHAPE ".#############."
#define SEGMENT_SHAPE OFFSET_SHAPE ROUND_SHAPE ".%%%%%%%%"
#define SUPERSEDED_SHAPE TH_SUPERSEDED_FOLDER "/####/"
#define CHECKPOINTS "checkpoints"

enum {
    READ_ATTEMPTS = 5 /* a live job deletes its index once it has sent the next */
};

/* Returns what follows the shape at the start of the text, or NULL. */
static const char *after(const char *text, const char *shape) {
    for (; text && *shape; text++, shape++) {
        bool is_hexadecimal = th_is_digit(*text) || (*text >= 'a' && *text <= 'f');
        if (*shape == '#'   ? !th_is_digit(*text)
            : *shape == '%' ? !is_hexadecimal
                            : *shape != *text) {
            return NULL;
        }
    }
    return text;
}

th_stamp th_next_launch(th_stamp previous) {
    th_stamp stamp;
    uint32_t random = 0;
    if (getrandom(&random, sizeof random, 0) != sizeof random) {
        random = (uint32_t)th_wall_ns();
    }
    th_format(stamp.text, sizeof stamp.text, "%06ld-%08" PRIx32,
              strtol(previous.text, NULL, 10) + 1, random);
    return stamp;
}

th_stamp th_round_stamp(th_stamp launch, int64_t round) {
    th_stamp stamp;
    th_format(stamp.text, sizeof stamp.text, "%s-%08" PRId64, launch.text, round);
    return stamp;
}

/* The last counts, since a log's name may hold a host's. */
th_stamp th_launch_in(const char *name) {
    th_stamp stamp = {""};
    for (const char *part = name; part; part = strpbrk(part, "./")) {
        part += *part == '.' || *part == '/';
        if (after(part, LAUNCH_SHAPE)) {
            memcpy(stamp.text, part, strlen(LAUNCH_SHAPE));
        }
    }
    return stamp;
}

th_path th_launch_object(th_stamp stamp, const char *kind) {
    th_path name;
    th_format(name.text, sizeof name.text, TH_LAUNCHES_FOLDER "/%s.%s", stamp.text, kind);
    return name;
}

th_stamp th_latest_stamp(json_t *objects, const char *kind) {
    th_stamp latest = {""};
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(objects, name, value) {
        const char *start = after(name, TH_LAUNCHES_FOLDER "/");
        const char *end =
            after(start, ROUND_SHAPE) ? after(start, ROUND_SHAPE) : after(start, LAUNCH_SHAPE);
        if (end && *end == '.' && strcmp(end + 1, kind) == 0 && strcmp(start, latest.text) > 0) {
            th_format(latest.text, sizeof latest.text, "%.*s", (int)(end - start), start);
        }
    }
    return latest;
}

th_stamp th_key_of(const void *data, size_t bytes) {
    th_stamp key;
    th_format(key.text, sizeof key.text, "%016" PRIx64, th_digest_of(data, bytes, 0).words[0]);
    return key;
}

bool th_is_checkpoint_path(const char *path, int64_t *step) {
    const char *name = after(path, SUPERSEDED_SHAPE) ? after(path, SUPERSEDED_SHAPE)
                                                     : after(path, CHECKPOINTS "/");
    return name && th_read_step_folder_name(name, step);
}

bool th_is_superseded_path(const char *path) {
    return after(path, SUPERSEDED_SHAPE);
}

bool th_is_log_path(const char *path) {
    const char *superseded = after(path, SUPERSEDED_SHAPE);
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *end = strrchr(name, '.');
    if (!end || strcmp(end, ".tmp") == 0 || strlen(path) > 200) {
        return false;
    }
    return strcmp(path, TH_DLLOGGER_FILE) == 0 || (name == superseded && name[0] != '.') ||
           (th_is_own_event_file(name) &&
            (name == path || (name == after(path, TH_GPU_FOLDER "/") && strstr(name, ".gpu.")))) ||
           (name == after(path, TH_INCIDENT_FOLDER "/") && after(name, "rank-#####")) ||
           (name == after(path, TH_TRACE_FOLDER "/") && after(name, "step-#"));
}

static bool may_hold_any(const char *path) {
    const char *rest = after(path, TH_SUPERSEDED_FOLDER "/####");
    return (rest && !*rest) || strcmp(path, CHECKPOINTS) == 0 ||
           strcmp(path, TH_SUPERSEDED_FOLDER) == 0 || strcmp(path, TH_GPU_FOLDER) == 0 ||
           strcmp(path, TH_INCIDENT_FOLDER) == 0 || strcmp(path, TH_TRACE_FOLDER) == 0;
}

bool th_is_library_name(const char *name) {
    return may_hold_any(name) || th_is_log_path(name) || after(name, TH_STATUS_FILE) ||
           strcmp(name, TH_LAUNCHES_FOLDER) == 0 || strcmp(name, "STOP") == 0 ||
           strcmp(name, "SAVE") == 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): it goes two folders deep */
static bool scan_below(const char *folder, const char *below, json_t *checkpoints, json_t *logs,
                       th_error *error) {
    th_path whole = th_join(folder, below);
    th_names names;
    bool ok = th_list_folder(whole.text, &names) || errno == ENOTDIR ||
              th_file_error(error, "list", whole.text);
    for (size_t i = 0; ok && i < names.count; i++) {
        th_path path;
        th_format(path.text, sizeof path.text, "%s%s%s", below, below[0] ? "/" : "",
                  th_name_at(&names, i));
        bool is_checkpoint = th_is_checkpoint_path(path.text, &(int64_t){0});
        if (is_checkpoint || th_is_log_path(path.text)) {
            ok = json_object_set_new(is_checkpoint ? checkpoints : logs, path.text, json_true()) ==
                     0 ||
                 th_set_error(error, "can't add %s to the list of files", path.text);
        } else if (may_hold_any(path.text)) {
            ok = scan_below(folder, path.text, checkpoints, logs, error);
        }
    }
    th_names_free(&names);
    return ok;
}

bool th_scan_run_folder(const char *folder, json_t *checkpoints, json_t *logs, th_error *error) {
    return scan_below(folder, "", checkpoints, logs, error);
}

th_path th_data_object(const json_t *entry, const th_data_file *file) {
    return th_join(th_json_get_text(entry, file->kind == TH_FROZEN_FILE ? "frozen" : "data"),
                   th_data_file_name(file->kind, file->rank).text);
}

th_path th_segment_object(const th_segment *segment) {
    th_path name;
    th_format(name.text, sizeof name.text, "%s.%013" PRIu64 ".%s.%08" PRIx32, segment->log,
              segment->offset, segment->series.text, segment->crc);
    return name;
}

static bool read_segment_name(const char *name, th_segment *segment) {
    size_t length = strlen(name) - strlen(SEGMENT_SHAPE);
    if (length >= sizeof segment->log || !after(name + length, SEGMENT_SHAPE)) {
        return false;
    }
    *segment = (th_segment){.offset = strtoull(name + length + 1, NULL, 10)};
    memcpy(segment->log, name, length);
    memcpy(segment->series.text, name + length + strlen(OFFSET_SHAPE), strlen(ROUND_SHAPE));
    return th_read_crc_text(strrchr(name, '.') + 1, &segment->crc) && th_is_log_path(segment->log);
}

bool th_has_segment(const char *folder, const th_segment *segment) {
    uint32_t crc = 0;
    return th_sum_range(th_join(folder, segment->log).text, segment->offset, segment->bytes, th_crc,
                        &crc) &&
           crc == segment->crc;
}

static bool counts(const json_t *index, const th_segment *segment) {
    const json_t *log = json_object_get(json_object_get(index, "logs"), segment->log);
    return (json_int_t)segment->offset <
           json_integer_value(json_object_get(log, segment->series.text));
}

static int by_log_and_offset(const void *left, const void *right) {
    const th_segment *first = left;
    const th_segment *second = right;
    int order = strcmp(first->log, second->log);
    return order ? order : (first->offset > second->offset) - (first->offset < second->offset);
}

void th_list_segments(const th_contents *contents, th_buffer *segments) {
    const char *name = NULL;
    json_t *bytes = NULL;
    json_object_foreach(contents->objects, name, bytes) {
        th_segment segment;
        if (read_segment_name(name, &segment) && counts(contents->index, &segment)) {
            segment.bytes = (uint64_t)json_integer_value(bytes);
            th_buffer_add(segments, &segment, sizeof segment);
        }
    }
    if (segments->length > 0) {
        qsort(segments->data, TH_ITEM_COUNT(th_segment, *segments), sizeof(th_segment),
              by_log_and_offset);
    }
}

bool th_list_objects(const th_store *store, json_t *objects, th_error *error) {
    return th_store_list(store, "",
                         "/*\n/" TH_LAUNCHES_FOLDER "/*\n/" CHECKPOINTS
                         "/**\n/" TH_SUPERSEDED_FOLDER "/**\n/" TH_GPU_FOLDER
                         "/*\n/" TH_INCIDENT_FOLDER "/*\n/" TH_TRACE_FOLDER "/*\n",
                         objects, error);
}

static bool is_checkpoint_object(const char *name) {
    const char *rest = after(name, CHECKPOINTS "/");
    if (!rest) {
        return false;
    }
    const char *dot = strchr(rest, '.');
    const char *file = after(dot, "." ROUND_SHAPE "/");
    return file && (after(rest, "step-#") || after(rest, "frozen-")) && !strchr(file, '/') &&
           dot < strchr(rest, '/');
}

/* Its names become paths on this host. */
static bool is_sound(json_t *index) {
    json_t *checkpoints = json_object_get(index, "checkpoints");
    const char *path = NULL;
    json_t *entry = NULL;
    json_object_foreach(checkpoints, path, entry) {
        const char *frozen = th_json_get_text(entry, "frozen");
        if (!th_is_checkpoint_path(path, &(int64_t){0}) ||
            !is_checkpoint_object(th_json_get_text(entry, "manifest")) ||
            !is_checkpoint_object(th_join(th_json_get_text(entry, "data"), "file").text) ||
            (frozen[0] && !is_checkpoint_object(th_join(frozen, "file").text))) {
            return false;
        }
    }
    return json_is_object(checkpoints) && json_is_object(json_object_get(index, "logs"));
}

static bool read_index(const th_store *store, th_contents *contents, th_error *error) {
    th_path name = th_launch_object(contents->stamp, "index");
    th_buffer text = {0};
    bool ok = th_store_read(store, name.text, &text, error);
    contents->index = th_json_parse(th_buffer_text(&text), text.length, 0, &(th_error){""});
    th_buffer_free(&text);
    if (json_integer_value(json_object_get(contents->index, "version")) > TH_INDEX_VERSION) {
        return th_set_error(error, "%s was written by a later trainhooks; upgrade this one",
                            store->address.text);
    }
    return ok && (is_sound(contents->index) ||
                  th_set_error(error, "%s/%s is damaged; bring back a copy, or use another dir",
                               store->address.text, name.text));
}

bool th_read_contents(const th_store *store, th_contents *contents, th_error *error) {
    th_stamp failed = {""};
    for (int i = 0; i < READ_ATTEMPTS; i++) {
        th_contents_free(contents);
        contents->objects = json_object();
        if (!th_list_objects(store, contents->objects, error)) {
            return false;
        }
        contents->stamp = th_latest_stamp(contents->objects, "index");
        if (failed.text[0] && strcmp(contents->stamp.text, failed.text) <= 0) {
            return false;
        }
        if (!contents->stamp.text[0] || read_index(store, contents, error)) {
            return true;
        }
        failed = contents->stamp;
    }
    return false;
}

static json_t *needed_by_checkpoints(const json_t *index) {
    json_t *needed = json_object();
    const char *path = NULL;
    json_t *entry = NULL;
    json_object_foreach(json_object_get(index, "checkpoints"), path, entry) {
        if (json_object_set_new(needed, th_json_get_text(entry, "manifest"), json_true()) != 0 ||
            json_object_set_new(needed, th_json_get_text(entry, "data"), json_true()) != 0 ||
            json_object_set_new(needed, th_json_get_text(entry, "frozen"), json_true()) != 0) {
            json_decref(needed);
            return NULL;
        }
    }
    return needed;
}

static bool is_garbage(const th_contents *contents, const json_t *needed, th_stamp launch,
                       const char *name) {
    th_segment segment;
    int order = strcmp(th_launch_in(name).text, launch.text);
    if (order > 0) {
        return false;
    }
    if (after(name, TH_LAUNCHES_FOLDER "/" ROUND_SHAPE ".index")) {
        return strcmp(name, th_launch_object(contents->stamp, "index").text) != 0;
    }
    if (after(name, TH_LAUNCHES_FOLDER "/" LAUNCH_SHAPE ".")) {
        return order < 0;
    }
    if (is_checkpoint_object(name)) {
        const char *slash = strrchr(name, '/');
        return !json_object_getn(needed, name,
                                 after(slash, "/manifest") ? strlen(name) : (size_t)(slash - name));
    }
    return read_segment_name(name, &segment) && !counts(contents->index, &segment);
}

json_t *th_find_garbage(const th_contents *contents, th_stamp launch) {
    json_t *garbage = json_object();
    json_t *needed = needed_by_checkpoints(contents->index);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(contents->objects, name, value) {
        if (needed && is_garbage(contents, needed, launch, name)) {
            json_object_set_new(garbage, name, json_true());
        }
    }
    json_decref(needed);
    return garbage;
}

void th_contents_free(th_contents *contents) {
    json_decref(contents->objects);
    json_decref(contents->index);
    *contents = (th_contents){0};
}
