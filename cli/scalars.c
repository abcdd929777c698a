#include "scalars.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "folder.h"
#include "formats/dllogger.h"
#include "logs/log_reader.h"
#include "logs/outputs.h"

enum {
    DEEPEST_FOLDER = 4
};

double value_of(const point *each) {
    if (each->text.length == 0) {
        return each->number;
    }
    return strtod(each->text.data, NULL); /* a comma, a brace or a quote follows */
}

/* Where a key means one series: in the steps of dllogger.json, in its epochs, or in one folder's
 * event files. */
typedef struct key_scope {
    json_t *series;     /* each key so far, as the file spells it, with the number of its series */
    const char *prefix; /* of their names */
    bool keys_are_json;
} key_scope;

static json_t *object_at(json_t **place) {
    if (!*place) {
        *place = json_object();
    }
    return *place;
}

static void add_key_text(th_buffer *name, th_slice key, bool is_json) {
    th_error ignored;
    th_buffer raw = {0};
    th_buffer_add(&raw, key.data, key.length);
    require_memory(&raw);
    json_t *decoded =
        is_json ? th_json_parse(key.data, key.length, JSON_DECODE_ANY, &ignored) : NULL;
    th_buffer_add_utf8(name,
                       json_is_string(decoded) ? json_string_value(decoded) : th_buffer_text(&raw));
    json_decref(decoded);
    th_buffer_free(&raw);
}

static size_t add_series(scalar_reader *reader, const key_scope *scope, th_slice key) {
    size_t series = series_count(reader);
    if (series == MOST_SERIES) {
        exit(complain(EXIT_FAILURE, "%s has more than %d metrics", reader->folder, MOST_SERIES));
    }
    th_buffer name = {0};
    th_buffer_add_utf8(&name, scope->prefix);
    add_key_text(&name, key, scope->keys_are_json);
    /* Two columns of one name, or one named "step", would lose values in most readers. */
    json_t *taken = object_at(&reader->names_taken);
    while (json_object_get(taken, th_buffer_text(&name)) ||
           strcmp(th_buffer_text(&name), "step") == 0 || name.length == 0) {
        th_buffer_add_text(&name, "_");
    }
    json_object_set_new(taken, th_buffer_text(&name), json_true());
    json_object_setn_new_nocheck(scope->series, key.data, key.length,
                                 json_integer((json_int_t)series));
    th_buffer_add(&reader->names, &name.data, sizeof name.data);
    require_memory(&name);
    require_memory(&reader->names);
    return series;
}

static void deliver(scalar_reader *reader, const key_scope *scope, th_slice key, point *each) {
    const json_t *known = json_object_getn(scope->series, key.data, key.length);
    each->series = known ? (size_t)json_integer_value(known) : add_series(reader, scope, key);
    reader->take(reader->user, reader, each);
}

static void warn_of(scalar_reader *reader, const char *path, th_read_result result,
                    uint64_t offset) {
    if (result == TH_READ_DAMAGED || result == TH_READ_ERROR) {
        reader->damaged = true;
        if (!reader->quiet) {
            tell("warning", "%s %s at byte %llu, and what is there is left out", path,
                 result == TH_READ_ERROR ? "can't be read" : "is damaged",
                 (unsigned long long)offset);
        }
    }
}

static void keep_object(json_t **place, th_slice data) {
    th_error ignored;
    json_t *object = th_json_parse(data.data, data.length, JSON_DISABLE_EOF_CHECK, &ignored);
    if (object) {
        json_decref(*place);
        *place = object;
    }
}

static bool keep_unit(scalar_reader *reader, th_slice line) {
    json_t *object = parse_log_line(line);
    json_t *metadata = json_object_get(object, "metadata");
    json_object_set(object_at(&reader->units), th_json_get_text(object, "metric"),
                    json_object_get(metadata, "unit"));
    json_decref(object);
    return metadata;
}

/* An epoch's line names no step. It follows the epoch's last one, which may not have been logged.
 */
static int64_t end_of_epoch(const scalar_reader *reader, int64_t epoch) {
    int64_t length = json_integer_value(json_object_get(options_of(reader), "steps_per_epoch"));
    int64_t step = 0;
    bool fits = !__builtin_mul_overflow(epoch + 1, length, &step) && step >= reader->latest_step &&
                step - reader->latest_step <= length;
    return fits ? step : reader->latest_step;
}

