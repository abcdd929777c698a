#include "control/hook_memory.h"

#include <stdlib.h>

#include <trainhooks/hook_support.h>

#include "formats/manifest.h"
#include "system/text.h"

#define MOST_BYTES ((size_t)16 << 20)

typedef struct item {
    char *key;
    const void *data;
    size_t bytes;
} item;

bool th_memory_add(th_hook_memory *memory, const char *key, const void *data, size_t bytes,
                   th_error *error) {
    item *own = NULL;
    size_t total = bytes;
    for (size_t i = 0; i < TH_ITEM_COUNT(item, memory->items); i++) {
        item *other = &TH_ITEMS(item, memory->items)[i];
        own = strcmp(other->key, key) == 0 ? other : own;
        total += own == other ? 0 : other->bytes;
    }
    if (!own && th_buffer_reserve(&memory->items, sizeof *own)) {
        item added = {.key = strdup(key)};
        own = added.key ? th_buffer_add(&memory->items, &added, sizeof added) : NULL;
    }
    if (!own || bytes > MOST_BYTES || total > MOST_BYTES) {
        return th_set_error(
            error, "no room to remember \"%s\": hooks may keep 16 MiB in all; use th_keep", key);
    }
    own->data = data;
    own->bytes = bytes;
    return true;
}

json_t *th_memory_store(const th_hook_memory *memory) {
    json_t *all = json_object();
    for (size_t i = 0; all && i < TH_ITEM_COUNT(item, memory->items); i++) {
        const item *each = &TH_ITEMS(item, memory->items)[i];
        if (json_object_set_new(all, each->key, th_hex_text(each->data, each->bytes)) != 0) {
            json_decref(all);
            all = NULL;
        }
    }
    return all;
}

void th_memory_load(const th_hook_memory *memory, const json_t *stored, const char *keys) {
    for (size_t i = 0; i < TH_ITEM_COUNT(item, memory->items); i++) {
        const item *each = &TH_ITEMS(item, memory->items)[i];
        if (th_matches(keys, each->key)) {
            th_read_hex_text(json_object_get(stored, each->key), (void *)each->data, each->bytes);
        }
    }
}

void th_memory_free(th_hook_memory *memory) {
    for (size_t i = 0; i < TH_ITEM_COUNT(item, memory->items); i++) {
        free(TH_ITEMS(item, memory->items)[i].key);
    }
    th_buffer_free(&memory->items);
}
