#include "scalars.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "folder.h"
#include "formats/dllogger.h"
#include "logs/log_reader.h"
#include "logs/outputs.h"

enum {
    STEP_SOURCE,
    EPOCH_SOURCE,
    FIRST_EVENT_SOURCE,
    DEEPEST_FOLDER = 4
};

double value_of(const point *each) {
    if (each->text.length == 0) {
        return each->number;
    }
    return strtod(each->text.data, NULL); /* a comma, a brace or a quote follows */
}

typedef struct source {
    size_t number;
    const char *prefix;
} source;

static size_t add_series(scalar_reader *reader, source from, th_slice key) {
    th_error ignored;
    th_buffer raw = {0};
    th_buffer name = {0};
    th_buffer_add(&raw, key.data, key.length);
    json_t *decoded = from.number < FIRST_EVENT_SOURCE
                          ? th_json_parse(key.data, key.length, JSON_DECODE_ANY, &ignored)
                          : NULL;
    th_buffer_add_utf8(&name, from.prefix);
    th_buffer_add_utf8(&name,
                       json_is_string(decoded) ? json_string_value(decoded) : th_buffer_text(&raw));
    json_decref(decoded);
    /* Two columns of one name, or one named "step", would lose values in most readers. */
    while (json_object_get(reader->index, th_buffer_text(&name)) ||
           strcmp(th_buffer_text(&name), "step") == 0 || name.length == 0) {
        th_buffer_add_text(&name, "_");
    }
    json_object_set_new(reader->index, th_buffer_text(&name), json_true());
    size_t series = series_count(reader);
    th_buffer_add(&reader->names,
                  &(series_name){name.data, raw.data, key.length, from.number, series},
                  sizeof(series_name));
    require_memory(&raw);
    require_memory(&name);
    require_memory(&reader->names);
    return series;
}

/* The index has both the names and, behind a byte that no name has, each source's keys. */
static size_t look_up(scalar_reader *reader, source from, th_slice key) {
    th_buffer entry = {0};
    th_buffer_print(&entry, "\xff%zu:", from.number);
    th_buffer_add(&entry, key.data, key.length);
    require_memory(&entry);
    json_t *found = json_object_getn(reader->index, entry.data, entry.length);
    if (!found && series_count(reader) == MOST_SERIES) {
        exit(complain(EXIT_FAILURE, "%s has more than %d metrics", reader->folder, MOST_SERIES));
    }
    size_t series = found ? (size_t)json_integer_value(found) : add_series(reader, from, key);
    if (!found) {
        json_object_setn_new_nocheck(reader->index, entry.data, entry.length,
                                     json_integer((json_int_t)series));
    }
    th_buffer_free(&entry);
    return series;
}

static inline void deliver(scalar_reader *reader, source from, th_slice key, point *each) {
    const series_name *names = TH_ITEMS(series_name, reader->names);
    const series_name *guess = names ? &names[names[reader->previous].successor] : NULL;
    if (guess && guess->source == from.number && guess->key_length == key.length &&
        memcmp(guess->key, key.data, key.length) == 0) {
        each->series = (size_t)(guess - names);
    } else {
        each->series = look_up(reader, from, key);
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): look_up has added a name by now */
        TH_ITEMS(series_name, reader->names)[reader->previous].successor = each->series;
    }
    reader->previous = each->series;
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
    th_error ignored;
    const char *start = memchr(line.data, '{', line.length);
    json_t *object =
        start ? th_json_parse(start, line.length - (size_t)(start - line.data), 0, &ignored) : NULL;
    json_t *metadata = json_object_get(object, "metadata");
    reader->units = reader->units ? reader->units : json_object();
    json_object_set(reader->units, th_json_get_text(object, "metric"),
                    json_object_get(metadata, "unit"));
    json_decref(object);
    return metadata;
}

/* Returns false for a line that is damaged. */
static bool read_line(scalar_reader *reader, th_slice line) {
    th_line_place place = th_dllogger_place(line);
    if (place.kind == TH_LINE_OTHER) {
        return keep_unit(reader, line);
    }
    if (place.kind == TH_LINE_SUMMARY || place.kind == TH_LINE_PARAMETERS) {
        keep_object(place.kind == TH_LINE_SUMMARY ? &reader->summary : &reader->options,
                    place.data);
        int64_t start = json_integer_value(json_object_get(reader->options, "start_step"));
        th_buffer_add(&reader->restarts, &start,
                      place.kind == TH_LINE_PARAMETERS && start > 0 ? sizeof start : 0);
        return true;
    }
    point each = {.step = place.step};
    source from = {STEP_SOURCE, ""};
    if (place.kind == TH_LINE_EPOCH) {
        int64_t length = json_integer_value(json_object_get(reader->options, "steps_per_epoch"));
        from = (source){EPOCH_SOURCE, "epoch/"};
        if (__builtin_mul_overflow(place.epoch + 1, length, &each.step)) {
            return false;
        }
    }
    th_slice key;
    while (th_dllogger_next_value(&place.data, &key, &each.text)) {
        deliver(reader, from, key, &each);
    }
    return place.data.length == 2 && memcmp(place.data.data, "}}", 2) == 0;
}

void read_new_lines(scalar_reader *reader) {
    th_path path = th_join(reader->folder, TH_DLLOGGER_FILE);
    reader->index = reader->index ? reader->index : json_object();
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

static void read_event_file(scalar_reader *reader, const char *path, source from) {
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
                deliver(reader, from, value.tag, &each);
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
    source from = {FIRST_EVENT_SOURCE + reader->sources++, prefix};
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
            read_event_file(reader, path.text, from);
            files++;
        }
    }
    th_names_free(&names);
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
    reader->index = reader->index ? reader->index : json_object();
    if (has_lines) {
        read_new_lines(reader);
    }
    return read_event_folder(reader, folder, "", 0, has_lines) > 0 || is_run ||
           th_set_error(error, "%s has no run and no event files", folder);
}

void free_scalar_reader(scalar_reader *reader) {
    for (size_t i = 0; i < series_count(reader); i++) {
        free(TH_ITEMS(series_name, reader->names)[i].name);
        free(TH_ITEMS(series_name, reader->names)[i].key);
    }
    th_buffer_free(&reader->names);
    th_buffer_free(&reader->restarts);
    json_decref(reader->options);
    json_decref(reader->summary);
    json_decref(reader->units);
    json_decref(reader->index);
}
