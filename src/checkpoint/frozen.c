#include "checkpoint/frozen.h"

#include <trainhooks/hook_support.h>

#include "checkpoint/copying.h"
#include "formats/index.h"
#include "system/text.h"

/* Remembers the tensors that are `frozen`, hashed and not yet known. */
static bool remember_new(th_frozen *frozen, const th_tensors *shared, bool as_base,
                         th_error *error) {
    th_tensors known = frozen->first_seen;
    for (const th_stored *item = shared->items; item < shared->items + shared->count; item++) {
        known.items = frozen->first_seen.items; /* the part that is sorted */
        if (!item->tensor.frozen || th_tensors_find(&known, item->tensor.name)) {
            continue;
        }
        th_stored *seen = th_tensors_add(&frozen->first_seen, NULL, &item->tensor);
        if (!seen) {
            return th_set_error(error, "no memory for the list of tensors");
        }
        seen->digest = item->digest;
        seen->fingerprint = item->fingerprint;
        seen->tensor.left_out = as_base;
    }
    th_tensors_sort_by_name(&frozen->first_seen);
    return true;
}

static bool take_base(th_frozen *frozen, bool takes_all, const th_tensors *needed,
                      th_error *error) {
    th_tensors shared = {0};
    th_tensors own = {0};
    th_copies copies = {0};
    bool ok = th_list_state(frozen->state, &shared, &own, error);
    for (th_stored *item = shared.items; ok && item < shared.items + shared.count; item++) {
        item->tensor.frozen &= takes_all;
        item->tensor.frozen |= th_tensors_find(needed, item->tensor.name) != NULL;
        if (item->tensor.frozen && !th_tensors_find(&frozen->first_seen, item->tensor.name)) {
            th_add_fingerprint(&copies, item);
        }
    }
    ok = ok && th_do_copies(&copies, error) && remember_new(frozen, &shared, true, error);
    th_tensors_free(&shared);
    th_tensors_free(&own);
    return th_all_succeeded(frozen->group, ok, error);
}

bool th_take_base(th_frozen *frozen, th_error *error) {
    return !frozen->leaves_out || take_base(frozen, true, &(th_tensors){0}, error);
}

/* What this rank has of a tensor, to be summed over the ranks. Doubles hold 53 bits. */
typedef struct share {
    double low;
    double high;
    double part; /* of the whole */
} share;

static share share_of(const th_frozen *frozen, const th_tensor *saved) {
    const th_stored *own = th_tensors_find(&frozen->first_seen, saved->name);
    th_tensor whole = own ? th_whole_of(&own->tensor) : TH_TENSOR(.name = NULL);
    if (!own || !th_same_form(&whole, saved)) {
        return (share){0};
    }
    double all = (double)th_tensor_bytes(saved);
    return (share){(uint32_t)own->fingerprint, (uint32_t)(own->fingerprint >> 32),
                   all > 0 ? (double)own->bytes / all : 1};
}

static bool adds_up_to(share sum, uint64_t fingerprint) {
    uint64_t copies = (uint64_t)(sum.part + 0.5);
    return copies > 0 && (uint64_t)sum.low + ((uint64_t)sum.high << 32) == copies * fingerprint;
}

static bool compare_base(const th_frozen *frozen, const th_tensors *needed, const char *path,
                         th_error *error) {
    th_buffer sums = {0};
    for (size_t i = 0; i < needed->count; i++) {
        share own = share_of(frozen, &needed->items[i].tensor);
        th_buffer_add(&sums, &own, sizeof own);
    }
    bool ok = th_reduce_buffer(frozen->group, &sums, TH_SUM, error);
    for (size_t i = 0; ok && i < needed->count; i++) {
        ok = adds_up_to(TH_ITEMS(share, sums)[i], needed->items[i].fingerprint) ||
             th_set_error(error,
                          "%s was saved with keep_frozen=false, on another base model: the frozen "
                          "tensor \"%.300s\" has other values in the program. Load the same base "
                          "weights before the restore, or use another dir",
                          path, needed->items[i].tensor.name);
    }
    th_buffer_free(&sums);
    return ok;
}

static bool is_not_skipped(const th_stored *item, const void *skipped) {
    return !th_matches(skipped, item->tensor.name);
}

bool th_check_base(th_frozen *frozen, const th_checkpoint_reader *reader, bool weights_only,
                   const char *skipped, th_error *error) {
    bool takes_all = frozen->leaves_out && !weights_only;
    if (!takes_all && !th_index_has_left_out(reader->manifest.index)) {
        return true;
    }
    th_tensors needed = {0};
    bool ok = th_index_list_left_out(reader->manifest.index, &needed) ||
              th_set_error(error, "no memory for the list of tensors");
    th_tensors_filter(&needed, is_not_skipped, skipped);
    th_tensors_sort_by_name(&needed);
    ok = th_all_succeeded(frozen->group, ok, error) &&
         take_base(frozen, takes_all, &needed, error) &&
         compare_base(frozen, &needed, reader->path.text, error);
    th_tensors_free(&needed);
    return ok;
}

bool th_find_unchanged(th_frozen *frozen, th_tensors *shared, bool is_trial, th_error *error) {
    th_copies copies = {0};
    for (th_stored *item = shared->items; item < shared->items + shared->count; item++) {
        const th_stored *seen = th_tensors_find(&frozen->first_seen, item->tensor.name);
        item->tensor.left_out = false;
        if (item->tensor.frozen && seen && is_trial) {
            item->digest = seen->digest;
        } else if (item->tensor.frozen) {
            th_add_digest(&copies, item);
        }
    }
    if (!th_do_copies(&copies, error) || !remember_new(frozen, shared, false, error)) {
        return false;
    }
    for (th_stored *item = shared->items; item < shared->items + shared->count; item++) {
        const th_stored *seen = th_tensors_find(&frozen->first_seen, item->tensor.name);
        item->tensor.frozen &= seen && th_same_digest(seen->digest, item->digest);
        if (seen && item->tensor.frozen) {
            item->tensor.left_out = frozen->leaves_out && seen->tensor.left_out;
            item->fingerprint = seen->fingerprint;
        }
    }
    return true;
}
