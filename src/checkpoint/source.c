#include "checkpoint/source.h"

#include <stdlib.h>

#include "checkpoint/fetching.h"
#include "formats/index.h"
#include "system/sized_structs.h"
#include "system/text.h"

/* A rank's own tensor has one piece. Its `offset` in the source's list is the number of that. */
typedef struct own_piece {
    const th_state_file *file;
    th_stored *piece;
} own_piece;

static const th_manifest *manifest_of(const th_source *source) {
    return &source->reader->manifest;
}

static th_verdict lacks_memory(th_error *error) {
    th_set_error(error, "no memory for the list of tensors");
    return TH_UNUSABLE;
}

static th_verdict has_bad_index(const th_source *source, th_error *error) {
    th_set_error(error, "%s/" TH_MANIFEST_FILE " is damaged: its index is not valid",
                 source->reader->path.text);
    return TH_DAMAGED;
}

static bool make_places(th_source *source, const th_checkpoint_reader *reader, size_t files) {
    *source = (th_source){.reader = reader,
                          .files = calloc(files, sizeof(th_state_file *)),
                          .layout_count = th_index_layout_count(reader->manifest.index)};
    source->layouts = calloc(source->layout_count + 1, sizeof(th_buffer));
    source->file_count = source->files ? files : 0;
    return source->files && source->layouts;
}

/* Leaves `file` NULL if the manifest has no such file. */
static th_verdict open_file(th_source *source, th_file_kind kind, int64_t rank,
                            th_state_file **file, th_error *error) {
    const th_data_file *entry = th_find_data_file(manifest_of(source), kind, rank);
    *file = NULL;
    if (!entry) {
        return TH_SOUND;
    }
    th_state_file **place =
        &source->files[entry - TH_ITEMS(th_data_file, manifest_of(source)->files)];
    if (!*place) {
        th_state_file opened = {0};
        th_path path = th_join(source->reader->path.text, th_data_file_name(kind, rank).text);
        th_verdict verdict = th_fetch_data_file(source->reader, entry, error);
        verdict = verdict == TH_SOUND ? th_state_file_open(&opened, path.text, &entry->seal, error)
                                      : verdict;
        if (verdict != TH_SOUND || !(*place = malloc(sizeof opened))) {
            th_state_file_close(&opened);
            return verdict != TH_SOUND ? verdict : lacks_memory(error);
        }
        **place = opened;
    }
    *file = *place;
    return TH_SOUND;
}

/* The name that a rank had for a piece in its file, or NULL if the piece is of the shared state. */
static const char *own_name(const th_source *source, th_file_kind kind, int64_t rank,
                            const char *name) {
    if (kind != TH_RANK_FILE) {
        return NULL;
    }
    bool has_prefix = rank > 0 && manifest_of(source)->version > 1;
    return has_prefix ? th_name_below(th_own_prefix(rank).text, name) : name;
}

/* A tensor that was divided among writers is added by the file that has its start. */
static bool add_whole_tensors(th_source *source, th_state_file *file, th_file_kind kind,
                              int64_t rank) {
    bool ok = th_buffer_add(&source->whole_files, &file, sizeof(th_state_file *));
    for (size_t i = 0; ok && i < file->tensors.count; i++) {
        const th_tensor *piece = &file->tensors.items[i].tensor;
        th_tensor whole = th_whole_of(piece);
        ok = (piece->offset[0] > 0 && source->file_count > 1) ||
             own_name(source, kind, rank, piece->name) ||
             th_index_is_sharded(manifest_of(source)->index, piece->name) ||
             th_tensors_add(&source->tensors, NULL, &whole);
    }
    return ok;
}

static th_verdict open_sole_file(th_source *source, const th_checkpoint_reader *reader,
                                 const th_buffer *image, th_error *error) {
    th_state_file *file = make_places(source, reader, 1) ? malloc(sizeof *file) : NULL;
    if (!file) {
        return lacks_memory(error);
    }
    source->files[0] = file;
    th_verdict verdict = image ? th_state_file_open_image(file, image, error)
                               : th_state_file_open(file, reader->path.text, NULL, error);
    return verdict != TH_SOUND || add_whole_tensors(source, file, TH_STATE_FILE, 0)
               ? verdict
               : lacks_memory(error);
}

