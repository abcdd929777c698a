#include "checkpoint/plan.h"

#include "checkpoint/layouts.h"
#include "formats/index.h"
#include "formats/safetensors.h"
#include "system/text.h"

/* Less is not worth a file. */
#define LEAST_SHARE_BYTES ((uint64_t)256 << 10)

/* Of the tensors that every rank holds whole. Every rank opens each writer's file on a restore. */
enum {
    MOST_WRITERS = 64
};

/* Comparing. */

static bool has_digest(const th_stored *item) {
    return !th_same_digest(item->digest, (th_digest){{0}});
}

static void add_digests(const th_buffer *entries, th_copies *copies) {
    for (size_t i = 0; i < TH_ITEM_COUNT(th_entry *, *entries); i++) {
        const th_entry *entry = TH_ITEMS(th_entry *, *entries)[i];
        if (entry->copies > 1 && !has_digest(entry->own)) {
            th_add_digest(copies, entry->own);
        }
    }
}

/* The first copy of a box counts against all its others, so the sum is zero if they are alike. */
static bool compare(const th_buffer *entries, th_group *group, th_error *error) {
    th_entry **items = TH_ITEMS(th_entry *, *entries);
    size_t count = TH_ITEM_COUNT(th_entry *, *entries);
    th_buffer sums = {.failed = entries->failed};
    for (size_t i = 0; i < count; i++) {
        const th_entry *entry = items[i];
        double weight = entry->copy == 0 ? entry->copies - 1 : -1;
        th_terms term = entry->copies > 1 ? th_terms_of(entry->own->digest, weight) : (th_terms){0};
        th_buffer_add(&sums, &term, sizeof term);
    }
    bool ok = th_reduce_buffer(group, &sums, TH_SUM, error);
    for (size_t i = 0; ok && i < count; i++) {
        const double *sum = TH_ITEMS(th_terms, sums)[i].words;
        items[i]->likeness = sum[0] == 0 && sum[1] == 0 && sum[2] == 0 ? TH_ALIKE : TH_UNLIKE;
    }
    th_buffer_free(&sums);
    return ok;
}

static bool find_likeness(th_plan *plan, th_group *group, th_plan_kind kind, th_error *error) {
    th_buffer now = {0};
    for (size_t i = 0; i < TH_ITEM_COUNT(th_entry, plan->roster.entries); i++) {
        th_entry *entry = &TH_ITEMS(th_entry, plan->roster.entries)[i];
        if (!th_is_shard(&entry->key) && entry->holders < group->ranks) {
            entry->likeness = TH_UNLIKE;
        } else if (!entry->has_copies) {
            entry->likeness = TH_NOT_COMPARED;
        } else if (entry->late && entry->likeness == TH_ALIKE) {
            th_buffer_add(&plan->awaited, &entry, sizeof(th_entry *));
        } else if (kind != TH_TRIAL_PLAN && !(entry->late && entry->likeness == TH_UNLIKE)) {
            th_buffer_add(&now, &entry, sizeof(th_entry *));
        }
    }
    th_copies copies = {0};
    now.failed |= plan->awaited.failed;
    add_digests(&now, &copies);
    bool ok =
        th_all_succeeded(group, th_do_copies(&copies, error), error) && compare(&now, group, error);
    th_buffer_free(&now);
    return ok;
}

void th_add_awaited_digests(const th_plan *plan, th_copies *copies) {
    add_digests(&plan->awaited, copies);
}

bool th_compare_awaited(th_plan *plan, th_group *group, th_error *error) {
    bool ok = plan->awaited.length == 0 || compare(&plan->awaited, group, error);
    for (size_t i = 0; ok && i < TH_ITEM_COUNT(th_entry *, plan->awaited); i++) {
        const th_entry *entry = TH_ITEMS(th_entry *, plan->awaited)[i];
        ok = entry->likeness == TH_ALIKE ||
             th_set_error(error,
                          "tensor \"%.300s\" has come to differ between the ranks, and will be "
                          "saved for each",
                          entry->key.name);
    }
    return ok;
}

/* Dividing. */

static bool add_piece(th_plan *plan, th_file_kind kind, const char *prefix, const th_tensor *tensor,
                      const th_stored *listed) {
    th_stored *piece = th_tensors_add(&plan->files[kind], prefix, tensor);
    if (piece) {
        piece->listed = listed;
    }
    return piece;
}

static bool add_own(th_plan *plan, int rank, const th_stored *listed) {
    return add_piece(plan, TH_RANK_FILE, rank > 0 ? th_own_prefix(rank).text : NULL,
                     &listed->tensor, listed);
}

