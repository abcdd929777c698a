#include "formats/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "formats/crc.h"
#include "system/json.h"
#include "system/text.h"

#define METADATA "__metadata__"
#define CHECKSUMS "trainhooks.crc32c"
#define BLOCK_BYTES "trainhooks.block_bytes"
#define SHARDING "DCP_SHARDING_INFO"

enum {
    LENGTH_BYTES = 8,
    CRC_DIGITS = 8
};

static int by_width_and_name(const void *left, const void *right) {
    const th_tensor *first = &((const th_stored *)left)->tensor;
    const th_tensor *second = &((const th_stored *)right)->tensor;
    int wider = (int)th_dtype_bits(second->dtype) - (int)th_dtype_bits(first->dtype);
    return wider ? wider : strcmp(first->name, second->name);
}

bool th_safetensors_check_names(th_tensors *tensors, th_error *error) {
    th_tensors_sort_by_name(tensors);
    for (size_t i = 0; i < tensors->count; i++) {
        const char *name = tensors->items[i].tensor.name;
        if (strcmp(name, METADATA) == 0) {
            return th_set_error(error, "safetensors reserves the name \"%s\"; rename it", name);
        }
        if (i > 0 && strcmp(name, tensors->items[i - 1].tensor.name) == 0) {
            return th_set_error(error, "two tensors are named \"%s\"; rename one", name);
        }
    }
    return true;
}

void th_safetensors_lay_out(th_tensors *tensors) {
    if (tensors->count > 0) {
        qsort(tensors->items, tensors->count, sizeof(th_stored), by_width_and_name);
    }
    uint64_t offset = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        tensors->items[i].offset = offset;
        offset += tensors->items[i].bytes;
    }
}

static size_t block_count(const th_stored *item, uint64_t block_bytes) {
    return item->bytes > 0 ? (item->bytes - 1) / block_bytes + 1 : 1;
}

/* Returns how many checksums there are. */
static size_t place_checksums(th_tensors *tensors, uint64_t block_bytes) {
    size_t count = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        tensors->items[i].first_crc = count;
        count += block_count(&tensors->items[i], block_bytes);
    }
    return count;
}

bool th_safetensors_add_checksums(th_tensors *tensors, uint64_t block_bytes) {
    size_t bytes = place_checksums(tensors, block_bytes) * sizeof(uint32_t);
    char *crcs = th_buffer_reserve(&tensors->crcs, bytes);
    if (crcs) {
        memset(crcs, 0, bytes);
        tensors->crcs.length = bytes;
        tensors->block_bytes = block_bytes;
    }
    return crcs;
}

static void add_checksums(th_buffer *head, const th_tensors *tensors, const th_tensors *sorted) {
    th_buffer_print(head, ",\"" BLOCK_BYTES "\":\"%" PRIu64 "\",\"" CHECKSUMS "\":\"",
                    tensors->block_bytes);
    for (const th_stored *item = sorted->items; item < sorted->items + sorted->count; item++) {
        for (size_t block = 0; block < block_count(item, tensors->block_bytes); block++) {
            th_buffer_print(head, "%08" PRIx32,
                            TH_ITEMS(uint32_t, tensors->crcs)[item->first_crc + block]);
        }
    }
    th_buffer_add_text(head, "\"");
}

/* PyTorch wants the offsets of all of a file's tensors, or of none. */
static void add_sharding(th_buffer *head, const th_tensors *sorted) {
    json_t *places = json_object();
    th_buffer text = {0};
    for (const th_stored *item = sorted->items; item < sorted->items + sorted->count; item++) {
        const th_tensor *tensor = &item->tensor;
        json_t *whole =
            th_is_shard(tensor) ? th_sizes_json(tensor->global_shape, tensor->ndim) : NULL;
        json_object_set_new(places, tensor->name,
                            json_pack("{s:o, s:o*}", "saved_offsets",
                                      th_sizes_json(tensor->offset, tensor->ndim), "global_shape",
                                      whole));
    }
    th_json_add(&text, json_object_size(places) == sorted->count ? places : NULL, JSON_COMPACT);
    th_buffer_add_text(head, ",\"" SHARDING "\":");
    th_json_add_text(head, th_buffer_text(&text));
    head->failed |= text.failed;
    th_buffer_free(&text);
    json_decref(places);
}

