#include "formats/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

th_digest th_digest_of(const void *data, size_t bytes, uint64_t seed) {
    XXH128_hash_t hash = XXH3_128bits_withSeed(data, bytes, seed);
    return (th_digest){{hash.low64, hash.high64}};
}

th_digest th_digest_of_form(const th_tensor *tensor) {
    size_t sizes[3][TH_MAX_DIMENSIONS];
    memcpy(sizes[0], tensor->shape, sizeof sizes[0]);
    memcpy(sizes[1], tensor->global_shape, sizeof sizes[1]);
    memcpy(sizes[2], tensor->offset, sizeof sizes[2]);
    return th_digest_of(sizes, sizeof sizes, (uint64_t)tensor->dtype << 8 | (uint64_t)tensor->ndim);
}

th_digest th_digest_of_tensor(const th_tensor *tensor, const void *data, size_t bytes) {
    return th_digest_of(data, bytes, th_digest_of_form(tensor).words[0]);
}

/* The index, in the whole tensor, of the first element of a row along the last dimension. */
static uint64_t start_of_row(const th_tensor *tensor, uint64_t row) {
    int last = tensor->ndim - 1;
    uint64_t index = tensor->offset[last];
    uint64_t stride = 1;
    for (int i = last - 1; i >= 0; i--) {
        stride *= tensor->global_shape[i + 1] ? tensor->global_shape[i + 1] : tensor->shape[i + 1];
        index += stride * (tensor->offset[i] + row % tensor->shape[i]);
        row /= tensor->shape[i];
    }
    return index;
}

static inline uint64_t add_up_row(const char *row, size_t length, size_t width, uint64_t first) {
    uint64_t sum = 0;
    for (size_t i = 0; i < length; i++) {
        uint64_t pair[2] = {first + i, 0};
        memcpy(&pair[1], row + i * width, width);
        sum += XXH3_64bits(pair, sizeof pair);
    }
    return sum;
}

uint64_t th_fingerprint(const th_tensor *tensor, const void *data, size_t bytes) {
    size_t elements = 1;
    for (int i = 0; i < tensor->ndim; i++) {
        elements *= tensor->shape[i];
    }
    if (tensor->ndim == 0 || bytes == 0 || bytes < elements) { /* these are never split */
        return bytes > 0 ? XXH3_64bits(data, bytes) : 0;
    }
    size_t width = bytes / elements;
    size_t length = tensor->shape[tensor->ndim - 1];
    uint64_t sum = 0;
    for (size_t row = 0; row < elements / length; row++) {
        const char *values = (const char *)data + row * length * width;
        uint64_t first = start_of_row(tensor, row);
        /* A constant width turns the copy of each element into one load. */
        sum += width == 1   ? add_up_row(values, length, 1, first)
               : width == 2 ? add_up_row(values, length, 2, first)
               : width == 4 ? add_up_row(values, length, 4, first)
                            : add_up_row(values, length, 8, first);
    }
    return sum;
}