th_verdict th_source_open_image(th_source *source, const th_buffer *image, th_error *error) {
    static const th_checkpoint_reader none = {.path = {"the broadcast state"}};
    return open_sole_file(source, &none, image, error);
}

static bool add_own_piece(th_source *source, own_piece own, const char *prefix, const char *name) {
    th_tensor whole = th_whole_of(&own.piece->tensor);
    whole.name = name;
    whole.per_rank = true;
    th_stored *item = th_tensors_add(&source->tensors, prefix, &whole);
    if (item) {
        item->offset = TH_ITEM_COUNT(own_piece, source->own_pieces);
    }
    return item && th_buffer_add(&source->own_pieces, &own, sizeof own);
}

typedef struct rank_view {
    const json_t *index;
    const th_state_file *file; /* or NULL */
    int64_t rank;
} rank_view;

/* Of a whole tensor that differed, the shared one is rank 0's. Of a shard, it is the first copy. */
static bool is_seen_by(const th_stored *item, const void *user) {
    const rank_view *view = user;
    const char *name = item->tensor.name;
    if (!th_index_is_differing(view->index, name)) {
        return true;
    }
    char stored[sizeof(th_file_name) + 2 * TH_MAX_TENSOR_NAME + 2];
    th_format(stored, sizeof stored, "%s/%s", th_own_prefix(view->rank).text, name);
    return th_index_is_sharded(view->index, name) &&
           !(view->file && th_tensors_find(&view->file->tensors, stored));
}

th_verdict th_source_add_own(th_source *source, int64_t rank, bool as_that_rank, th_error *error) {
    const json_t *index = manifest_of(source)->index;
    th_state_file *file = NULL;
    th_verdict verdict = open_file(source, TH_RANK_FILE, rank, &file, error);
    if (as_that_rank && rank > 0) {
        th_tensors_filter(&source->tensors, is_seen_by, &(rank_view){index, file, rank});
    }
    for (size_t i = 0; file && verdict == TH_SOUND && i < file->tensors.count; i++) {
        th_stored *piece = &file->tensors.items[i];
        const char *name = own_name(source, TH_RANK_FILE, rank, piece->tensor.name);
        if (name && (as_that_rank || !th_index_is_differing(index, name)) &&
            !add_own_piece(source, (own_piece){file, piece}, NULL, name)) {
            verdict = lacks_memory(error);
        }
    }
    th_tensors_sort_by_name(&source->tensors);
    return verdict;
}

th_verdict th_source_add_others(th_source *source, const char *prefix, th_error *error) {
    th_verdict verdict = TH_SOUND;
    for (int64_t rank = 1; verdict == TH_SOUND && rank < manifest_of(source)->ranks; rank++) {
        char folder[TH_MAX_TENSOR_NAME + sizeof(th_file_name) + 1];
        th_format(folder, sizeof folder, "%s/%s", prefix, th_own_prefix(rank).text);
        th_state_file *file = NULL;
        verdict = open_file(source, TH_RANK_FILE, rank, &file, error);
        for (size_t i = 0; file && verdict == TH_SOUND && i < file->tensors.count; i++) {
            th_stored *piece = &file->tensors.items[i];
            const char *name = own_name(source, TH_RANK_FILE, rank, piece->tensor.name);
            name = name ? th_name_below(prefix, name) : NULL;
            if (name && !add_own_piece(source, (own_piece){file, piece}, folder, name)) {
                verdict = lacks_memory(error);
            }
        }
    }
    th_tensors_sort_by_name(&source->tensors);
    return verdict;
}

/* NULL if the index is not valid. */
static const th_buffer *layout_of(th_source *source, const th_tensor *whole, size_t *turn) {
    const json_t *index = manifest_of(source)->index;
    size_t number = 0;
    if (!th_index_locate(index, whole->name, &number, turn)) {
        return NULL;
    }
    th_buffer *layout = &source->layouts[number];
    if (!layout->data && !th_index_read_layout(index, number, whole->ndim, layout)) {
        th_buffer_free(layout);
        return NULL;
    }
    return layout;
}

/* One part, while its pieces are looked for. */
typedef struct search {
    th_source *source;
    const th_tensor *whole;
    const th_tensor *part;
    th_buffer *reads;
    uint64_t found_bytes;
} search;

