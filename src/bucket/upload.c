#include "bucket/upload.h"

#include <errno.h>

#include "bucket/segments.h"
#include "bucket/selection.h"
#include "system/clock.h"
#include "system/text.h"
#include "system/trees.h"

typedef struct one_round {
    th_uploader *uploader;
    th_path outgoing;
    int64_t rewinds;
    th_selection selection;
    json_t *index;
    json_t *objects; /* the manifests and segments that it sends */
} one_round;

th_verdict th_stage_tensors(const th_copy *copy, json_t *files, int rank, th_error *error) {
    th_path outgoing = th_join(copy->slot.text, TH_OUTGOING);
    const char *object = NULL;
    json_t *file = NULL;
    json_object_foreach(files, object, file) {
        th_path path = th_join(copy->folder.text, json_string_value(json_array_get(file, 1)));
        if (json_integer_value(json_array_get(file, 0)) == rank &&
            !th_link_file(path.text, th_join(outgoing.text, object).text)) {
            th_verdict verdict = errno == ENOENT ? TH_DAMAGED : TH_UNUSABLE;
            th_file_error(error, "make a hard link in local_dir to", path.text);
            th_remove_tree(outgoing.text);
            return verdict;
        }
    }
    return TH_SOUND;
}

bool th_send_staged(const th_copy *copy, const th_store *store, th_error *error) {
    th_path outgoing = th_join(copy->slot.text, TH_OUTGOING);
    bool ok = !th_exists(outgoing.text) || th_store_upload(store, outgoing.text, error);
    th_remove_tree(outgoing.text);
    return ok;
}

static bool needs_others(json_t *files) {
    const char *object = NULL;
    json_t *file = NULL;
    json_object_foreach(files, object, file) {
        if (json_integer_value(json_array_get(file, 0)) > 0) {
            return true;
        }
    }
    return false;
}

static th_verdict send_tensors(const one_round *self, th_error *error) {
    th_uploader *uploader = self->uploader;
    json_t *files = self->selection.files;
    th_verdict verdict = th_stage_tensors(uploader->copy, files, 0, error);
    if (verdict != TH_SOUND) {
        return verdict;
    }
    json_object_update(uploader->contents.objects, files); /* to be deleted if the round fails */
    if (needs_others(files)) {
        uploader->others.ask(uploader->others.user, files);
    }
    bool is_sent = th_send_staged(uploader->copy, &uploader->store, error);
    if (needs_others(files)) {
        verdict = uploader->others.await(uploader->others.user, is_sent ? error : &(th_error){""});
    }
    return is_sent ? verdict : TH_UNUSABLE;
}

static bool stage_manifests(const one_round *self, th_error *error) {
    const char *object = NULL;
    json_t *text = NULL;
    json_object_foreach(self->selection.manifests, object, text) {
        th_path path = th_join(self->outgoing.text, object);
        json_object_set_new(self->objects, object, json_true());
        if (!th_write_new_file(path.text, json_string_value(text), json_string_length(text))) {
            return th_file_error(error, "write", path.text);
        }
    }
    return true;
}

/* Only a rewind takes a log away. One that is gone for another reason stays in the bucket. */
static void drop_missing_logs(json_t *logs, const json_t *found) {
    const char *log = NULL;
    json_t *series = NULL;
    void *next = NULL;
    json_object_foreach_safe(logs, next, log, series) {
        if (!json_object_get(found, log)) {
            json_object_del(logs, log);
        }
    }
}

static void close_series(th_uploader *uploader) {
    uploader->oldest_open = th_round_stamp(uploader->claim->launch, uploader->rounds + 1);
}

/* The logs are read after the manifests, so they reach as far as any of those says. */
static bool stage_logs(const one_round *self, th_error *error) {
    th_uploader *uploader = self->uploader;
    json_t *found = json_object();
    json_t *unused = json_object();
    th_cutting cutting = {.folder = uploader->copy->folder.text,
                          .outgoing = self->outgoing.text,
                          .contents = &uploader->contents,
                          .stamp = self->selection.stamp,
                          .oldest_open = uploader->oldest_open,
                          .logs = json_object_get(self->index, "logs"),
                          .objects = self->objects};
    bool ok = th_scan_run_folder(cutting.folder, unused, found, error) &&
              th_cut_segments(&cutting, found, error);
    if (self->rewinds != uploader->rewinds_sent) {
        drop_missing_logs(cutting.logs, found);
        close_series(uploader);
    }
    if (cutting.has_dropped) {
        close_series(uploader);
    }
    json_decref(unused);
    json_decref(found);
    return ok;
}

