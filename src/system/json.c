#include "system/json.h"

#include "system/text.h"

json_t *th_json_parse(const char *text, size_t length, size_t flags, th_error *error) {
    json_error_t problem;
    locale_t previous = th_enter_c_locale();
    json_t *value = json_loadb(text, length, flags | JSON_REJECT_DUPLICATES, &problem);
    uselocale(previous);
    if (!value) {
        th_set_error(error, "%s", problem.text);
    }
    return value;
}

static int add_piece(const char *piece, size_t bytes, void *buffer) {
    return th_buffer_add(buffer, piece, bytes) ? 0 : -1;
}

void th_json_add(th_buffer *buffer, const json_t *value, size_t flags) {
    locale_t previous = th_enter_c_locale();
    if (!value || json_dump_callback(value, add_piece, buffer, flags | JSON_ENCODE_ANY) != 0) {
        buffer->failed = true;
    }
    uselocale(previous);
}

json_t *th_json_text(const char *text) {
    if (!text) {
        return json_null();
    }
    th_buffer valid = {0};
    th_buffer_add_utf8(&valid, text);
    json_t *value = json_string(th_buffer_text(&valid));
    th_buffer_free(&valid);
    return value;
}

void th_json_add_text(th_buffer *buffer, const char *text) {
    json_t *value = th_json_text(text);
    th_json_add(buffer, value, JSON_ENSURE_ASCII);
    json_decref(value);
}

const char *th_json_get_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

bool th_json_count(const json_t *value, int64_t most, int64_t *count) {
    *count = json_integer_value(value);
    return json_is_integer(value) && *count >= 0 && *count <= most;
}