static bool add_shared(th_plan *plan, int rank, const th_entry *entry, const th_tensor *piece) {
    th_file_kind kind = th_file_for_piece(rank, entry->frozen);
    plan->has_whole[kind] |= !th_is_shard(&entry->key);
    return add_piece(plan, kind, NULL, piece, entry->own);
}

/* Whole tensors lie end to end on a line, of which each writer has an equal stretch. Frozen, late
 * and other tensors have a line each, so that the frozen files stay the same and pauses are even.
 */
typedef struct line {
    uint64_t bytes;
    uint64_t passed;
    uint64_t share;
    uint64_t begin; /* of this rank's stretch, or past the end */
} line;

static line *line_of(line lines[3], const th_entry *entry) {
    bool is_divided = !th_is_shard(&entry->key) && entry->likeness != TH_UNLIKE && !entry->left_out;
    return is_divided ? &lines[entry->frozen ? 0 : 1 + entry->late] : NULL;
}

/* The writers are spread over the ranks, and so over the hosts. */
static void share_out(line *self, const th_group *group) {
    uint64_t most = group->ranks < MOST_WRITERS ? (uint64_t)group->ranks : MOST_WRITERS;
    uint64_t writers = self->bytes / LEAST_SHARE_BYTES;
    writers = writers < 1 ? 1 : (writers < most ? writers : most);
    uint64_t stride = (uint64_t)group->ranks / writers;
    self->share = self->bytes / writers + 1;
    self->begin = (uint64_t)group->rank % stride == 0 ? (uint64_t)group->rank / stride * self->share
                                                      : self->bytes + 1;
}

/* How many of a tensor's rows begin before a place on the line. */
static size_t rows_before(const line *self, const th_stored *item, uint64_t place) {
    uint64_t row_bytes = item->bytes / item->tensor.shape[0];
    uint64_t rows = place > self->passed ? (place - self->passed + row_bytes - 1) / row_bytes : 0;
    return rows < item->tensor.shape[0] ? rows : item->tensor.shape[0];
}

static bool add_rows(th_plan *plan, int rank, const th_entry *entry, const line *self) {
    const th_stored *item = entry->own;
    th_tensor rows = th_part_of(&item->tensor, item->tensor.offset, item->tensor.shape);
    rows.offset[0] = rows_before(self, item, self->begin);
    rows.shape[0] = rows_before(self, item, self->begin + self->share) - rows.offset[0];
    rows.data = (char *)rows.data + rows.offset[0] * (item->bytes / item->tensor.shape[0]);
    return rows.shape[0] == 0 || add_shared(plan, rank, entry, &rows);
}

/* A tensor goes to the writer who has its middle, unless it is larger than a whole share. */
static bool add_share(th_plan *plan, int rank, const th_entry *entry, line *self) {
    const th_stored *item = entry->own;
    uint64_t middle = self->passed + item->bytes / 2;
    bool is_split = item->bytes > self->share && entry->on_host && item->tensor.ndim > 0 &&
                    th_dtype_bits(item->tensor.dtype) % 8 == 0;
    bool is_mine = middle >= self->begin && middle < self->begin + self->share;
    bool ok = is_split ? add_rows(plan, rank, entry, self)
                       : !is_mine || add_shared(plan, rank, entry, &item->tensor);
    self->passed += item->bytes;
    return ok;
}

/* The ranks that hold one box take turns. That goes by the name, so that a frozen file stays the
 * same when other tensors come and go. */
static size_t turn_of(const th_entry *entry) {
    const char *name = entry->key.name;
    return entry->likeness == TH_UNLIKE || !entry->has_copies
               ? 0
               : th_digest_of(name, strlen(name), 0).words[0] % TH_MAX_RANKS;
}

/* For a shard, and for a whole tensor that differs. */
static bool add_copy(th_plan *plan, int rank, const th_entry *entry) {
    if (!entry->own || entry->copies == 0) {
        return true;
    }
    if (turn_of(entry) % (size_t)entry->copies == (size_t)entry->copy) {
        return add_shared(plan, rank, entry, &entry->own->tensor);
    }
    return entry->likeness != TH_UNLIKE || add_own(plan, rank, entry->own);
}