/* Returns false for a line that is damaged. */
static bool read_line(scalar_reader *reader, th_slice line) {
    th_line_place place = th_dllogger_place(line);
    if (place.kind == TH_LINE_OTHER) {
        return keep_unit(reader, line);
    }
    if (place.kind == TH_LINE_PARAMETERS) {
        return add_parameter_line(&reader->parameters, line);
    }
    if (place.kind == TH_LINE_SUMMARY) {
        keep_object(&reader->summary, place.data);
        return true;
    }
    point each = {.step = place.step};
    key_scope scope = {object_at(&reader->step_series), "", true};
    if (place.kind == TH_LINE_EPOCH) {
        scope = (key_scope){object_at(&reader->epoch_series), "epoch/", true};
        each.step = end_of_epoch(reader, place.epoch);
    }
    reader->latest_step = each.step;
    th_slice key;
    while (th_dllogger_next_value(&place.data, &key, &each.text)) {
        deliver(reader, &scope, key, &each);
    }
    return place.data.length == 2 && memcmp(place.data.data, "}}", 2) == 0;
}

void read_new_lines(scalar_reader *reader) {
    th_path path = th_join(reader->folder, TH_DLLOGGER_FILE);
    th_log_reader log;
    th_slice line;
    bool warned = false;
    th_read_result result =
        th_log_reader_open(&log, path.text, reader->offset) ? TH_READ_ITEM : TH_READ_ERROR;
    while (result == TH_READ_ITEM && (result = th_read_line(&log, &line)) == TH_READ_ITEM) {
        if (!read_line(reader, line) && !warned) {
            warned = true;
            warn_of(reader, path.text, TH_READ_DAMAGED, reader->offset);
        }
        reader->offset = log.offset;
    }
    warn_of(reader, path.text, result, log.offset);
    th_log_reader_close(&log);
}

static void read_event_file(scalar_reader *reader, const char *path, const key_scope *scope) {
    th_log_reader log;
    th_slice payload;
    th_read_result result = th_log_reader_open(&log, path, 0) ? TH_READ_ITEM : TH_READ_ERROR;
    while (result == TH_READ_ITEM && (result = th_read_event(&log, &payload)) == TH_READ_ITEM) {
        th_event event = th_event_read(payload);
        th_event_value value;
        while (th_event_next_value(&event.summary, &value)) {
            if ((value.kind == TH_FLOAT_VALUE || value.kind == TH_DOUBLE_VALUE) &&
                value.tag.length > 0 &&
                !(value.tag.length > 9 && memcmp(value.tag.data, "_hparams_", 9) == 0)) {
                point each = {.step = event.when.step > 0 ? event.when.step : 0,
                              .kind = value.kind,
                              .number = value.number};
                deliver(reader, scope, value.tag, &each);
            }
        }
    }
    warn_of(reader, path, result, log.offset);
    th_log_reader_close(&log);
}

/* As in TensorBoard, each subfolder is a run; its name goes in front. Returns how many files it
 * read. */
/* NOLINTNEXTLINE(misc-no-recursion): to a fixed depth */
static size_t read_event_folder(scalar_reader *reader, const char *folder, const char *prefix,
                                int depth, bool skips_own) {
    key_scope scope = {json_object(), prefix, false};
    size_t files = 0;
    th_names names;
    th_list_folder(folder, &names);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = th_name_at(&names, i);
        th_path path = th_join(folder, name);
        if (th_is_folder(path.text)) {
            th_path below;
            th_format(below.text, sizeof below.text, "%s%s/", prefix, name);
            files += depth < DEEPEST_FOLDER
                         ? read_event_folder(reader, path.text, below.text, depth + 1, skips_own)
                         : 0;
        } else if (strstr(name, "tfevents") && !(skips_own && th_is_own_event_file(name))) {
            read_event_file(reader, path.text, &scope);
            files++;
        }
    }
    th_names_free(&names);
    json_decref(scope.series);
    return files;
}

bool read_scalars(scalar_reader *reader, th_error *error) {
    const char *folder = reader->folder;
    if (!require_folder(folder, error)) {
        return false;
    }
    bool is_run = th_exists(th_join(folder, TH_STATUS_FILE).text);
    struct stat lines;
    bool has_lines =
        is_run && stat(th_join(folder, TH_DLLOGGER_FILE).text, &lines) == 0 && lines.st_size > 0;
    if (has_lines) {
        read_new_lines(reader);
    }
    return read_event_folder(reader, folder, "", 0, has_lines) > 0 || is_run ||
           th_set_error(error, "%s has no run and no event files", folder);
}

void free_scalar_reader(scalar_reader *reader) {
    for (size_t i = 0; i < series_count(reader); i++) {
        free(TH_ITEMS(char *, reader->names)[i]);
    }
    th_buffer_free(&reader->names);
    free_parameters(&reader->parameters);
    json_decref(reader->summary);
    json_decref(reader->units);
    json_decref(reader->names_taken);
    json_decref(reader->step_series);
    json_decref(reader->epoch_series);
}
