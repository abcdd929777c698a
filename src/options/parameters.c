#include "options/parameters.h"

#include <trainhooks/metrics.h>

#include "options/table.h"
#include "system/text.h"

static void set(json_t *object, const char *name, th_buffer *value) {
    json_object_set_new(object, name, json_string(th_buffer_text(value)));
    th_buffer_free(value);
}

bool th_set_parameter(th_parameters *parameters, const char *name, th_buffer *json,
                      th_error *error) {
    if (json_object_size(parameters->texts) == TH_MAX_METRICS || json->length > 65536) {
        th_buffer_free(json);
        return th_set_error(
            error,
            "the hyperparameter \"%.200s\" passes the limit of %d, of 64 KiB each; use th_text",
            name, TH_MAX_METRICS);
    }
    parameters->texts = parameters->texts ? parameters->texts : json_object();
    set(parameters->texts, name, json);
    return true;
}

void th_add_parameters(th_buffer *text, const th_parameters *parameters, const th_options *options,
                       json_t *launch) {
    json_t *all = json_object();
    const char *name = NULL;
    json_t *value = NULL;
    for (const th_option *option = th_option_table; option->name; option++) {
        th_buffer json = {0};
        if (th_option_json(option, options, &json)) {
            set(all, option->name, &json);
        }
    }
    json_object_foreach(launch, name, value) {
        th_buffer json = {0};
        th_json_add(&json, value, JSON_ENCODE_ANY);
        set(all, name, &json);
    }
    json_object_update(all, parameters->texts);
    const char *gap = "{";
    json_object_foreach(all, name, value) {
        th_buffer_add_text(text, gap);
        th_json_add_text(text, name);
        th_buffer_print(text, ": %s", json_string_value(value));
        gap = ", ";
    }
    th_buffer_add_text(text, "}");
    json_decref(all);
}