static bool write_index(th_uploader *uploader, const th_store *store, th_stamp stamp, json_t *index,
                        th_error *error) {
    th_contents *contents = &uploader->contents;
    th_path name = th_launch_object(stamp, "index");
    json_object_set_new(contents->objects, name.text, json_true());
    if (!th_store_write(store, name.text, index,
                        th_join(uploader->copy->slot.text, TH_OUTGOING).text, error)) {
        return false;
    }
    json_incref(index);
    json_decref(contents->index);
    contents->index = index;
    contents->stamp = stamp;
    uploader->is_tidy = false;
    th_copy_set_checkpoints(uploader->copy, json_object_get(index, "checkpoints"));
    return true;
}

/* The first is the one that changed the index, and the latest are the likeliest to be asked for. */
static void note_earlier_launch(json_t *index, th_stamp launch) {
    const size_t most = 64;
    if (!json_is_array(json_object_get(index, TH_EARLIER_LAUNCHES))) {
        json_object_set_new(index, TH_EARLIER_LAUNCHES, json_array());
    }
    json_t *launches = json_object_get(index, TH_EARLIER_LAUNCHES);
    if (json_array_size(launches) >= most) {
        json_array_remove(launches, 1);
    }
    json_array_append_new(launches, json_string(launch.text));
}

bool th_adopt_index(th_uploader *uploader, const th_store *store, th_error *error) {
    json_t *earlier = uploader->contents.index;
    json_t *index = earlier ? json_incref(earlier)
                            : json_pack("{s:s, s:i, s:{}, s:{}}", "format", "trainhooks index",
                                        "version", TH_INDEX_VERSION, "checkpoints", "logs");
    if (earlier) {
        note_earlier_launch(index, th_launch_in(uploader->contents.stamp.text));
    }
    uploader->upload_ns =
        (int64_t)(1e6 * (double)json_integer_value(json_object_get(index, "upload_ms")));
    bool ok = write_index(
        uploader, store, th_round_stamp(uploader->claim->launch, ++uploader->rounds), index, error);
    close_series(uploader);
    json_decref(index);
    return ok;
}

/* A launch that comes after the listing will start from our index, which needs none of these. */
static bool tidy(th_uploader *uploader, th_stamp earlier_index, th_error *error) {
    th_contents *contents = &uploader->contents;
    json_t *listed = json_object();
    bool ok = th_check_claim(uploader->claim, &uploader->store, listed, error) &&
              (json_object_get(listed, th_launch_object(earlier_index, "index").text) ||
               th_lose_claim(uploader->claim, "was deleted while the job ran", error));
    json_object_update(contents->objects, listed);
    json_decref(listed);
    th_error failure = {""};
    json_t *garbage = ok ? th_find_garbage(contents, uploader->claim->launch) : NULL;
    uploader->is_tidy = ok && th_store_delete(&uploader->store, garbage, &failure);
    if (ok && !uploader->is_tidy) {
        uploader->delete_failure = failure;
    }
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(uploader->is_tidy ? garbage : NULL, name, value) {
        json_object_del(contents->objects, name);
    }
    json_decref(garbage);
    return ok;
}

static bool publish(const one_round *self, th_error *error) {
    th_uploader *uploader = self->uploader;
    if (json_equal(self->index, uploader->contents.index)) {
        return true;
    }
    json_object_update(uploader->contents.objects, self->objects);
    json_object_del(self->index, TH_EARLIER_LAUNCHES);
    json_object_set_new(self->index, "upload_ms",
                        json_integer(uploader->upload_ns / TH_MILLISECOND));
    return th_claim_held_lately(uploader->claim, &uploader->store, error) &&
           th_send_staged(uploader->copy, &uploader->store, error) &&
           write_index(uploader, &uploader->store, self->selection.stamp, self->index, error);
}