static void take_piece(search *self, const th_state_file *file, th_stored *piece) {
    th_tensor whole = piece ? th_whole_of(&piece->tensor) : TH_TENSOR(.name = NULL);
    if (th_same_form(&whole, self->whole)) {
        self->found_bytes += th_add_reads(self->reads, file, piece, self->part);
    }
}

static th_verdict find_shards(search *self, th_error *error) {
    const th_tensor *whole = self->whole;
    size_t turn = 0;
    const th_buffer *layout = layout_of(self->source, whole, &turn);
    if (!layout) {
        return has_bad_index(self->source, error);
    }
    const th_holding *holdings = TH_ITEMS(th_holding, *layout);
    size_t count = TH_ITEM_COUNT(th_holding, *layout);
    th_box wanted = th_box_of(self->part);
    th_box common;
    for (size_t i = 0, copies = 0; i < count; i += copies) {
        copies = th_count_copies(holdings, count, i);
        int64_t rank = holdings[i + turn % copies].rank;
        th_state_file *file = NULL;
        th_verdict verdict = th_boxes_meet(&holdings[i].box, &wanted, whole->ndim, &common)
                                 ? open_file(self->source, th_file_for_piece(rank, whole->frozen),
                                             rank, &file, error)
                                 : TH_SOUND;
        if (verdict != TH_SOUND) {
            th_set_error(error, "a shard of tensor \"%.300s\" is missing: %s", whole->name,
                         error->message);
            return verdict;
        }
        if (file) {
            take_piece(self, file, th_tensors_find(&file->tensors, whole->name));
        }
    }
    return TH_SOUND;
}

static th_verdict find_pieces(search *self, const th_stored *item, th_error *error) {
    const th_source *source = self->source;
    th_verdict verdict = TH_SOUND;
    if (item->tensor.per_rank) {
        own_piece own = TH_ITEMS(own_piece, source->own_pieces)[item->offset];
        take_piece(self, own.file, own.piece);
    } else if (th_index_is_sharded(manifest_of(source)->index, item->tensor.name)) {
        verdict = find_shards(self, error);
    } else {
        for (size_t i = 0; i < TH_ITEM_COUNT(th_state_file *, source->whole_files); i++) {
            const th_state_file *file = TH_ITEMS(th_state_file *, source->whole_files)[i];
            take_piece(self, file, th_tensors_find(&file->tensors, item->tensor.name));
        }
    }
    if (verdict == TH_SOUND && self->found_bytes != th_tensor_bytes(self->part)) {
        th_set_error(error, "a shard of tensor \"%.300s\" is missing from %s", item->tensor.name,
                     source->reader->path.text);
        return TH_UNUSABLE;
    }
    return verdict;
}

static bool lies_within(const th_tensor *part, const th_tensor *whole) {
    th_tensor shard = th_part_of(whole, part->offset, part->shape);
    uint64_t bytes = 0;
    shard.per_rank = false;
    return part->dtype == whole->dtype && part->ndim == whole->ndim &&
           (th_same_form(part, whole) || th_measure_tensor(&shard, &bytes, &(th_error){""}));
}

static th_verdict add_part(th_source *source, const th_tensor *given, th_buffer *reads,
                           th_error *error) {
    th_tensor part;
    if (!th_copy_sized(&part, sizeof part, given, "th_tensor", error)) {
        return TH_UNUSABLE;
    }
    const char *below = part.name ? part.name : "";
    char name[sizeof(th_file_name) + 2 * TH_MAX_TENSOR_NAME + 2];
    th_format(name, sizeof name, "%s%s%s", source->prefix ? source->prefix : "",
              source->prefix && below[0] ? "/" : "", below);
    const th_stored *item = th_tensors_find(&source->tensors, name);
    if (!item || item->tensor.left_out || !lies_within(&part, &item->tensor) ||
        (!part.data && th_tensor_bytes(&part) > 0)) {
        th_set_error(error,
                     "th_read can't read that part of \"%.300s\"; give the name and dtype of an "
                     "offered tensor, a box within it, and memory",
                     name);
        return TH_UNUSABLE;
    }
    search self = {source, &item->tensor, &part, reads, 0};
    return find_pieces(&self, item, error);
}

