#include "formats/tensors.h"

#include <stdlib.h>

#include "system/text.h"

static const struct {
    const char *name;
    size_t bits;
} dtypes[] = {
    [TH_BOOL] = {"BOOL", 8},
    [TH_U8] = {"U8", 8},
    [TH_I8] = {"I8", 8},
    [TH_U16] = {"U16", 16},
    [TH_I16] = {"I16", 16},
    [TH_U32] = {"U32", 32},
    [TH_I32] = {"I32", 32},
    [TH_U64] = {"U64", 64},
    [TH_I64] = {"I64", 64},
    [TH_F16] = {"F16", 16},
    [TH_BF16] = {"BF16", 16},
    [TH_F32] = {"F32", 32},
    [TH_F64] = {"F64", 64},
    [TH_C64] = {"C64", 64},
    [TH_F8_E5M2] = {"F8_E5M2", 8},
    [TH_F8_E4M3] = {"F8_E4M3", 8},
    [TH_F8_E8M0] = {"F8_E8M0", 8},
    [TH_F8_E4M3FNUZ] = {"F8_E4M3FNUZ", 8},
    [TH_F8_E5M2FNUZ] = {"F8_E5M2FNUZ", 8},
    [TH_F4] = {"F4", 4},
    [TH_F6_E2M3] = {"F6_E2M3", 6},
    [TH_F6_E3M2] = {"F6_E3M2", 6},
};

const char *th_dtype_name(th_dtype dtype) {
    return (size_t)dtype < TH_COUNT_OF(dtypes) ? dtypes[dtype].name : NULL;
}

th_dtype th_dtype_named(const char *name) {
    for (size_t i = TH_BOOL; i < TH_COUNT_OF(dtypes); i++) {
        if (strcmp(name, dtypes[i].name) == 0) {
            return (th_dtype)i;
        }
    }
    return (th_dtype)0;
}

size_t th_dtype_bits(th_dtype dtype) {
    return dtypes[dtype].bits;
}

static bool measure_box(const th_tensor *tensor, uint64_t *bytes, th_error *error) {
    const uint64_t most_bits = UINT64_C(1) << 50;
    if (!th_dtype_name(tensor->dtype)) {
        return th_set_error(error, "has no valid dtype; give one such as TH_F32");
    }
    if (tensor->ndim < 0 || tensor->ndim > TH_MAX_DIMENSIONS) {
        return th_set_error(error, "has %d dimensions, and the limit is %d", tensor->ndim,
                            TH_MAX_DIMENSIONS);
    }
    uint64_t bits = th_dtype_bits(tensor->dtype);
    for (int i = 0; i < TH_MAX_DIMENSIONS; i++) {
        if (i >= tensor->ndim && tensor->shape[i] != 0) {
            return th_set_error(error, "has more sizes in its shape than its ndim of %d; set ndim",
                                tensor->ndim);
        }
        if (i < tensor->ndim &&
            (tensor->shape[i] > most_bits ||
             __builtin_mul_overflow(bits, tensor->shape[i], &bits) || bits > most_bits)) {
            return th_set_error(error, "is larger than the limit of 128 TiB; check its shape");
        }
    }
    *bytes = bits / 8;
    return bits % 8 == 0 || th_set_error(error, "does not fill whole bytes; check its shape");
}

static bool check_shard(const th_tensor *tensor, uint64_t bytes, th_error *error) {
    th_tensor whole = th_whole_of(tensor);
    uint64_t whole_bytes = 0;
    if (!measure_box(&whole, &whole_bytes, error)) {
        return false;
    }
    if (tensor->per_rank) {
        return th_set_error(error, "is both per_rank and a shard; leave out per_rank");
    }
    if (th_dtype_bits(tensor->dtype) % 8 != 0) {
        return th_set_error(error, "is a shard of elements that are no whole bytes; use TH_U8");
    }
    for (int i = 0; bytes > 0 && i < tensor->ndim; i++) {
        if (tensor->offset[i] > whole.shape[i] ||
            tensor->shape[i] > whole.shape[i] - tensor->offset[i]) {
            return th_set_error(error,
                                "has %zu from offset %zu in dimension %d, where its global shape "
                                "has only %zu; check those three",
                                tensor->shape[i], tensor->offset[i], i, whole.shape[i]);
        }
    }
    return true;
}

bool th_measure_tensor(const th_tensor *tensor, uint64_t *bytes, th_error *error) {
    if (!measure_box(tensor, bytes, error)) {
        return false;
    }
    if (th_is_shard(tensor)) {
        return check_shard(tensor, *bytes, error);
    }
    return memcmp(tensor->offset, tensor->global_shape, sizeof tensor->offset) == 0 ||
           th_set_error(error, "has an offset and no global_shape; give both");
}

size_t th_tensor_bytes(const th_tensor *tensor) {
    uint64_t bytes = 0;
    th_error ignored;
    return measure_box(tensor, &bytes, &ignored) ? bytes : 0;
}