static bool has_shards(const th_tensors *tensors) {
    for (size_t i = 0; i < tensors->count; i++) {
        if (th_is_shard(&tensors->items[i].tensor)) {
            return true;
        }
    }
    return false;
}

static void add_entry(th_buffer *head, const th_stored *item) {
    th_buffer_add_text(head, ",");
    th_json_add_text(head, item->tensor.name);
    th_buffer_print(head, ":{\"dtype\":\"%s\",\"shape\":[", th_dtype_name(item->tensor.dtype));
    for (int i = 0; i < item->tensor.ndim; i++) {
        th_buffer_print(head, "%s%zu", i ? "," : "", item->tensor.shape[i]);
    }
    th_buffer_print(head, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", item->offset,
                    item->offset + item->bytes);
}

/* A copy to sort, which shares the names. Free its storage alone. */
static th_tensors shallow_copy(const th_tensors *tensors) {
    th_tensors copy = {0};
    copy.items = th_buffer_add(&copy.storage, tensors->items, tensors->count * sizeof(th_stored));
    copy.count = copy.items ? tensors->count : 0;
    return copy;
}

bool th_safetensors_write_head(th_buffer *head, const th_tensors *tensors, th_error *error) {
    th_tensors sorted = shallow_copy(tensors);
    th_tensors_sort_by_name(&sorted);
    uint64_t json_bytes = 0;
    th_buffer_add(head, &json_bytes, LENGTH_BYTES);
    /* Hugging Face's loaders refuse a file that has metadata without "format". */
    th_buffer_add_text(head, "{\"" METADATA "\":{\"format\":\"pt\"");
    if (tensors->block_bytes > 0) {
        add_checksums(head, tensors, &sorted);
    }
    if (has_shards(tensors)) {
        add_sharding(head, &sorted);
    }
    th_buffer_add_text(head, "}");
    for (size_t i = 0; i < sorted.count; i++) {
        add_entry(head, &sorted.items[i]);
    }
    th_buffer_add_text(head, "}");
    th_buffer_print(head, "%*s", (int)(th_round_to_block(head->length) - head->length), "");
    bool failed = head->failed || sorted.storage.failed;
    th_buffer_free(&sorted.storage);
    if (failed) {
        return th_set_error(error, "no memory for the list of tensors");
    }
    json_bytes = head->length - LENGTH_BYTES;
    memcpy(head->data, &json_bytes, LENGTH_BYTES);
    return json_bytes <= TH_MAX_HEAD_JSON ||
           th_set_error(error,
                        "the list of %zu tensors is above safetensors' limit of 100 MB; "
                        "keep fewer, larger ones",
                        tensors->count);
}

bool th_safetensors_head_bytes(const char *start, uint64_t file_bytes, uint64_t *head_bytes,
                               th_error *error) {
    uint64_t json_bytes = 0;
    memcpy(&json_bytes, start, LENGTH_BYTES);
    *head_bytes = json_bytes + LENGTH_BYTES;
    return (json_bytes <= TH_MAX_HEAD_JSON && *head_bytes <= file_bytes) ||
           th_set_error(error, "it does not begin as a safetensors file does");
}

/* Another program's shards have no global shape, and are taken as they lie. */
static bool read_place(const json_t *place, th_tensor *tensor) {
    const json_t *whole = json_object_get(place, "global_shape");
    return !whole ||
           (th_read_sizes(whole, tensor->global_shape) == tensor->ndim &&
            th_read_sizes(json_object_get(place, "saved_offsets"), tensor->offset) == tensor->ndim);
}

