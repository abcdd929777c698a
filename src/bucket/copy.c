#include "bucket/copy.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "folder/lock.h"
#include "system/clock.h"
#include "system/paths.h"
#include "system/text.h"
#include "system/trees.h"

#define MARK_FILE "unsent"
#define MARK_LASTS_NS (TH_SECOND * 7 * 24 * 3600)

enum {
    MOST_READERS = 4096
};

/* A checkpoint is known everywhere by its path alone, so its copy is looked up here. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static th_copy *open_copies;

th_path th_local_dir(const char *given) {
    const char *temporary = getenv("TMPDIR");
    return th_absolute(given ? given : (temporary && temporary[0] ? temporary : "/var/tmp"));
}

/* Another user could have made it first, in a folder that all may write to. */
static bool make_private_root(const char *local_dir, th_path *root, th_error *error) {
    th_path parent = th_local_dir(local_dir);
    struct stat status;
    th_format(root->text, sizeof root->text, "%s/trainhooks-%ld", parent.text, (long)geteuid());
    if (!th_make_folders(parent.text) || (mkdir(root->text, 0700) != 0 && errno != EEXIST) ||
        lstat(root->text, &status) != 0) {
        return th_file_error(error, "make the working copy (option local_dir)", root->text);
    }
    return (S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
            chmod(root->text, 0700) == 0) ||
           th_set_error(error, "%s is not a folder of your own; set local_dir to another place",
                        root->text);
}

static th_file_name name_of(const char *address) {
    th_file_name name;
    const char *slash = strrchr(address, '/');
    th_format(name.text, sizeof name.text, "%s", slash ? slash + 1 : address);
    for (char *each = name.text; *each; each++) {
        if (!th_is_digit(*each) && (th_lower(*each) < 'a' || th_lower(*each) > 'z')) {
            *each = '_';
        }
    }
    return name;
}

bool th_make_copy_folder(const char *address, const char *local_dir, const char *slot,
                         th_path *folder, th_error *error) {
    th_path root;
    th_file_name name = name_of(address);
    if (!make_private_root(local_dir, &root, error)) {
        return false;
    }
    th_format(folder->text, sizeof folder->text, "%s/%s-%s/%s/%s", root.text, name.text,
              th_key_of(address, strlen(address)).text, slot, name.text);
    return th_make_folders(folder->text) || th_file_error(error, "make", folder->text);
}

static th_lock_result lock_slot(th_copy *copy, const char *local_dir, const char *slot,
                                th_error *error) {
    int file = -1;
    if (!th_make_copy_folder(copy->store.address.text, local_dir, slot, &copy->folder, error)) {
        return TH_LOCK_ERROR;
    }
    copy->slot = th_parent_of(copy->folder.text);
    th_lock_result result = th_lock_folder(copy->slot.text, &file, error);
    if (result == TH_LOCK_TAKEN) {
        copy->lock_file = file;
        th_sign_lock(copy->slot.text, true);
    } else if (result == TH_LOCK_BUSY) {
        th_set_error(error, "%s is in use by %s; " TH_BUSY_REMEDY, copy->store.address.text,
                     th_read_holder(copy->slot.text).text);
    } else if (result == TH_LOCK_UNSUPPORTED) {
        th_set_error(error, "%s can't be locked; set local_dir to a folder on a local disk",
                     copy->slot.text);
    }
    return result;
}

bool th_copy_open(th_copy *copy, const char *local_dir, const char *slot, th_error *error) {
    th_guard_standard_descriptors();
    th_lock_result result = slot ? lock_slot(copy, local_dir, slot, error) : TH_LOCK_BUSY;
    for (int i = 0; !slot && result == TH_LOCK_BUSY && i < MOST_READERS; i++) {
        th_file_name name;
        th_format(name.text, sizeof name.text, "read-%d", i);
        result = lock_slot(copy, local_dir, name.text, error);
    }
    if (result != TH_LOCK_TAKEN) {
        copy->folder.text[0] = '\0';
        return false;
    }
    copy->opened_ns = th_wall_ns();
    pthread_mutex_lock(&mutex);
    copy->next_open = open_copies;
    open_copies = copy;
    pthread_mutex_unlock(&mutex);
    return true;
}

void th_copy_set_checkpoints(th_copy *copy, const json_t *checkpoints) {
    pthread_mutex_lock(&mutex);
    json_decref(copy->checkpoints);
    copy->checkpoints = json_deep_copy(checkpoints);
    pthread_mutex_unlock(&mutex);
}

json_t *th_copy_get_checkpoints(th_copy *copy) {
    pthread_mutex_lock(&mutex);
    json_t *checkpoints = copy->checkpoints ? json_deep_copy(copy->checkpoints) : json_object();
    pthread_mutex_unlock(&mutex);
    return checkpoints;
}

