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

bool th_measure_tensor(const th_tensor *tensor, uint64_t *bytes, th_error *error) {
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

size_t th_tensor_bytes(const th_tensor *tensor) {
    uint64_t bytes = 0;
    th_error ignored;
    return th_measure_tensor(tensor, &bytes, &ignored) ? bytes : 0;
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
    th_buffer_print(&name, "%s%s%s", prefix ? prefix : "", prefix && tensor->name[0] ? "/" : "",
                    tensor->name);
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

static int by_name(const void *left, const void *right) {
    return strcmp(((const th_stored *)left)->tensor.name, ((const th_stored *)right)->tensor.name);
}

void th_tensors_sort_by_name(th_tensors *list) {
    if (list->count > 0) {
        qsort(list->items, list->count, sizeof(th_stored), by_name);
    }
}

th_stored *th_tensors_find(const th_tensors *list, const char *name) {
    th_stored key = {.tensor.name = name};
    return list->count ? bsearch(&key, list->items, list->count, sizeof key, by_name) : NULL;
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
    *list = (th_tensors){0};
}
