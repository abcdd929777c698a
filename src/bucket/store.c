#include "bucket/store.h"

#include <errno.h>
#include <stdlib.h>

#include "system/text.h"
#include "system/trees.h"

bool th_store_list(const th_store *store, const char *folder, const char *patterns, json_t *objects,
                   th_error *error) {
    th_path place = th_rclone_place(store, folder);
    th_buffer text = {0};
    th_rclone_call call = {.action = "list",
                           .words = {"lsf", "--recursive", "--files-only", "--format=sp",
                                     "--include-from=-", place.text},
                           .input = patterns,
                           .output = &text,
                           .may_be_missing = true};
    bool ok = th_call_rclone(store, call, error);
    th_buffer_text(&text);
    char *rest = NULL;
    for (char *line = text.data ? strtok_r(text.data, "\n", &rest) : NULL; line;
         line = strtok_r(NULL, "\n", &rest)) {
        char *end = NULL;
        long long bytes = strtoll(line, &end, 10);
        if (*end == ';') {
            th_path name;
            th_format(name.text, sizeof name.text, "%s%s", folder, end + 1);
            text.failed |=
                json_object_set_new_nocheck(objects, name.text, json_integer(bytes)) != 0;
        }
    }
    ok = ok && (!text.failed || th_set_error(error, "no memory for the list of objects"));
    th_buffer_free(&text);
    return ok;
}

bool th_store_read(const th_store *store, const char *name, th_buffer *text, th_error *error) {
    th_path object = th_rclone_place(store, name);
    return th_call_rclone(
        store, (th_rclone_call){.action = "read", .words = {"cat", object.text}, .output = text},
        error);
}

bool th_store_write(const th_store *store, const char *name, const json_t *value,
                    const char *folder, th_error *error) {
    th_path path = th_join(folder, name);
    th_buffer text = {0};
    th_json_add(&text, value, JSON_INDENT(1));
    errno = ENOMEM;
    bool ok = (!text.failed && th_remove_tree(folder) &&
               th_write_new_file(path.text, text.data, text.length)) ||
              th_file_error(error, "write", path.text);
    ok = ok && th_store_upload(store, folder, error);
    th_remove_tree(folder);
    th_buffer_free(&text);
    return ok;
}

bool th_store_upload(const th_store *store, const char *folder, th_error *error) {
    th_path place = th_rclone_place(store, "");
    th_rclone_call call = {
        .action = "write to",
        .words = {"copy", "--no-check-dest", "--no-traverse", folder, place.text}};
    return th_call_rclone(store, call, error);
}

static bool call_on_each(const th_store *store, th_rclone_call call, json_t *objects,
                         th_error *error) {
    th_buffer names = {0};
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(objects, name, value) {
        th_buffer_print(&names, "%s\n", name);
    }
    call.input = th_buffer_text(&names);
    bool ok = names.failed ? th_set_error(error, "no memory for the list of objects")
                           : names.length == 0 || th_call_rclone(store, call, error);
    th_buffer_free(&names);
    return ok;
}

bool th_store_download(const th_store *store, json_t *objects, const char *folder,
                       th_error *error) {
    th_path place = th_rclone_place(store, "");
    th_rclone_call call = {.action = "read",
                           .words = {"copy", "--files-from-raw=-", "--no-traverse",
                                     "--no-check-dest", "--transfers=16", place.text, folder}};
    return call_on_each(store, call, objects, error);
}

bool th_store_delete(const th_store *store, json_t *objects, th_error *error) {
    th_path place = th_rclone_place(store, "");
    th_rclone_call call = {.action = "delete from",
                           .words = {"delete", "--files-from-raw=-", "--no-traverse", place.text}};
    return call_on_each(store, call, objects, error);
}