static bool read_entry(const char *name, const json_t *entry, const json_t *place,
                       th_tensors *tensors, th_error *error) {
    th_tensor tensor = TH_TENSOR(.name = name);
    const json_t *offsets = json_object_get(entry, "data_offsets");
    uint64_t bytes = 0;
    int64_t begin = 0;
    int64_t end = 0;
    if (!th_read_form(entry, &tensor) || !read_place(place, &tensor) ||
        !th_measure_tensor(&tensor, &bytes, error) || json_array_size(offsets) != 2 ||
        !th_json_count(json_array_get(offsets, 1), INT64_MAX, &end) ||
        !th_json_count(json_array_get(offsets, 0), end, &begin) ||
        (uint64_t)(end - begin) != bytes) {
        return th_set_error(error, "the type, shape and offsets of tensor \"%.300s\" are not valid",
                            name);
    }
    th_stored *item = th_tensors_add(tensors, NULL, &tensor);
    if (!item) {
        return th_set_error(error, "no memory for the list of tensors");
    }
    item->offset = (uint64_t)begin;
    return true;
}

static int by_place(const void *left, const void *right) {
    const th_stored *first = left;
    const th_stored *second = right;
    if (first->offset != second->offset) {
        return first->offset < second->offset ? -1 : 1;
    }
    return (first->bytes > second->bytes) - (first->bytes < second->bytes);
}

static bool check_coverage(th_tensors *tensors, uint64_t data_bytes, th_error *error) {
    if (tensors->count > 0) {
        qsort(tensors->items, tensors->count, sizeof(th_stored), by_place);
    }
    uint64_t covered = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        const th_stored *item = &tensors->items[i];
        if (item->offset != covered) {
            return th_set_error(error, "tensor \"%.300s\" overlaps another or leaves a hole",
                                item->tensor.name);
        }
        if (item->bytes > data_bytes - covered) {
            return th_set_error(error, "it is cut short in tensor \"%.300s\"", item->tensor.name);
        }
        covered += item->bytes;
    }
    return covered == data_bytes || th_set_error(error, "it has bytes after its last tensor");
}

static bool read_checksums(const json_t *metadata, th_tensors *tensors) {
    const char *text = th_json_get_text(metadata, CHECKSUMS);
    const char *size = th_json_get_text(metadata, BLOCK_BYTES);
    uint64_t block_bytes = size[0] ? strtoull(size, NULL, 10) : INT64_MAX;
    bool valid = block_bytes > 0 && block_bytes <= INT64_MAX &&
                 strlen(text) == place_checksums(tensors, block_bytes) * CRC_DIGITS &&
                 th_safetensors_add_checksums(tensors, block_bytes);
    for (size_t i = 0; valid && i < TH_ITEM_COUNT(uint32_t, tensors->crcs); i++) {
        valid = th_read_crc_text(text + i * CRC_DIGITS, &TH_ITEMS(uint32_t, tensors->crcs)[i]);
    }
    return valid;
}

static bool read_entries(json_t *entries, th_tensors *tensors, th_error *error) {
    const char *sharding = th_json_get_text(json_object_get(entries, METADATA), SHARDING);
    json_t *places = th_json_parse(sharding, strlen(sharding), 0, &(th_error){""});
    const char *name = NULL;
    json_t *entry = NULL;
    bool ok = json_is_object(entries) || th_set_error(error, "its head is not a JSON object");
    json_object_foreach(entries, name, entry) {
        ok = ok && (strcmp(name, METADATA) == 0 ||
                    read_entry(name, entry, json_object_get(places, name), tensors, error));
    }
    json_decref(places);
    return ok;
}

bool th_safetensors_read_head(const char *head, uint64_t head_bytes, uint64_t file_bytes,
                              th_tensors *tensors, th_error *error) {
    json_t *entries = th_json_parse(head + LENGTH_BYTES, head_bytes - LENGTH_BYTES, 0, error);
    if (!entries) {
        return th_set_error(error, "its head is not JSON (%s)", error->message);
    }
    bool ok = read_entries(entries, tensors, error) &&
              check_coverage(tensors, file_bytes - head_bytes, error);
    th_tensors_sort_by_name(tensors);
    /* A program that edits the tensors may carry the metadata over, but not our padding. */
    if (!ok || head_bytes % TH_BLOCK_BYTES != 0 ||
        !read_checksums(json_object_get(entries, METADATA), tensors)) {
        tensors->block_bytes = 0;
    }
    json_decref(entries);
    return ok;
}