bool th_read(th_source *source, const th_tensor *parts, size_t count, th_error *error) {
    th_buffer reads = {0};
    th_verdict verdict = TH_SOUND;
    for (size_t i = 0; verdict == TH_SOUND && i < count; i++) {
        verdict = add_part(source, &parts[i], &reads, error);
    }
    verdict = verdict == TH_SOUND ? th_do_reads(&reads, error) : verdict;
    th_buffer_free(&reads);
    if (verdict > source->verdict) {
        source->verdict = verdict;
        source->problem = *error;
    }
    return verdict == TH_SOUND;
}

/* Looking for every sharded tensor's pieces finds the name of one that a bad file held. */
static void name_lost_shard(th_source *source, th_error *error) {
    th_buffer reads = {0};
    th_error named;
    for (size_t i = 0; i < source->tensors.count; i++) {
        const th_tensor *whole = &source->tensors.items[i].tensor;
        search self = {source, whole, whole, &reads, 0};
        reads.length = 0;
        if (th_index_is_sharded(manifest_of(source)->index, whole->name) &&
            find_shards(&self, &named) != TH_SOUND) {
            *error = named;
            break;
        }
    }
    th_buffer_free(&reads);
}

th_verdict th_source_open(th_source *source, const th_checkpoint_reader *reader, th_error *error) {
    const th_manifest *manifest = &reader->manifest;
    if (reader->is_bare_file) {
        return open_sole_file(source, reader, NULL, error);
    }
    th_verdict verdict = make_places(source, reader, TH_ITEM_COUNT(th_data_file, manifest->files))
                             ? TH_SOUND
                             : lacks_memory(error);
    for (size_t i = 0; verdict == TH_SOUND && i < source->file_count; i++) {
        const th_data_file *entry = &TH_ITEMS(th_data_file, manifest->files)[i];
        th_state_file *file = NULL;
        if (entry->has_whole) {
            verdict = open_file(source, entry->kind, entry->rank, &file, error);
        }
        if (file && !add_whole_tensors(source, file, entry->kind, entry->rank)) {
            verdict = lacks_memory(error);
        }
    }
    if (verdict != TH_UNUSABLE && !(th_index_list_sharded(manifest->index, &source->tensors) &&
                                    th_index_list_left_out(manifest->index, &source->tensors))) {
        verdict = has_bad_index(source, error);
    } else if (verdict == TH_DAMAGED) {
        name_lost_shard(source, error);
    }
    th_tensors_sort_by_name(&source->tensors);
    return verdict;
}

th_verdict th_source_check_files(th_source *source, int64_t first, int64_t stride, bool verifies,
                                 th_error *error) {
    th_verdict verdict = TH_SOUND;
    for (size_t i = 0; verdict == TH_SOUND && i < source->file_count; i++) {
        const th_data_file *entry = &TH_ITEMS(th_data_file, manifest_of(source)->files)[i];
        th_state_file *file = NULL;
        if (entry->rank % stride == first) {
            verdict = open_file(source, entry->kind, entry->rank, &file, error);
        }
        if (file && verifies) {
            verdict = th_verify_file(file->path.text, &entry->seal, error);
        }
    }
    if (verdict == TH_DAMAGED) {
        name_lost_shard(source, error);
    }
    return verdict;
}

const char *th_source_place(const th_source *source) {
    bool is_one =
        TH_ITEM_COUNT(th_state_file *, source->whole_files) == 1 && !manifest_of(source)->index;
    return is_one ? TH_ITEMS(th_state_file *, source->whole_files)[0]->path.text
                  : source->reader->path.text;
}

void th_source_close(th_source *source) {
    for (size_t i = 0; i < source->file_count; i++) {
        if (source->files[i]) {
            th_state_file_close(source->files[i]);
            free(source->files[i]);
        }
    }
    for (size_t i = 0; source->layouts && i < source->layout_count; i++) {
        th_buffer_free(&source->layouts[i]);
    }
    free(source->files);
    free(source->layouts);
    th_buffer_free(&source->own_pieces);
    th_buffer_free(&source->whole_files);
    th_tensors_free(&source->tensors);
    *source = (th_source){0};
}
