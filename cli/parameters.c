#include "parameters.h"

#include "checkpoint/catalog.h"
#include "folder.h"
#include "formats/cadence.h"
#include "formats/dllogger.h"
#include "formats/number.h"
#include "formats/secrets.h"
#include "logs/log_reader.h"
#include "options/parameters.h"
#include "options/table.h"

static period *last_period(const th_buffer *periods) {
    size_t count = TH_ITEM_COUNT(period, *periods);
    return count > 0 ? &TH_ITEMS(period, *periods)[count - 1] : NULL;
}

json_t *latest_values(const parameters *self, parameter_group group) {
    const period *last = last_period(&self->periods[group]);
    return last ? last->values : NULL;
}

static void drop_periods_from(th_buffer *periods, int64_t step) {
    for (period *last = last_period(periods); last && last->from_step >= step;
         last = last_period(periods)) {
        json_decref(last->values);
        periods->length -= sizeof *last;
    }
}

static void add_period(parameters *self, parameter_group group, int64_t from_step, json_t *values) {
    if (json_object_size(values) == 0) {
        return;
    }
    drop_periods_from(&self->periods[group], from_step);
    period added = {from_step, json_copy(values)};
    if (group ==
        HYPERPARAMETERS) { /* as in a manifest, one that isn't recorded again still holds */
        json_object_update_missing(added.values, latest_values(self, group));
    }
    th_buffer_add(&self->periods[group], &added, sizeof added);
    require_memory(&self->periods[group]);
}

static void add_launch(parameters *self, json_t *options) {
    int64_t start_step = 0;
    th_json_count(json_object_get(options, "start_step"), TH_MAX_COUNT, &start_step);
    add_period(self, OPTIONS, start_step + 1, options);
    if (start_step > 0) {
        th_buffer_add(&self->restarts, &start_step, sizeof start_step);
    }
}

/* A new reference. */
static json_t *masked_option(json_t *value) {
    if (!json_is_string(value)) {
        return json_incref(value);
    }
    th_buffer text = {0};
    th_add_masked(&text, json_string_value(value));
    json_t *masked = th_json_text(th_buffer_text(&text));
    th_buffer_free(&text);
    return masked;
}

/* Earlier releases wrote both groups in one line, and masked nothing. */
static void add_mixed_values(parameters *self, json_t *values) {
    json_t *options = json_object();
    th_parameters masked = {0};
    th_error ignored;
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(values, name, value) {
        if (th_option_named(name) || th_matches("ranks, start_step", name)) {
            json_object_set_new(options, name, masked_option(value));
        } else {
            th_set_parameter(&masked, name, json_number_value(value), json_string_value(value),
                             &ignored);
        }
    }
    add_launch(self, options);
    const period *launch = last_period(&self->periods[OPTIONS]);
    add_period(self, HYPERPARAMETERS, launch ? launch->from_step : 1, masked.values);
    json_decref(options);
    json_decref(masked.values);
}

bool add_parameter_line(parameters *self, th_slice line) {
    json_t *object = parse_log_line(line);
    json_t *values = json_object_get(object, "data");
    const char *group = th_json_get_text(object, "group");
    int64_t from_step = json_integer_value(json_object_get(object, "from_step"));
    if (!group[0]) {
        add_mixed_values(self, values);
    } else if (strcmp(group, "options") == 0) {
        add_launch(self, values);
    } else if (strcmp(group, "hyperparameters") == 0) {
        add_period(self, HYPERPARAMETERS, from_step, values);
    }
    bool is_sound = json_is_object(values);
    json_decref(object);
    return is_sound;
}

/* Returns the offset in dllogger.json up to which the manifest speaks. */
static uint64_t add_manifest(parameters *self, const th_manifest *manifest) {
    json_t *options = json_object_get(manifest->run, "options");
    if (!options) {
        return 0;
    }
    add_period(self, OPTIONS, 0, options);
    add_period(self, HYPERPARAMETERS, 0, json_object_get(manifest->run, "parameters"));
    const th_log_marks *marks = &manifest->point.logs;
    for (size_t i = 0; i < marks->count; i++) {
        if (strcmp(marks->items[i].name, TH_DLLOGGER_FILE) == 0) {
            return marks->items[i].bytes;
        }
    }
    return 0;
}

static void add_log(parameters *self, const char *folder, uint64_t offset) {
    th_log_reader log;
    th_slice line;
    bool is_open = th_log_reader_open(&log, th_join(folder, TH_DLLOGGER_FILE).text, offset);
    while (is_open && th_read_line(&log, &line) == TH_READ_ITEM) {
        if (th_dllogger_place(line).kind == TH_LINE_PARAMETERS) {
            add_parameter_line(self, line);
        }
    }
    th_log_reader_close(&log);
}

parameters read_logged_parameters(const char *folder) {
    parameters found = {0};
    add_log(&found, folder, 0);
    return found;
}

parameters read_latest_parameters(const char *folder) {
    parameters found = {0};
    th_checkpoint_reader newest = {0};
    th_error ignored;
    uint64_t offset = 0;
    if (th_open_newest(folder, &newest, &ignored)) {
        offset = add_manifest(&found, &newest.manifest);
    }
    th_reader_close(&newest);
    add_log(&found, folder, offset);
    return found;
}

static void add_cut_text(th_buffer *text, const char *whole, size_t most_bytes) {
    size_t length = strnlen(whole, most_bytes);
    while (length > 0 && ((unsigned char)whole[length] & 0xc0) == 0x80) { /* inside a character */
        length--;
    }
    th_buffer_print(text, "%.*s%s", (int)length, whole, whole[length] ? "..." : "");
}

/* Every recorded number is a double, but 64 layers are not 64.0. */
static void add_real(th_buffer *text, double value) {
    char number[TH_NUMBER_ROOM];
    size_t length = (size_t)(th_write_double(number, value) - number);
    bool is_whole = length > 2 && memcmp(number + length - 2, ".0", 2) == 0;
    th_buffer_add(text, number, is_whole ? length - 2 : length);
}

void add_parameter_text(th_buffer *text, const json_t *value, size_t most_bytes) {
    if (json_is_string(value)) {
        add_cut_text(text, json_string_value(value), most_bytes);
    } else if (json_is_real(value)) {
        add_real(text, json_real_value(value));
    } else if (json_is_integer(value) || json_is_boolean(value)) {
        th_json_add(text, value, 0);
    } else {
        th_buffer_add_text(text, "-");
    }
}

void free_parameters(parameters *self) {
    for (size_t group = 0; group < PARAMETER_GROUPS; group++) {
        drop_periods_from(&self->periods[group], INT64_MIN);
        th_buffer_free(&self->periods[group]);
    }
    th_buffer_free(&self->restarts);
}