/* One slow upload is forgotten over the next few. */
static void note_time(th_uploader *uploader, int64_t took_ns) {
    int64_t faded_ns = uploader->upload_ns / 4 * 3;
    uploader->upload_ns = took_ns > faded_ns ? took_ns : faded_ns;
}

static bool select_checkpoints(one_round *self, th_error *error) {
    json_t *found = json_object();
    json_t *unused = json_object();
    bool ok = th_scan_run_folder(self->selection.folder, found, unused, error) &&
              th_select_checkpoints(&self->selection, found, error) &&
              (json_object_set(self->index, "checkpoints", self->selection.after) == 0 ||
               th_set_error(error, "no memory for the index"));
    json_decref(unused);
    json_decref(found);
    return ok;
}

static th_verdict carry_out(one_round *self, th_error *error) {
    th_uploader *uploader = self->uploader;
    th_stamp earlier_index = uploader->contents.stamp;
    int64_t began_ns = th_monotonic_ns();
    if (!th_claim_held_lately(uploader->claim, &uploader->store, error) ||
        !select_checkpoints(self, error)) {
        return TH_UNUSABLE;
    }
    th_verdict verdict = send_tensors(self, error);
    if (verdict != TH_SOUND) {
        return verdict;
    }
    bool ok = stage_manifests(self, error) && stage_logs(self, error);
    if (self->rewinds % 2 == 1 || self->rewinds != uploader->rewinds) {
        return TH_UNUSABLE; /* the checkpoints and the logs may be of two histories */
    }
    if (!ok || !publish(self, error)) {
        return TH_UNUSABLE;
    }
    uploader->rewinds_sent = self->rewinds;
    ok = uploader->is_tidy || tidy(uploader, earlier_index, error);
    if (json_object_size(self->selection.files) > 0) {
        note_time(uploader, th_monotonic_ns() - began_ns);
    }
    return ok ? TH_SOUND : TH_UNUSABLE;
}

static th_verdict try_round(th_uploader *uploader, int64_t rewinds, th_error *error) {
    one_round self = {.uploader = uploader,
                      .outgoing = th_join(uploader->copy->slot.text, TH_OUTGOING),
                      .rewinds = rewinds,
                      .index = json_deep_copy(uploader->contents.index),
                      .objects = json_object()};
    self.selection = (th_selection){
        .folder = uploader->copy->folder.text,
        .before = json_object_get(uploader->contents.index, "checkpoints"),
        .stamp = th_round_stamp(uploader->claim->launch, ++uploader->rounds),
        .keep_last = uploader->keep_last,
        .rewound_to = rewinds != uploader->rewinds_sent ? uploader->rewound_to : INT64_MAX,
        .only_newest = uploader->only_newest,
        .only_rank_zero = uploader->is_alone,
        .after = json_object(),
        .files = json_object(),
        .manifests = json_object()};
    th_verdict verdict = carry_out(&self, error);
    if (verdict != TH_SOUND) {
        close_series(uploader);
    }
    th_remove_tree(self.outgoing.text);
    json_decref(self.selection.after);
    json_decref(self.selection.files);
    json_decref(self.selection.manifests);
    json_decref(self.index);
    json_decref(self.objects);
    return verdict;
}

/* Retention may delete a file under the first two tries. After them, one lost file of an older
 * checkpoint must not hold up the newest. */
th_verdict th_upload_round(th_uploader *uploader, th_error *error) {
    th_verdict verdict = TH_UNUSABLE;
    for (int misses = 0; misses < 4;) {
        int64_t rewinds = uploader->rewinds;
        if (rewinds % 2 == 1) {
            th_sleep(10 * TH_MILLISECOND);
            continue;
        }
        uploader->only_newest = misses >= 2;
        verdict = try_round(uploader, rewinds, error);
        if (verdict == TH_SOUND || (verdict == TH_UNUSABLE && rewinds == uploader->rewinds)) {
            break;
        }
        misses += verdict == TH_DAMAGED;
    }
    return verdict;
}
