#include "formats/index.h"

#include <stdlib.h>

#include <trainhooks/ranks.h>

#include "formats/manifest.h"
#include "system/text.h"

static json_t *member(json_t **index, const char *key, json_t *(*make)(void)) {
    *index = *index ? *index : json_object();
    if (!json_object_get(*index, key)) {
        json_object_set_new(*index, key, make());
    }
    return json_object_get(*index, key);
}

/* As text, since an indented array would take a line for each number: "RANK OFFSET SIZE ...;". */
bool th_index_add_layout(json_t **index, const th_holding *layout, size_t count, int ndim) {
    th_buffer text = {0};
    for (const th_holding *each = layout; each < layout + count; each++) {
        th_buffer_print(&text, "%lld", (long long)each->rank);
        for (int i = 0; i < ndim; i++) {
            th_buffer_print(&text, " %zu %zu", each->box.offset[i], each->box.shape[i]);
        }
        th_buffer_add_text(&text, ";");
    }
    bool ok = !text.failed && json_array_append_new(member(index, "layouts", json_array),
                                                    json_string(th_buffer_text(&text))) == 0;
    th_buffer_free(&text);
    return ok;
}

bool th_index_add_sharded(json_t **index, const th_tensor *whole, size_t layout, size_t turn) {
    json_t *entry =
        json_pack("{s:s, s:o, s:I, s:I, s:b}", "dtype", th_dtype_name(whole->dtype), "shape",
                  th_sizes_json(whole->shape, whole->ndim), "layout", (json_int_t)layout, "turn",
                  (json_int_t)turn, "frozen", whole->frozen);
    return json_object_set_new(member(index, "sharded", json_object), whole->name, entry) == 0;
}

bool th_index_add_left_out(json_t **index, const th_tensor *whole, uint64_t fingerprint) {
    json_t *entry = json_pack("{s:s, s:o, s:o}", "dtype", th_dtype_name(whole->dtype), "shape",
                              th_sizes_json(whole->shape, whole->ndim), "fingerprint",
                              th_hex_text(&fingerprint, sizeof fingerprint));
    return json_object_set_new(member(index, "left_out", json_object), whole->name, entry) == 0;
}

bool th_index_add_differing(json_t **index, const char *name) {
    return json_object_set_new(member(index, "differing", json_object), name, json_true()) == 0;
}

bool th_index_has_left_out(const json_t *index) {
    return json_object_get(index, "left_out");
}

bool th_index_is_sharded(const json_t *index, const char *name) {
    return json_object_get(json_object_get(index, "sharded"), name);
}

bool th_index_is_differing(const json_t *index, const char *name) {
    return json_object_get(json_object_get(index, "differing"), name);
}

const char *th_index_first_differing(const json_t *index, const char *prefix, bool counts_notes) {
    const char *name = NULL;
    json_t *mark = NULL;
    json_object_foreach(json_object_get(index, "differing"), name, mark) {
        if ((!prefix || th_name_below(prefix, name)) && (counts_notes || !th_is_note(name))) {
            return name;
        }
    }
    return NULL;
}

static bool list_entries(json_t *entries, bool left_out, th_tensors *tensors) {
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(entries, name, entry) {
        th_tensor whole = TH_TENSOR(.name = name, .left_out = left_out);
        whole.frozen = left_out || json_is_true(json_object_get(entry, "frozen"));
        th_stored *item =
            th_read_form(entry, &whole) ? th_tensors_add(tensors, NULL, &whole) : NULL;
        if (!item) {
            return false;
        }
        th_read_hex_text(json_object_get(entry, "fingerprint"), &item->fingerprint,
                         sizeof item->fingerprint);
    }
    return true;
}

bool th_index_list_sharded(const json_t *index, th_tensors *tensors) {
    return list_entries(json_object_get(index, "sharded"), false, tensors);
}

bool th_index_list_left_out(const json_t *index, th_tensors *tensors) {
    return list_entries(json_object_get(index, "left_out"), true, tensors);
}

size_t th_index_layout_count(const json_t *index) {
    return json_array_size(json_object_get(index, "layouts"));
}

bool th_index_locate(const json_t *index, const char *name, size_t *layout, size_t *turn) {
    const json_t *entry = json_object_get(json_object_get(index, "sharded"), name);
    int64_t numbers[2] = {0};
    bool valid = th_json_count(json_object_get(entry, "layout"),
                               (int64_t)th_index_layout_count(index) - 1, &numbers[0]) &&
                 th_json_count(json_object_get(entry, "turn"), INT64_MAX, &numbers[1]);
    *layout = (size_t)numbers[0];
    *turn = (size_t)numbers[1];
    return valid;
}

/* Numbers are bounded, so that the sum of two can't wrap. */
static bool read_number(const char **text, size_t *number) {
    char *end = NULL;
    *text = th_skip_spaces(*text);
    if (!th_is_digit(**text)) {
        return false;
    }
    *number = strtoull(*text, &end, 10);
    *text = end;
    return *number < INT64_MAX;
}

bool th_index_read_layout(const json_t *index, size_t number, int ndim, th_buffer *layout) {
    const char *text = json_string_value(json_array_get(json_object_get(index, "layouts"), number));
    bool valid = text;
    while (valid && *text) {
        th_holding each = {0};
        size_t rank = 0;
        valid = read_number(&text, &rank) && rank < TH_MAX_RANKS;
        for (int i = 0; valid && i < ndim; i++) {
            valid =
                read_number(&text, &each.box.offset[i]) && read_number(&text, &each.box.shape[i]);
        }
        each.rank = (int64_t)rank;
        valid = valid && *text++ == ';' && th_buffer_add(layout, &each, sizeof each);
    }
    th_sort_layout(TH_ITEMS(th_holding, *layout), TH_ITEM_COUNT(th_holding, *layout));
    return valid;
}
