#include "checkpoint/snapshot.h"

#include <stdlib.h>

#include "checkpoint/writing.h"
#include "formats/safetensors.h"
#include "system/text.h"

/* Each piece's digest is that of all of its tensor. */
static th_digest content_of(const th_tensors *pieces) {
    th_digest content = {{0}};
    for (const th_stored *piece = pieces->items; piece < pieces->items + pieces->count; piece++) {
        th_digest parts[] = {content, piece->listed->digest, th_digest_of_form(&piece->tensor),
                             th_digest_of(piece->tensor.name, strlen(piece->tensor.name), 0)};
        content = th_digest_of(parts, sizeof parts, 0);
    }
    return content;
}

static void plan_reuse(th_snapshot *snapshot, th_data_file *file, const th_manifest *newest,
                       bool stands_alone) {
    const th_data_file *earlier = newest ? th_find_data_file(newest, file->kind, file->rank) : NULL;
    file->content = content_of(&snapshot->plan.files[file->kind]);
    if (earlier && th_same_digest(earlier->content, file->content)) {
        snapshot->spare_step = newest->point.step;
        snapshot->link_step = stands_alone ? newest->point.step : earlier->twin_step;
        file->twin_step = stands_alone ? TH_UNSET : newest->point.step;
        file->seal = earlier->seal;
    }
}

void th_snapshot_list_files(th_snapshot *snapshot, int rank, const th_manifest *newest,
                            bool stands_alone) {
    const th_plan *plan = &snapshot->plan;
    snapshot->file_count = 0;
    snapshot->link_step = TH_UNSET;
    for (th_file_kind kind = TH_STATE_FILE; kind < TH_FILE_KINDS; kind++) {
        if (plan->files[kind].count == 0 && (kind != TH_STATE_FILE || rank > 0)) {
            continue;
        }
        th_data_file *file = &snapshot->files[snapshot->file_count++];
        *file = (th_data_file){
            .rank = rank, .kind = kind, .has_whole = plan->has_whole[kind], .twin_step = TH_UNSET};
        if (kind == TH_FROZEN_FILE) {
            plan_reuse(snapshot, file, newest, stands_alone);
        }
    }
}

static bool is_reused(const th_snapshot *snapshot, th_file_kind kind) {
    return kind == TH_FROZEN_FILE && snapshot->link_step >= 0;
}

static const th_tensors *staged_pieces(const th_snapshot *snapshot, th_file_kind kind) {
    static const th_tensors none;
    return is_reused(snapshot, kind) ? &none : &snapshot->plan.files[kind];
}

uint64_t th_snapshot_bytes(const th_snapshot *snapshot) {
    uint64_t bytes = 0;
    for (th_file_kind kind = TH_STATE_FILE; kind < TH_FILE_KINDS; kind++) {
        bytes += th_round_to_block(th_tensors_bytes(staged_pieces(snapshot, kind)));
    }
    return bytes;
}

/* Where the staging is a ring that is smaller than the stream. */

static th_copy_result stream_piece(th_staging *staging, const th_stored *piece, th_error *error) {
    char *staged = piece->tensor.on_host ? NULL : malloc(piece->bytes + 1);
    if (!piece->tensor.on_host &&
        !(staged
              ? th_copy_tensor(piece->listed, staged, error)
              : th_set_error(error, "no memory to copy tensor \"%.300s\"", piece->tensor.name))) {
        free(staged);
        return TH_PROVIDER_FAILED;
    }
    bool is_put = th_staging_put(staging, staged ? staged : piece->tensor.data, piece->bytes);
    free(staged);
    return is_put ? TH_COPIED : TH_SAVER_GAVE_UP;
}

static th_copy_result stream(th_snapshot *snapshot, th_error *error) {
    th_staging *staging = &snapshot->staging;
    th_copies digests = {0};
    th_add_awaited_digests(&snapshot->plan, &digests);
    th_copy_result result = th_do_copies(&digests, error) ? TH_COPIED : TH_PROVIDER_FAILED;
    for (th_file_kind kind = TH_STATE_FILE; result == TH_COPIED && kind < TH_FILE_KINDS; kind++) {
        const th_tensors *pieces = staged_pieces(snapshot, kind);
        for (size_t i = 0; result == TH_COPIED && i < pieces->count; i++) {
            result = stream_piece(staging, &pieces->items[i], error);
        }
        if (result == TH_COPIED &&
            !th_staging_put(staging, NULL, th_round_to_block(staging->put) - staging->put)) {
            result = TH_SAVER_GAVE_UP;
        }
    }
    (result == TH_COPIED ? th_staging_publish : th_staging_cancel)(staging);
    return result;
}

/* Where it has room for all, each piece goes straight to its place. */

static void release_staging(void *staging, bool succeeded) {
    (succeeded ? th_staging_publish : th_staging_cancel)(staging);
}

static void add_copies(th_snapshot *snapshot, bool late, th_copies *copies) {
    uint64_t start = 0;
    for (th_file_kind kind = TH_STATE_FILE; kind < TH_FILE_KINDS; kind++) {
        const th_tensors *pieces = staged_pieces(snapshot, kind);
        for (size_t i = 0; i < pieces->count; i++) {
            const th_stored *piece = &pieces->items[i];
            if (piece->tensor.late == late && piece->bytes > 0) {
                th_add_copy(copies, piece, snapshot->staging.memory + start + piece->offset);
            }
        }
        start += th_round_to_block(th_tensors_bytes(pieces));
    }
}

static th_copy_result place(th_snapshot *snapshot, th_error *error) {
    th_staging *staging = &snapshot->staging;
    th_late_copies *late = &snapshot->late;
    th_copies now = {0};
    add_copies(snapshot, false, &now);
    if (!th_do_copies(&now, error)) {
        th_staging_cancel(staging);
        return TH_PROVIDER_FAILED;
    }
    staging->put = th_snapshot_bytes(snapshot);
    add_copies(snapshot, true, &late->copies);
    th_add_awaited_digests(&snapshot->plan, &late->copies);
    late->done = release_staging;
    late->user = staging;
    th_start_late_copies(late);
    return TH_COPIED;
}

th_copy_result th_snapshot_copy(th_snapshot *snapshot, th_error *error) {
    return th_snapshot_bytes(snapshot) <= snapshot->staging.capacity ? place(snapshot, error)
                                                                     : stream(snapshot, error);
}

bool th_snapshot_write(th_snapshot *snapshot, const th_catalog *catalog, int64_t step,
                       th_error *error) {
    th_staging *staging = &snapshot->staging;
    th_path checkpoint = th_catalog_path(catalog, step);
    for (th_data_file *file = snapshot->files; file < snapshot->files + snapshot->file_count;
         file++) {
        bool ok = is_reused(snapshot, file->kind)
                      ? th_reuse_data_file(file, checkpoint.text,
                                           th_catalog_path(catalog, snapshot->link_step).text,
                                           th_catalog_path(catalog, snapshot->spare_step).text,
                                           &staging->saver->pulse, error)
                      : th_write_data_file(staging, &snapshot->plan.files[file->kind], file,
                                           checkpoint.text, error);
        if (!ok) {
            th_staging_cancel(staging);
            return false;
        }
    }
    return true;
}
