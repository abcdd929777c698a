#include "checkpoint/staging.h"

#include <stdlib.h>

#include "folder/lock.h"
#include "formats/safetensors.h"
#include "system/clock.h"
#include "system/memory.h"
#include "system/text.h"

#define SMALL_STAGING ((uint64_t)16 << 20)
#define PUBLISH_BYTES ((uint64_t)4 << 20)
#define WAIT_NS (50 * TH_MILLISECOND)

static uint64_t smaller(uint64_t left, uint64_t right) {
    return left < right ? left : right;
}

typedef struct demand {
    char host[72];
    uint64_t bytes;
} demand;

/* Whether this host has room for what all of its ranks want to add. Half of what is free is left
 * for the program, which has yet to reach its peak. */
static bool host_has_room(th_group *group, uint64_t bytes) {
    if (!th_on_any_rank(group, bytes > 0)) {
        return true;
    }
    uint64_t room = th_memory_left("") / 2;
    demand own = {.bytes = bytes};
    th_host_name(own.host, sizeof own.host);
    th_part *parts = NULL;
    uint64_t wanted = 0;
    bool is_known = th_all_gather(group, (th_part){&own, sizeof own}, &parts, &(th_error){""});
    for (int rank = 0; is_known && rank < group->ranks; rank++) {
        const demand *other = parts[rank].data;
        wanted += strcmp(other->host, own.host) == 0 ? other->bytes : 0;
    }
    free(parts);
    return is_known && wanted <= room;
}

static uint64_t choose_capacity(const th_staging *staging, uint64_t bytes, uint64_t most,
                                th_group *group) {
    bool asks = most == 0 && bytes > SMALL_STAGING && bytes > staging->capacity;
    /* A little more, so that a history that grows doesn't have it all mapped anew at each save. */
    uint64_t roomy = th_round_to_block(bytes + bytes / 64);
    bool has_room = host_has_room(group, asks ? roomy - staging->capacity : 0);
    if (asks) {
        return has_room ? roomy : SMALL_STAGING;
    }
    return most > 0 ? smaller(bytes, most) : bytes;
}

bool th_staging_prepare(th_staging *staging, uint64_t bytes, uint64_t most, th_group *group,
                        th_error *error) {
    staging->put = 0;
    staging->filled = 0;
    staging->drained = 0;
    staging->cancelled = false;
    uint64_t capacity = choose_capacity(staging, bytes, most, group);
    if (capacity <= staging->capacity) {
        return true;
    }
    th_staging_free(staging);
    staging->memory = th_map_memory(capacity);
    if (!staging->memory && capacity > SMALL_STAGING) {
        capacity = SMALL_STAGING;
        staging->memory = th_map_memory(capacity);
    }
    staging->capacity = staging->memory ? capacity : 0;
    return staging->memory || th_set_error(error, "no memory for a save; free at least 16 MiB");
}

void th_staging_publish(th_staging *staging) {
    th_monitor_enter(&staging->saver->monitor);
    staging->filled = staging->put;
    th_monitor_leave_changed(&staging->saver->monitor);
}

/* Returns how many bytes are free, or 0 if none will be. */
static uint64_t wait_for_room(th_staging *staging) {
    if (staging->put < staging->capacity) {
        return staging->capacity - staging->put;
    }
    th_staging_publish(staging);
    th_monitor *monitor = &staging->saver->monitor;
    for (;;) {
        th_monitor_enter(monitor);
        if (staging->put - staging->drained == staging->capacity && !staging->cancelled) {
            th_monitor_wait(monitor, WAIT_NS);
        }
        uint64_t room = staging->capacity - (staging->put - staging->drained);
        bool cancelled = staging->cancelled;
        th_monitor_leave(monitor);
        if (cancelled || room > 0 || th_pulse_stopped(&staging->saver->pulse, INT64_MAX)) {
            return cancelled ? 0 : room;
        }
    }
}

bool th_staging_put(th_staging *staging, const void *data, uint64_t bytes) {
    for (uint64_t done = 0; done < bytes;) {
        size_t offset = staging->put % staging->capacity;
        size_t piece =
            smaller(smaller(bytes - done, staging->capacity - offset), wait_for_room(staging));
        if (piece == 0) {
            return false;
        }
        if (data) {
            th_copy_past_cache(staging->memory + offset, (const char *)data + done, piece);
        } else {
            memset(staging->memory + offset, 0, piece);
        }
        staging->put += piece;
        if (staging->put - staging->filled >= PUBLISH_BYTES) {
            th_staging_publish(staging);
        }
        done += piece;
    }
    return true;
}

const char *th_staging_take(th_staging *staging, uint64_t most, size_t *bytes) {
    th_monitor *monitor = &staging->saver->monitor;
    th_monitor_enter(monitor);
    while (staging->filled - staging->drained < TH_BLOCK_BYTES && !staging->cancelled) {
        th_monitor_wait(monitor, WAIT_NS);
        th_pulse_beat(&staging->saver->pulse);
    }
    size_t offset = staging->drained % staging->capacity;
    uint64_t ready = (staging->filled - staging->drained) / TH_BLOCK_BYTES * TH_BLOCK_BYTES;
    *bytes = smaller(smaller(ready, most), staging->capacity - offset);
    bool cancelled = staging->cancelled;
    th_monitor_leave(monitor);
    return cancelled ? NULL : staging->memory + offset;
}

void th_staging_release(th_staging *staging, size_t bytes) {
    th_pulse_beat(&staging->saver->pulse);
    th_monitor_enter(&staging->saver->monitor);
    staging->drained += bytes;
    th_monitor_leave_changed(&staging->saver->monitor);
}

void th_staging_warm(th_staging *staging) {
    bool cancelled = false;
    for (size_t done = 0; done < staging->capacity && !cancelled; done += PUBLISH_BYTES) {
        for (size_t i = done; i < smaller(done + PUBLISH_BYTES, staging->capacity);
             i += TH_BLOCK_BYTES) {
            ((volatile char *)staging->memory)[i] = 0;
        }
        th_pulse_beat(&staging->saver->pulse);
        th_monitor_enter(&staging->saver->monitor);
        cancelled = staging->cancelled;
        th_monitor_leave(&staging->saver->monitor);
    }
}

void th_staging_cancel(th_staging *staging) {
    th_monitor_enter(&staging->saver->monitor);
    staging->cancelled = true;
    th_monitor_leave_changed(&staging->saver->monitor);
}

void th_staging_free(th_staging *staging) {
    th_unmap(staging->memory, staging->capacity);
    staging->memory = NULL;
    staging->capacity = 0;
}
