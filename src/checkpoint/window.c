#include "checkpoint/window.h"

#include <string.h>

#include "formats/safetensors.h"
#include "system/clock.h"
#include "system/memory.h"
#include "system/text.h"

#define SMALL_WINDOW ((uint64_t)16 << 20)
#define PUBLISH_BYTES ((uint64_t)4 << 20)
#define WAIT_NS (50 * TH_MILLISECOND)

static uint64_t smaller(uint64_t left, uint64_t right) {
    return left < right ? left : right;
}

static uint64_t choose_capacity(const th_window *window, uint64_t bytes, uint64_t most,
                                int sharers) {
    if (most > 0 || bytes <= SMALL_WINDOW || bytes <= window->capacity) {
        return most > 0 ? smaller(bytes, most) : bytes;
    }
    /* Half is left for the program, which has yet to reach its peak. */
    uint64_t spare = th_memory_left("") / 2 / (uint64_t)sharers + window->capacity;
    return bytes <= spare ? bytes : SMALL_WINDOW;
}

bool th_window_prepare(th_window *window, uint64_t bytes, uint64_t most, int sharers,
                       th_error *error) {
    window->put = 0;
    window->filled = 0;
    window->drained = 0;
    window->cancelled = false;
    uint64_t capacity = choose_capacity(window, bytes, most, sharers);
    if (capacity <= window->capacity) {
        return true;
    }
    th_window_free(window);
    window->memory = th_map_warm(capacity);
    if (!window->memory && capacity > SMALL_WINDOW) {
        capacity = SMALL_WINDOW;
        window->memory = th_map_warm(capacity);
    }
    window->capacity = window->memory ? capacity : 0;
    return window->memory || th_set_error(error, "no memory for a save; free at least 16 MiB");
}

void th_window_publish(th_window *window) {
    th_monitor_enter(&window->saver->monitor);
    window->filled = window->put;
    th_monitor_leave_changed(&window->saver->monitor);
}

char *th_window_place(th_window *window, uint64_t bytes) {
    return window->put + bytes <= window->capacity ? window->memory + window->put : NULL;
}

void th_window_advance(th_window *window, uint64_t bytes) {
    window->put += bytes;
    if (window->put - window->filled >= PUBLISH_BYTES) {
        th_window_publish(window);
    }
}

/* Returns how many bytes are free, or 0 if none will be. */
static uint64_t wait_for_room(th_window *window) {
    if (window->put < window->capacity) {
        return window->capacity - window->put;
    }
    th_window_publish(window);
    th_monitor *monitor = &window->saver->monitor;
    for (;;) {
        th_monitor_enter(monitor);
        if (window->put - window->drained == window->capacity && !window->cancelled) {
            th_monitor_wait(monitor, WAIT_NS);
        }
        uint64_t room = window->capacity - (window->put - window->drained);
        bool cancelled = window->cancelled;
        th_monitor_leave(monitor);
        if (cancelled || room > 0 || th_pulse_stopped(&window->saver->pulse)) {
            return cancelled ? 0 : room;
        }
    }
}

bool th_window_put(th_window *window, const void *data, uint64_t bytes) {
    for (uint64_t done = 0; done < bytes;) {
        size_t offset = window->put % window->capacity;
        size_t piece =
            smaller(smaller(bytes - done, window->capacity - offset), wait_for_room(window));
        if (piece == 0) {
            return false;
        }
        if (data) {
            th_copy_past_cache(window->memory + offset, (const char *)data + done, piece);
        } else {
            memset(window->memory + offset, 0, piece);
        }
        th_window_advance(window, piece);
        done += piece;
    }
    return true;
}

const char *th_window_take(th_window *window, uint64_t most, size_t *bytes) {
    th_monitor *monitor = &window->saver->monitor;
    th_monitor_enter(monitor);
    while (window->filled - window->drained < TH_BLOCK_BYTES && !window->cancelled) {
        th_monitor_wait(monitor, WAIT_NS);
        th_pulse_beat(&window->saver->pulse);
    }
    size_t offset = window->drained % window->capacity;
    uint64_t ready = (window->filled - window->drained) / TH_BLOCK_BYTES * TH_BLOCK_BYTES;
    *bytes = smaller(smaller(ready, most), window->capacity - offset);
    bool cancelled = window->cancelled;
    th_monitor_leave(monitor);
    return cancelled ? NULL : window->memory + offset;
}

void th_window_release(th_window *window, size_t bytes) {
    th_pulse_beat(&window->saver->pulse);
    th_monitor_enter(&window->saver->monitor);
    window->drained += bytes;
    th_monitor_leave_changed(&window->saver->monitor);
}

void th_window_cancel(th_window *window) {
    th_monitor_enter(&window->saver->monitor);
    window->cancelled = true;
    th_monitor_leave_changed(&window->saver->monitor);
}

void th_window_free(th_window *window) {
    th_unmap(window->memory, window->capacity);
    window->memory = NULL;
    window->capacity = 0;
}
