/* The small state of hooks, and of the library's own parts, that manifests hold. */
#ifndef TH_CONTROL_HOOK_MEMORY_H
#define TH_CONTROL_HOOK_MEMORY_H

#include "system/json.h"

/* Starts as {0}. */
typedef struct th_hook_memory {
    th_buffer items;
} th_hook_memory;

/* As th_remember. */
bool th_memory_add(th_hook_memory *memory, const char *key, const void *data, size_t bytes,
                   th_error *error);

/* All of it, as a resume point has it. */
json_t *th_memory_store(const th_hook_memory *memory);

/* Puts back each item that the list `keys` matches, and that `stored` has in the same size. */
void th_memory_load(const th_hook_memory *memory, const json_t *stored, const char *keys);

void th_memory_free(th_hook_memory *memory);

#endif