th_tensor th_whole_of(const th_tensor *tensor) {
    th_tensor whole = *tensor;
    if (th_is_shard(tensor) && tensor->ndim > 0) {
        memcpy(whole.shape, tensor->global_shape, sizeof whole.shape);
    }
    memset(whole.global_shape, 0, sizeof whole.global_shape);
    memset(whole.offset, 0, sizeof whole.offset);
    return whole;
}

th_tensor th_part_of(const th_tensor *whole, const size_t *offset, const size_t *shape) {
    th_tensor part = *whole;
    memcpy(part.global_shape, whole->shape, sizeof part.global_shape);
    memcpy(part.offset, offset, sizeof part.offset);
    memcpy(part.shape, shape, sizeof part.shape);
    part.global_shape[0] += whole->ndim == 0;
    return part;
}

int th_read_sizes(const json_t *array, size_t *sizes) {
    if (!json_is_array(array) || json_array_size(array) > TH_MAX_DIMENSIONS) {
        return -1;
    }
    for (size_t i = 0; i < json_array_size(array); i++) {
        int64_t size = 0;
        if (!th_json_count(json_array_get(array, i), INT64_MAX, &size)) {
            return -1;
        }
        sizes[i] = (size_t)size;
    }
    return (int)json_array_size(array);
}

json_t *th_sizes_json(const size_t *sizes, int count) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++) {
        json_array_append_new(array, json_integer((json_int_t)sizes[i]));
    }
    return array;
}

bool th_read_form(const json_t *entry, th_tensor *tensor) {
    uint64_t bytes = 0;
    th_error ignored;
    tensor->dtype = th_dtype_named(th_json_get_text(entry, "dtype"));
    tensor->ndim = th_read_sizes(json_object_get(entry, "shape"), tensor->shape);
    return measure_box(tensor, &bytes, &ignored);
}

bool th_same_form(const th_tensor *left, const th_tensor *right) {
    return left->dtype == right->dtype && left->ndim == right->ndim &&
           memcmp(left->shape, right->shape, sizeof left->shape) == 0;
}

th_form_text th_describe_form(const th_tensor *tensor) {
    th_form_text form;
    size_t length = th_format(form.text, sizeof form.text, "%s [", th_dtype_name(tensor->dtype));
    for (int i = 0; i < tensor->ndim; i++) {
        length += th_format(form.text + length, sizeof form.text - length, "%s%zu", i ? ", " : "",
                            tensor->shape[i]);
    }
    th_format(form.text + length, sizeof form.text - length, "]");
    return form;
}

th_stored *th_tensors_add(th_tensors *list, const char *prefix, const th_tensor *tensor) {
    th_buffer name = {0};
    th_buffer_add_text(&name, prefix ? prefix : "");
    th_buffer_add_text(&name, prefix && tensor->name[0] ? "/" : "");
    th_buffer_add(&name, tensor->name, strlen(tensor->name) + 1);
    th_stored item = {.tensor = *tensor, .bytes = th_tensor_bytes(tensor)};
    item.tensor.name = name.data;
    if (name.failed || !th_buffer_add(&list->storage, &item, sizeof item)) {
        th_buffer_free(&name);
        return NULL;
    }
    list->items = TH_ITEMS(th_stored, list->storage);
    return &list->items[list->count++];
}

const char *th_name_below(const char *prefix, const char *name) {
    size_t length = strlen(prefix);
    if (strncmp(name, prefix, length) != 0 || (name[length] != '/' && name[length] != '\0')) {
        return NULL;
    }
    return name + length + (name[length] == '/');
}

bool th_is_note(const char *name) {
    const char *slash = strrchr(name, '/');
    return *(slash ? slash + 1 : name) == '.';
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const th_stored *)left)->tensor.name, ((const th_stored *)right)->tensor.name);
}

void th_tensors_sort_by_name(th_tensors *list) {
    size_t sorted = 1;
    while (sorted < list->count && by_name(&list->items[sorted - 1], &list->items[sorted]) <= 0) {
        sorted++;
    }
    if (sorted < list->count) {
        qsort(list->items, list->count, sizeof(th_stored), by_name);
    }
}

th_stored *th_tensors_find(const th_tensors *list, const char *name) {
    th_stored key = {.tensor.name = name};
    return list->count ? bsearch(&key, list->items, list->count, sizeof key, by_name) : NULL;
}

void th_tensors_filter(th_tensors *list, bool (*stays)(const th_stored *item, const void *user),
                       const void *user) {
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (stays(&list->items[i], user)) {
            list->items[count++] = list->items[i];
        } else {
            free((char *)list->items[i].tensor.name);
        }
    }
    list->count = count;
    list->storage.length = count * sizeof(th_stored);
}

uint64_t th_tensors_bytes(const th_tensors *list) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < list->count; i++) {
        bytes += list->items[i].bytes;
    }
    return bytes;
}

void th_tensors_free(th_tensors *list) {
    for (size_t i = 0; i < list->count; i++) {
        free((char *)list->items[i].tensor.name);
    }
    th_buffer_free(&list->storage);
    th_buffer_free(&list->crcs);
    *list = (th_tensors){0};
}
