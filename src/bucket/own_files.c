#include "bucket/own_files.h"

#include <errno.h>
#include <sys/stat.h>

#include "system/text.h"
#include "system/trees.h"

#define RECORD_FILE ".own-files"

enum {
    MOST_RECORD_BYTES = 1 << 28
};

typedef struct walk {
    const json_t *sent; /* a set of keys; with NULL, nothing is staged */
    json_t *found;
} walk;

static th_stamp key_of_version(const char *path, const struct stat *status) {
    th_path text;
    th_format(text.text, sizeof text.text, "%llu %lld %lld.%ld %s",
              (unsigned long long)status->st_ino, (long long)status->st_size,
              (long long)status->st_mtim.tv_sec, status->st_mtim.tv_nsec, path);
    return th_key_of(text.text, strlen(text.text));
}

static bool visit_file(const walk *self, const char *source, const char *target, th_error *error) {
    struct stat status;
    if (lstat(source, &status) != 0) {
        return errno == ENOENT || th_file_error(error, "read", source);
    }
    th_stamp key = key_of_version(source, &status);
    if (json_object_set_new(self->found, key.text, json_true()) != 0) {
        return th_set_error(error, "no memory for the list of files");
    }
    return !self->sent || json_object_get(self->sent, key.text) || th_link_file(source, target) ||
           th_file_error(error, "link", source);
}

/* NOLINTNEXTLINE(misc-no-recursion): the length of a path bounds it */
static bool visit(const walk *self, const char *from, const char *to, bool is_top,
                  th_error *error) {
    th_names names;
    bool ok = th_list_folder(from, &names) || th_file_error(error, "list", from);
    for (size_t i = 0; ok && i < names.count; i++) {
        const char *name = th_name_at(&names, i);
        th_path source = th_join(from, name);
        th_path target = th_join(to, name);
        if (name[0] == '.' || (is_top && th_is_library_name(name))) {
            continue;
        }
        ok = th_is_plain_folder(source.text) ? visit(self, source.text, target.text, false, error)
                                             : visit_file(self, source.text, target.text, error);
    }
    th_names_free(&names);
    return ok;
}

static json_t *read_record(const th_copy *copy) {
    th_buffer text = {0};
    th_read_file(th_join(copy->slot.text, RECORD_FILE).text, MOST_RECORD_BYTES, &text);
    json_t *record = th_json_parse(th_buffer_text(&text), text.length, 0, &(th_error){""});
    th_buffer_free(&text);
    return record ? record : json_object();
}

static bool write_record(const th_copy *copy, const json_t *found, th_error *error) {
    th_buffer text = {0};
    th_json_add(&text, found, JSON_COMPACT);
    errno = ENOMEM;
    bool ok = json_object_size(found) == 0 ||
              (!text.failed &&
               th_replace_file(copy->slot.text, RECORD_FILE, text.data, text.length, true)) ||
              th_file_error(error, "write", th_join(copy->slot.text, RECORD_FILE).text);
    th_buffer_free(&text);
    return ok;
}

bool th_send_own_files(const th_copy *copy, const th_store *store, th_error *error) {
    th_path outgoing = th_join(copy->slot.text, TH_OUTGOING);
    json_t *sent = read_record(copy);
    walk self = {sent, json_object()};
    bool ok = (sent || th_set_error(error, "no memory for the list of files")) &&
              visit(&self, copy->folder.text, outgoing.text, true, error) &&
              (!th_exists(outgoing.text) || (th_store_upload(store, outgoing.text, error) &&
                                             write_record(copy, self.found, error)));
    th_remove_tree(outgoing.text);
    json_decref(self.found);
    json_decref(sent);
    return ok;
}

bool th_pass_over_own_files(const th_copy *copy, th_error *error) {
    walk self = {NULL, json_object()};
    bool ok =
        visit(&self, copy->folder.text, "", true, error) && write_record(copy, self.found, error);
    json_decref(self.found);
    return ok;
}
