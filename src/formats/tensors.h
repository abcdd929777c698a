/* Element types, and lists of tensors. */
#ifndef TH_FORMATS_TENSORS_H
#define TH_FORMATS_TENSORS_H

#include <trainhooks/state.h>

#include "formats/digest.h"
#include "system/json.h"

/* The name in safetensors, or NULL for a value that is no type. */
const char *th_dtype_name(th_dtype dtype);
/* Returns 0 for an unknown name. */
th_dtype th_dtype_named(const char *name);
size_t th_dtype_bits(th_dtype dtype);

/* Checks the type and the shape, and gives the size. The message doesn't name the tensor. */
bool th_measure_tensor(const th_tensor *tensor, uint64_t *bytes, th_error *error);

static inline bool th_is_shard(const th_tensor *tensor) {
    static const size_t none[TH_MAX_DIMENSIONS];
    return memcmp(tensor->global_shape, none, sizeof none) != 0;
}

/* The tensor that a shard is a part of, with the shard's `data`. Any other is its own whole. */
th_tensor th_whole_of(const th_tensor *tensor);

/* The reverse, for a whole tensor. */
th_tensor th_part_of(const th_tensor *whole, const size_t *offset, const size_t *shape);

/* Reads an array of at most TH_MAX_DIMENSIONS sizes. Returns their number, or -1. */
int th_read_sizes(const json_t *array, size_t *sizes);
json_t *th_sizes_json(const size_t *sizes, int count);

/* Reads "dtype" and "shape" from an object, and checks them. */
bool th_read_form(const json_t *entry, th_tensor *tensor);

bool th_same_form(const th_tensor *left, const th_tensor *right);

typedef struct th_form_text {
    char text[200];
} th_form_text;

/* Such as "F32 [784, 10]". */
th_form_text th_describe_form(const th_tensor *tensor);

/* A tensor and its place in a file. */
typedef struct th_stored {
    th_tensor tensor; /* the list owns the name */
    uint64_t offset;  /* from the start of the file's data */
    uint64_t bytes;
    size_t first_crc; /* among the list's `crcs` */
    bool verified;    /* all of it has been read once */

    /* Of a tensor that the program has listed. */
    const th_provider *provider;    /* whose it is, or NULL */
    const struct th_stored *listed; /* for a piece in a file: what it is taken from */
    th_digest digest;               /* zeros until it is needed */
    uint64_t fingerprint;
} th_stored;

typedef struct th_tensors {
    th_buffer storage;
    th_stored *items;
    size_t count;
    uint64_t block_bytes; /* that one checksum covers, or 0 where there are none */
    th_buffer crcs;
} th_tensors;

/* Adds a valid tensor, named PREFIX/NAME if there is a prefix. Returns NULL if memory is short. The
 * result is valid until the list changes. */
th_stored *th_tensors_add(th_tensors *list, const char *prefix, const th_tensor *tensor);

/* The reverse: what follows the prefix in a stored name, or NULL if the name is not below it. */
const char *th_name_below(const char *prefix, const char *name);

/* Whether it is a provider's note on its other tensors: the name's last part starts with a dot. */
bool th_is_note(const char *name);

void th_tensors_sort_by_name(th_tensors *list);

/* In a list that is sorted by name. */
th_stored *th_tensors_find(const th_tensors *list, const char *name);

/* Takes out the items for which `stays` is false. */
void th_tensors_filter(th_tensors *list, bool (*stays)(const th_stored *item, const void *user),
                       const void *user);

uint64_t th_tensors_bytes(const th_tensors *list);
void th_tensors_free(th_tensors *list);

#endif