static bool divide(th_plan *plan, const th_group *group) {
    th_entry *entries = TH_ITEMS(th_entry, plan->roster.entries);
    th_entry *end = entries + TH_ITEM_COUNT(th_entry, plan->roster.entries);
    line lines[3] = {0};
    for (th_entry *entry = entries; entry < end; entry++) {
        entry->frozen &= entry->likeness != TH_UNLIKE;
        entry->left_out &= entry->frozen;
        if (line_of(lines, entry)) {
            line_of(lines, entry)->bytes += entry->own->bytes;
        }
    }
    for (size_t i = 0; i < TH_COUNT_OF(lines); i++) {
        share_out(&lines[i], group);
    }
    bool ok = true;
    for (th_entry *entry = entries; ok && entry < end; entry++) {
        ok = entry->left_out ||
             (line_of(lines, entry) ? add_share(plan, group->rank, entry, line_of(lines, entry))
                                    : add_copy(plan, group->rank, entry));
    }
    for (size_t i = 0; ok && i < plan->own.count; i++) {
        ok = add_own(plan, group->rank, &plan->own.items[i]);
    }
    for (size_t kind = 0; ok && kind < TH_FILE_KINDS; kind++) {
        th_safetensors_lay_out(&plan->files[kind]);
        ok = th_safetensors_add_checksums(&plan->files[kind], TH_CHECKED_BYTES);
    }
    return ok;
}

/* The index. */

static bool index_entry(json_t **index, const th_entry *entry, const double *halves) {
    bool is_sharded = th_is_shard(&entry->key);
    if (entry->left_out) {
        return th_index_add_left_out(index, is_sharded ? &entry->key : &entry->own->tensor,
                                     (uint64_t)halves[0] + ((uint64_t)halves[1] << 32));
    }
    th_tensor whole = entry->key;
    whole.frozen = entry->frozen;
    return (!is_sharded || th_index_add_sharded(index, &whole, entry->layout, turn_of(entry))) &&
           (entry->likeness != TH_UNLIKE || th_index_add_differing(index, whole.name));
}

static bool complete_index(th_plan *plan, th_group *group, bool leaves_out, th_error *error) {
    const th_entry *entries = TH_ITEMS(th_entry, plan->roster.entries);
    size_t count = TH_ITEM_COUNT(th_entry, plan->roster.entries);
    th_buffer sums = {0};
    for (size_t i = 0; leaves_out && i < count; i++) {
        const th_entry *entry = &entries[i];
        uint64_t own = entry->own && entry->copy == 0 ? entry->own->fingerprint : 0;
        th_buffer_add(&sums, (double[]){(uint32_t)own, (uint32_t)(own >> 32)}, 2 * sizeof(double));
    }
    bool ok = !leaves_out || th_reduce_buffer(group, &sums, TH_SUM, error);
    for (size_t i = 0; ok && group->rank == 0 && i < count; i++) {
        ok = index_entry(&plan->index, &entries[i],
                         leaves_out ? &TH_ITEMS(double, sums)[2 * i] : (double[2]){0}) ||
             th_set_error(error, "no memory for the manifest");
    }
    th_buffer_free(&sums);
    return ok;
}

static void clear(th_plan *plan) {
    th_tensors_free(&plan->shared);
    th_tensors_free(&plan->own);
    for (size_t kind = 0; kind < TH_FILE_KINDS; kind++) {
        th_tensors_free(&plan->files[kind]);
    }
    json_decref(plan->index);
    th_buffer_free(&plan->awaited);
    *plan = (th_plan){.roster = plan->roster};
}

static void forbid_late(th_tensors *tensors) {
    for (size_t i = 0; i < tensors->count; i++) {
        tensors->items[i].tensor.late = false;
    }
}

bool th_make_plan(th_plan *plan, th_frozen *frozen, th_plan_kind kind, th_error *error) {
    th_group *group = frozen->group;
    clear(plan);
    bool ok = th_list_state(frozen->state, &plan->shared, &plan->own, error) &&
              th_find_unchanged(frozen, &plan->shared, kind == TH_TRIAL_PLAN, error);
    if (kind != TH_PLAN_LATE) {
        forbid_late(&plan->shared);
        forbid_late(&plan->own);
    }
    if (!th_all_succeeded(group, ok, error) ||
        !th_call_roster(&plan->roster, group, &plan->shared, error) ||
        !th_find_layouts(&plan->roster, group, &plan->index, error) ||
        !find_likeness(plan, group, kind, error)) {
        return false;
    }
    bool is_divided = divide(plan, group);
    ok = complete_index(plan, group, frozen->leaves_out, error) &&
         (is_divided || th_set_error(error, "no memory for the list of tensors"));
    return th_all_succeeded(group, ok, error);
}

void th_plan_free(th_plan *plan) {
    clear(plan);
    th_roster_free(&plan->roster);
}
