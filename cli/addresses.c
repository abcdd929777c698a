#include "addresses.h"

#include <stdlib.h>

#include "system/clock.h"
#include "system/text.h"

#define REFRESH_NS (3 * TH_SECOND)

static th_buffer views; /* of pointers */
static int64_t refreshed_ns;

bool open_address(const char *typed, th_view_depth depth, th_path *folder, th_error *error) {
    th_view *view = calloc(1, sizeof *view);
    if (!view || !th_buffer_add(&views, &view, sizeof(th_view *))) {
        free(view);
        return th_set_error(error, "out of memory");
    }
    bool ok = th_view_open(view, typed, NULL, depth, error);
    *folder = view->path;
    refreshed_ns = th_monotonic_ns();
    return ok;
}

void close_addresses(void) {
    for (size_t i = 0; i < TH_ITEM_COUNT(th_view *, views); i++) {
        th_view_close(TH_ITEMS(th_view *, views)[i]);
        free(TH_ITEMS(th_view *, views)[i]);
    }
    th_buffer_free(&views);
}

th_view *view_of(const char *folder) {
    for (size_t i = 0; i < TH_ITEM_COUNT(th_view *, views); i++) {
        if (strcmp(TH_ITEMS(th_view *, views)[i]->path.text, folder) == 0) {
            return TH_ITEMS(th_view *, views)[i];
        }
    }
    return NULL;
}

bool refresh_now_and_then(const char *folder, th_error *error) {
    th_view *view = view_of(folder);
    if (!view || th_monotonic_ns() - refreshed_ns < REFRESH_NS) {
        return true;
    }
    bool ok = th_view_refresh(view, error);
    refreshed_ns = th_monotonic_ns();
    return ok;
}

th_path with_addresses(const char *text) {
    th_path named;
    th_format(named.text, sizeof named.text, "%s", text);
    for (size_t i = 0; i < TH_ITEM_COUNT(th_view *, views); i++) {
        th_view_name_in(TH_ITEMS(th_view *, views)[i], named.text, sizeof named.text);
    }
    return named;
}
