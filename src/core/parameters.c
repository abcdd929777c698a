/* The run's parameters: its options, and the hyperparameters that the program adds. */
#include "core/option_table.h"
#include "core/run.h"
#include "formats/number.h"

/* Values are kept as text, since Jansson would write 0.1 as 0.10000000000000001. */
static void set(json_t *object, const char *name, th_buffer *value) {
    json_object_set_new(object, name, json_string(th_buffer_text(value)));
    th_buffer_free(value);
}

static void set_count(json_t *object, const char *name, int64_t count) {
    if (count >= 0) {
        json_object_set_new(object, name, json_sprintf("%lld", (long long)count));
    }
}

static json_t *all_parameters(const th_run *run) {
    json_t *all = json_object();
    for (const th_option *option = th_option_table; option->name; option++) {
        th_buffer value = {0};
        if (th_option_json(option, &run->settings.options, &value)) {
            set(all, option->name, &value);
        }
    }
    set_count(all, "steps_per_epoch", run->progress.steps_per_epoch);
    set_count(all, "ranks", run->comm.ranks);
    set_count(all, "start_step", run->progress.start_step);
    json_object_update(all, run->records.parameters);
    return all;
}

void th_post_parameters(th_run *run) {
    json_t *all = all_parameters(run);
    th_buffer text = {0};
    const char *name = NULL;
    json_t *value = NULL;
    th_buffer_add_text(&text, "{");
    json_object_foreach(all, name, value) {
        th_buffer_add_text(&text, text.length > 1 ? ", " : "");
        th_json_add_text(&text, name);
        th_buffer_print(&text, ": %s", json_string_value(value));
    }
    th_buffer_add_text(&text, "}");
    if (!text.failed) {
        th_post(run,
                (th_record){.kind = TH_RECORD_PARAMETERS, .data = text.data, .bytes = text.length});
    }
    th_buffer_free(&text);
    json_decref(all);
}

static void add_parameter(th_run *run, const char *name, th_buffer *value) {
    th_records *records = &run->records;
    if (!records->parameters) {
        records->parameters = json_object();
    }
    if (run->phase == TH_STEPPING || run->phase == TH_ENDED) {
        th_fail(run, "the hyperparameter \"%.200s\" comes after the first step; record it before",
                name ? name : "");
    } else if (json_object_size(records->parameters) == TH_MAX_METRICS || value->length > 65536) {
        th_fail(run,
                "the hyperparameter \"%.200s\" passes the limit of %d, of 64 KiB each; use "
                "th_text",
                name ? name : "", TH_MAX_METRICS);
    } else if (th_check_name(run, name)) {
        set(records->parameters, name, value);
    }
    th_buffer_free(value);
}

void th_parameter(th_run *run, const char *name, double value) {

    th_buffer text = {0};
    th_add_json_number(&text, value);
    add_parameter(run, name, &text);
}

void th_parameter_text(th_run *run, const char *name, const char *value) {
    th_buffer text = {0};
    th_json_add_text(&text, value ? value : "");
    add_parameter(run, name, &text);
}
