#include "checkpoint/fetching.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bucket/copy.h"
#include "checkpoint/state_file.h"
#include "system/clock.h"
#include "system/paths.h"
#include "system/text.h"
#include "system/trees.h"

typedef struct fetch {
    const th_checkpoint_reader *reader;
    th_supply supply;
    th_path home; /* has the slots of all this host's copies of the run */
} fetch;

static th_path path_of(const fetch *self, const th_data_file *file) {
    return th_join(self->reader->path.text, th_data_file_name(file->kind, file->rank).text);
}

/* What was written or downloaded since the copy was opened is not read twice. */
static bool is_whole(const fetch *self, const char *path, const th_data_file *file) {
    struct stat status;
    th_error ignored;
    if (stat(path, &status) != 0) {
        return false;
    }
    if (status.st_ctim.tv_sec * TH_SECOND + status.st_ctim.tv_nsec <= self->supply.opened_ns) {
        return th_verify_file(path, &file->seal, &ignored) == TH_SOUND;
    }
    th_state_file opened;
    bool has_seal = th_state_file_open(&opened, path, &file->seal, &ignored) == TH_SOUND;
    th_state_file_close(&opened);
    return has_seal;
}

static bool find_on_host(const fetch *self, const th_data_file *file) {
    th_path own = path_of(self, file);
    const char *in_slot = own.text + strlen(self->supply.slot.text) + 1;
    if (is_whole(self, own.text, file)) {
        return true;
    }
    th_remove_file(own.text);
    th_names slots;
    bool found = false;
    th_list_folder(self->home.text, &slots);
    for (size_t i = 0; !found && i < slots.count; i++) {
        th_path other = th_join(th_join(self->home.text, th_name_at(&slots, i)).text, in_slot);
        found = is_whole(self, other.text, file) && th_link_file(other.text, own.text);
    }
    th_names_free(&slots);
    return found;
}

/* Only a listing that shows other objects proves one to be gone. */
static th_verdict explain_absence(const fetch *self, const char *object, th_error *error) {
    const th_store *store = &self->supply.store;
    json_t *objects = json_object();
    th_verdict verdict = TH_UNUSABLE;
    if (th_list_objects(store, objects, error)) {
        bool is_gone = json_object_size(objects) > 0 && !json_object_get(objects, object);
        verdict = is_gone ? TH_DAMAGED : TH_UNUSABLE;
        th_set_error(error, "%s/%s %s", store->address.text, object,
                     is_gone ? "is missing" : "could not be downloaded; try again");
    }
    json_decref(objects);
    return verdict;
}

static th_verdict download(const fetch *self, json_t *wanted, th_error *error) {
    th_path incoming = th_join(self->supply.slot.text, TH_INCOMING);
    th_verdict verdict = th_store_download(&self->supply.store, wanted, incoming.text, error)
                             ? TH_SOUND
                             : TH_UNUSABLE;
    const char *object = NULL;
    json_t *path = NULL;
    json_object_foreach(wanted, object, path) {
        th_path arrived = th_join(incoming.text, object);
        if (verdict == TH_SOUND && !th_exists(arrived.text)) {
            verdict = explain_absence(self, object, error);
        } else if (verdict == TH_SOUND && !th_link_file(arrived.text, json_string_value(path))) {
            th_file_error(error, "write", json_string_value(path));
            verdict = TH_UNUSABLE;
        }
    }
    th_remove_tree(incoming.text);
    return verdict;
}

/* Every rank reads all files with whole tensors, so they come in one call, and once for a host. */
static th_verdict bring(const fetch *self, const th_data_file *file, th_error *error) {
    const th_buffer *files = &self->reader->manifest.files;
    json_t *wanted = json_object();
    for (size_t i = 0; i < TH_ITEM_COUNT(th_data_file, *files); i++) {
        const th_data_file *each = &TH_ITEMS(th_data_file, *files)[i];
        th_path path = path_of(self, each);
        if ((each == file || (file->has_whole && each->has_whole && !th_exists(path.text))) &&
            !find_on_host(self, each) && self->supply.entry) {
            json_object_set_new(wanted, th_data_object(self->supply.entry, each).text,
                                json_string_nocheck(path.text));
        }
    }
    th_verdict verdict = download(self, wanted, error);
    json_decref(wanted);
    return verdict;
}

th_verdict th_fetch_data_file(const th_checkpoint_reader *reader, const th_data_file *file,
                              th_error *error) {
    fetch self = {.reader = reader};
    if (!th_find_supply(reader->path.text, &self.supply)) {
        return TH_SOUND;
    }
    self.home = th_parent_of(self.supply.slot.text);
    int turn = file->has_whole ? open(self.home.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (turn >= 0) {
        flock(turn, LOCK_EX); /* without it, a file is only downloaded twice */
    }
    th_verdict verdict = bring(&self, file, error);
    if (turn >= 0) {
        flock(turn, LOCK_UN);
        close(turn);
    }
    json_decref(self.supply.entry);
    return verdict;
}
