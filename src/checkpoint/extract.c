#include "checkpoint/extract.h"

#include "checkpoint/catalog.h"
#include "system/address.h"
#include "system/text.h"

static bool lacks(const th_extract *extract, const char *name, th_error *error) {
    const th_tensors *all = &extract->source.tensors;
    json_t *seen = json_object();
    th_buffer names = {0};
    for (size_t i = 0; i < all->count; i++) {
        const char *own = all->items[i].tensor.name;
        size_t length = strcspn(own, "/");
        if (!json_object_getn(seen, own, length) && strncmp(own, "trainhooks.", 11) != 0) {
            json_object_setn_new(seen, own, length, json_true());
            th_buffer_print(&names, "%s%.*s", names.length > 0 ? ", " : "", (int)length, own);
        }
    }
    th_set_error(error,
                 "%s has nothing named \"%.200s\"; give the name that it was kept under (there "
                 "is %.400s)",
                 extract->reader.path.text, name ? name : "*",
                 names.length > 0 ? th_buffer_text(&names) : "none");
    th_buffer_free(&names);
    json_decref(seen);
    return false;
}

static bool open_folder(th_extract *extract, const char *folder, bool best, const char *name,
                        th_error *error) {
    th_path path;
    if (!th_find_checkpoint(folder, best, &path, error) ||
        th_reader_open(&extract->reader, path.text, TH_UNSET, error) != TH_SOUND ||
        th_source_open(&extract->source, &extract->reader, error) != TH_SOUND) {
        return false;
    }
    th_offer_collect(&extract->offer, NULL);
    return (extract->offer.tensors.length > 0 || lacks(extract, name, error)) &&
           th_offer_fetch(&extract->offer, error);
}

bool th_extract_open(th_extract *extract, const char *folder, bool best, const char *name,
                     th_error *error) {
    th_view *view = &extract->view;
    *extract = (th_extract){.offer = {.source = &extract->source, .prefix = name}};
    bool ok = th_is_address(folder)
                  ? th_view_open(view, folder, NULL, TH_VIEW_CHECKPOINTS, error) &&
                        open_folder(extract, view->path.text, best, name, error)
                  : open_folder(extract, folder, best, name, error);
    if (!ok) {
        th_view_name_in(view, error->message, sizeof error->message);
    }
    return ok;
}

void th_extract_close(th_extract *extract) {
    th_offer_free(&extract->offer);
    th_source_close(&extract->source);
    th_reader_close(&extract->reader);
    th_view_close(&extract->view);
}
