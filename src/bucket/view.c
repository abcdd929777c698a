#include "bucket/view.h"

#include <stdlib.h>

#include "bucket/claim.h"
#include "bucket/download.h"
#include "system/address.h"
#include "system/clock.h"
#include "system/paths.h"
#include "system/text.h"
#include "system/trees.h"

#define TIMEOUT_NS (30 * TH_SECOND)
#define PATIENCE_NS (10 * TH_SECOND)
#define PUBLISHED_MODEL "model.safetensors" /* as Hugging Face saves one */

enum {
    ATTEMPTS = 4 /* a live job deletes what it no longer needs */
};

static bool names_file(const char *address) {
    const char *ending = strrchr(address, '.');
    return ending && th_is_word(ending + 1, "safetensors");
}

/* Returns where the part of an address begins that lies within a run or a folder. */
static const char *find_inner_part(const char *address) {
    const char *start = strchr(address, ':') + 1;
    for (const char *slash = start; (slash = strchr(slash + 1, '/'));) {
        if (th_is_checkpoint_path(slash + 1, &(int64_t){0}) ||
            (names_file(address) && !strchr(slash + 1, '/'))) {
            return slash + 1;
        }
    }
    return address + strlen(address);
}

static bool open_copy(th_view *view, const char *local_dir, th_error *error) {
    const char *variable = getenv("TRAINHOOKS_LOCAL_DIR");
    th_path cleaned;
    if (!local_dir && variable && *th_skip_spaces(variable)) {
        if (!th_clean_path(variable, &cleaned, error)) {
            return th_set_error(error, "TRAINHOOKS_LOCAL_DIR: %s", error->message);
        }
        local_dir = cleaned.text;
    }
    view->copy.store.timeout_ns = TIMEOUT_NS;
    view->copy.store.patience_ns = PATIENCE_NS;
    return th_capture_variables(&view->copy.store, &view->owned, error) &&
           th_copy_open(&view->copy, local_dir, NULL, error);
}

static bool download_file(th_view *view, th_error *error) {
    th_path path = th_join(view->copy.folder.text, view->file.text);
    json_t *wanted = json_pack("{s:b}", view->file.text, true);
    th_remove_file(path.text);
    bool ok =
        th_store_download(&view->copy.store, wanted, view->copy.folder.text, error) &&
        (th_exists(path.text) || th_set_error(error, "%s/%s does not exist; check the address",
                                              view->copy.store.address.text, view->file.text));
    json_decref(wanted);
    return ok;
}

static bool take_contents(th_view *view, const th_contents *contents, th_error *error) {
    th_copy *copy = &view->copy;
    th_buffer status = {0};
    view->launch = th_latest_stamp(contents->objects, "lease");
    bool ok = th_read_leased_status(&copy->store, view->launch, &status, error) &&
              th_place_status(copy, &status, error) &&
              (view->depth == TH_VIEW_STATUS ||
               th_download(copy, contents, view->depth == TH_VIEW_LOGS, error));
    th_buffer_free(&status);
    return ok;
}

static bool take_other_than_run(th_view *view, const th_contents *contents, th_error *error) {
    if (view->depth == TH_VIEW_CHECKPOINTS && json_object_get(contents->objects, PUBLISHED_MODEL)) {
        view->file = (th_path){PUBLISHED_MODEL};
        view->path = th_join(view->copy.folder.text, PUBLISHED_MODEL);
        return download_file(view, error);
    }
    return th_set_error(error, "no run has started in %s; give the address that was a job's dir",
                        view->copy.store.address.text);
}

bool th_view_refresh(th_view *view, th_error *error) {
    th_contents contents = {0};
    th_stamp failed = {""};
    bool ok = false;
    for (int i = 0; !ok && i < ATTEMPTS && th_read_contents(&view->copy.store, &contents, error);
         i++) {
        if (!contents.index) {
            ok = take_other_than_run(view, &contents, error);
            break;
        }
        if (strcmp(contents.stamp.text, failed.text) == 0) {
            break;
        }
        ok = take_contents(view, &contents, error);
        failed = contents.stamp;
    }
    th_contents_free(&contents);
    return ok;
}

bool th_view_open(th_view *view, const char *address, const char *local_dir, th_view_depth depth,
                  th_error *error) {
    th_path whole;
    if (!th_clean_address(address, &whole, error)) {
        return th_set_error(error, "the address %s", error->message);
    }
    const char *inner = find_inner_part(whole.text);
    th_format(view->copy.store.address.text, sizeof whole.text, "%.*s",
              (int)(inner - whole.text) - (*inner != '\0'), whole.text);
    view->depth = depth;
    if (!open_copy(view, local_dir, error)) {
        return false;
    }
    view->path = *inner ? th_join(view->copy.folder.text, inner) : view->copy.folder;
    if (*inner && names_file(inner)) {
        th_format(view->file.text, sizeof view->file.text, "%s", inner);
        return download_file(view, error);
    }
    return th_view_refresh(view, error);
}

bool th_view_share(th_view *view, th_group *group, const char *local_dir, th_error *error) {
    bool is_open = view->copy.folder.text[0];
    if (!th_on_any_rank(group, is_open)) {
        return true;
    }
    th_broadcast(group, &view->copy.store.address, sizeof(th_path), 0);
    th_broadcast(group, &view->file, sizeof(th_path), 0);
    bool ok = is_open || (open_copy(view, local_dir, error) &&
                          (!view->file.text[0] || download_file(view, error)));
    return th_all_succeeded(group, ok, error) && th_copy_share(&view->copy, group, error);
}

bool th_view_request(th_view *view, const char *name, th_error *error) {
    json_t *request = json_object();
    bool ok = th_store_write(&view->copy.store, th_launch_object(view->launch, name).text, request,
                             th_join(view->copy.slot.text, TH_OUTGOING).text, error);
    json_decref(request);
    return ok;
}

void th_view_name_in(const th_view *view, char *text, size_t capacity) {
    const char *folder = view->copy.folder.text;
    th_buffer named = {0};
    const char *rest = text;
    for (const char *found = NULL; folder[0] && (found = strstr(rest, folder));) {
        th_buffer_print(&named, "%.*s%s", (int)(found - rest), rest, view->copy.store.address.text);
        rest = found + strlen(folder);
    }
    th_buffer_add_text(&named, rest);
    if (!named.failed) {
        th_format(text, capacity, "%s", th_buffer_text(&named));
    }
    th_buffer_free(&named);
}

void th_view_close(th_view *view) {
    const char *folder = view->copy.folder.text;
    th_free_all(&view->owned);
    if (!folder[0]) {
        return;
    }
    json_t *checkpoints = th_copy_get_checkpoints(&view->copy);
    const char *path = NULL;
    json_t *entry = NULL;
    json_object_foreach(checkpoints, path, entry) {
        th_drop_tensors(th_join(folder, path).text);
    }
    json_decref(checkpoints);
    if (view->file.text[0]) {
        th_remove_file(th_join(folder, view->file.text).text);
    }
    th_copy_close(&view->copy);
    memset(view, 0, sizeof *view);
}