bool th_copy_share(th_copy *copy, th_group *group, th_error *error) {
    th_buffer text = {0};
    if (group->rank == 0) {
        json_t *checkpoints = th_copy_get_checkpoints(copy);
        th_buffer_add(&text, copy->folder.text, strlen(copy->folder.text) + 1);
        th_json_add(&text, checkpoints, JSON_COMPACT);
        json_decref(checkpoints);
    }
    bool ok = th_broadcast_buffer(group, &text, 0, error);
    if (ok && group->rank > 0) {
        const char *rest = th_buffer_text(&text) + strlen(th_buffer_text(&text)) + 1;
        json_t *checkpoints = th_json_parse(rest, strlen(rest), 0, error);
        th_copy_set_checkpoints(copy, checkpoints);
        json_decref(checkpoints);
        pthread_mutex_lock(&mutex);
        copy->folder_of_rank_zero = th_absolute(text.data);
        pthread_mutex_unlock(&mutex);
    }
    th_buffer_free(&text);
    return ok;
}

bool th_copy_mark(const th_copy *copy, const char *text, th_error *error) {
    th_path path = th_join(copy->slot.text, MARK_FILE);
    return (text ? th_write_new_file(path.text, text, strlen(text))
                 : th_remove_file(path.text) && th_sync_path(copy->slot.text)) ||
           th_file_error(error, "write", path.text);
}

bool th_copy_has_mark(const th_copy *copy, const char *text) {
    th_buffer found = {0};
    bool has = th_read_file(th_join(copy->slot.text, MARK_FILE).text, PATH_MAX, &found) &&
               strcmp(th_buffer_text(&found), text) == 0;
    th_buffer_free(&found);
    return has;
}

static void for_each_in(const char *folder, const char *except, void (*visit)(const char *path)) {
    th_names names;
    th_list_folder(folder, &names);
    for (size_t i = 0; i < names.count; i++) {
        th_path path = th_join(folder, th_name_at(&names, i));
        if (strcmp(path.text, except) != 0 && th_is_folder(path.text)) {
            visit(path.text);
        }
    }
    th_names_free(&names);
}

/* The program's own files stay. */
static void empty_folder(const char *folder) {
    json_t *paths = json_object();
    const char *path = NULL;
    json_t *value = NULL;
    th_scan_run_folder(folder, paths, paths, &(th_error){""});
    json_object_foreach(paths, path, value) {
        th_remove_tree(th_join(folder, path).text);
    }
    json_decref(paths);
}

static void sweep_slot(const char *slot) {
    th_path mark = th_join(slot, MARK_FILE);
    struct stat status;
    int file = -1;
    if (th_lock_folder(slot, &file, &(th_error){""}) != TH_LOCK_TAKEN) {
        return;
    }
    if (stat(mark.text, &status) != 0 ||
        (th_wall_ns() - status.st_mtime * TH_SECOND > MARK_LASTS_NS && th_remove_file(mark.text))) {
        th_remove_tree(th_join(slot, TH_INCOMING).text);
        th_remove_tree(th_join(slot, TH_OUTGOING).text);
        for_each_in(slot, "", empty_folder);
    }
    close(file);
}

static void sweep_run(const char *home) {
    for_each_in(home, "", sweep_slot);
}

void th_sweep_other_copies(const th_copy *copy) {
    th_path home = th_parent_of(copy->slot.text);
    for_each_in(th_parent_of(home.text).text, home.text, sweep_run);
}

void th_drop_tensors(const char *checkpoint) {
    th_names names;
    th_list_folder(checkpoint, &names);
    for (size_t i = 0; i < names.count; i++) {
        if (th_read_data_file_name(th_name_at(&names, i), &(th_file_kind){0}, &(int64_t){0})) {
            th_remove_file(th_join(checkpoint, th_name_at(&names, i)).text);
        }
    }
    th_names_free(&names);
}

void th_copy_unlock(th_copy *copy) {
    if (copy->lock_file > 0) {
        close(copy->lock_file);
        copy->lock_file = 0;
    }
}

void th_copy_close(th_copy *copy) {
    pthread_mutex_lock(&mutex);
    for (th_copy **link = &open_copies; *link; link = &(*link)->next_open) {
        if (*link == copy) {
            *link = copy->next_open;
            break;
        }
    }
    pthread_mutex_unlock(&mutex);
    th_copy_set_checkpoints(copy, NULL);
    th_copy_unlock(copy);
}

/* Returns the path from the folder on, or NULL. */
static const char *path_below(const th_path *folder, const char *path) {
    size_t length = strlen(folder->text);
    return length > 0 && strncmp(path, folder->text, length) == 0 && path[length] == '/'
               ? path + length + 1
               : NULL;
}

th_path th_path_on_this_rank(const char *path) {
    th_path own = th_absolute(path);
    pthread_mutex_lock(&mutex);
    for (const th_copy *copy = open_copies; copy; copy = copy->next_open) {
        const char *rest = path_below(&copy->folder_of_rank_zero, path);
        if (rest) {
            own = th_join(copy->folder.text, rest);
            break;
        }
    }
    pthread_mutex_unlock(&mutex);
    return own;
}

bool th_find_supply(const char *checkpoint, th_supply *supply) {
    const char *rest = NULL;
    pthread_mutex_lock(&mutex);
    for (const th_copy *copy = open_copies; copy && !rest; copy = copy->next_open) {
        if ((rest = path_below(&copy->folder, checkpoint))) {
            *supply = (th_supply){copy->store, copy->slot, copy->opened_ns,
                                  json_deep_copy(json_object_get(copy->checkpoints, rest))};
        }
    }
    pthread_mutex_unlock(&mutex);
    return rest;
}
