#include "checkpoint/layouts.h"

#include "formats/index.h"
#include "system/text.h"

/* In all layouts together. The manifest would be near its limit. */
#define MOST_BOXES 2000000

/* The first entry that has it stands for all. */
typedef struct layout {
    th_entry *entry;
    int first_rank;
    int ranks; /* from the first that has a box to the last */
} layout;

static bool has_box(const th_entry *entry) {
    return entry->own && entry->own->bytes > 0;
}

/* Its sum over the ranks is the same for two tensors only if they are split alike. */
static th_terms term_for(const th_entry *entry, int rank) {
    th_tensor form = has_box(entry) ? entry->own->tensor : entry->key;
    form.dtype = TH_U8;
    th_digest box = th_digest_of_form(&form);
    return th_terms_of(th_digest_of(&box, sizeof box, 2 * (uint64_t)rank + has_box(entry)), 1);
}

static bool number_layouts(th_roster *roster, th_group *group, th_buffer *layouts,
                           th_error *error) {
    th_entry *entries = TH_ITEMS(th_entry, roster->entries);
    th_entry *end = entries + TH_ITEM_COUNT(th_entry, roster->entries);
    th_buffer sums = {0};
    for (th_entry *entry = entries; entry < end; entry++) {
        if (th_is_shard(&entry->key)) {
            th_terms term = term_for(entry, group->rank);
            th_buffer_add(&sums, &term, sizeof term);
        }
    }
    bool ok = th_reduce_buffer(group, &sums, TH_SUM, error);
    json_t *numbers = json_object();
    const char *sum = sums.data;
    for (th_entry *entry = entries; ok && entry < end; entry++) {
        if (!th_is_shard(&entry->key)) {
            continue;
        }
        const json_t *known = json_object_getn(numbers, sum, sizeof(th_terms));
        entry->layout = known ? (size_t)json_integer_value(known) : json_object_size(numbers);
        if (!known) {
            layouts->failed |= json_object_setn_new_nocheck(
                numbers, sum, sizeof(th_terms), json_integer((json_int_t)entry->layout));
            th_buffer_add(layouts, &(layout){.entry = entry}, sizeof(layout));
        }
        sum += sizeof(th_terms);
    }
    json_decref(numbers);
    th_buffer_free(&sums);
    return ok;
}

/* A tensor of a partitioned optimiser lies on a few neighbouring ranks, and only those need room.
 */
static bool find_spans(th_buffer *layouts, th_group *group, th_error *error) {
    th_buffer ends = {.failed = layouts->failed};
    for (size_t i = 0; i < TH_ITEM_COUNT(layout, *layouts); i++) {
        bool here = has_box(TH_ITEMS(layout, *layouts)[i].entry);
        double own[2] = {here ? group->ranks - group->rank : 0, here ? group->rank + 1 : 0};
        th_buffer_add(&ends, own, sizeof own);
    }
    bool ok = th_reduce_buffer(group, &ends, TH_MAX, error);
    int64_t boxes = 0;
    for (size_t i = 0; ok && i < TH_ITEM_COUNT(layout, *layouts); i++) {
        layout *each = &TH_ITEMS(layout, *layouts)[i];
        int end = (int)TH_ITEMS(double, ends)[2 * i + 1];
        each->first_rank = group->ranks - (int)TH_ITEMS(double, ends)[2 * i];
        each->ranks = end > 0 ? end - each->first_rank : 0;
        boxes += each->ranks;
    }
    th_buffer_free(&ends);
    return ok && (boxes <= MOST_BOXES ||
                  th_set_error(error,
                               "the tensors are split in %zu ways, into %lld boxes, and the limit "
                               "is %d; join tensors, or split fewer shapes",
                               TH_ITEM_COUNT(layout, *layouts), (long long)boxes, MOST_BOXES));
}

/* Each rank has a slot: 1 if it has a box, then an offset and a size for each dimension. */
static void add_slots(th_buffer *slots, const layout *each, int own_rank) {
    const th_entry *entry = each->entry;
    for (int rank = each->first_rank; rank < each->first_rank + each->ranks; rank++) {
        double slot[1 + 2 * TH_MAX_DIMENSIONS] = {rank == own_rank && has_box(entry)};
        for (int i = 0; slot[0] > 0 && i < entry->key.ndim; i++) {
            slot[1 + 2 * i] = (double)entry->own->tensor.offset[i];
            slot[2 + 2 * i] = (double)entry->own->tensor.shape[i];
        }
        th_buffer_add(slots, slot, (1 + 2 * (size_t)entry->key.ndim) * sizeof(double));
    }
}

/* Returns the slots that follow. */
static const double *read_slots(const double *slot, const layout *each, th_buffer *holdings) {
    int ndim = each->entry->key.ndim;
    holdings->length = 0;
    for (int rank = 0; rank < each->ranks; rank++, slot += 1 + 2 * ndim) {
        th_holding holding = {.rank = each->first_rank + rank};
        for (int i = 0; i < ndim; i++) {
            holding.box.offset[i] = (size_t)slot[1 + 2 * i];
            holding.box.shape[i] = (size_t)slot[2 + 2 * i];
        }
        th_buffer_add(holdings, &holding, slot[0] > 0 ? sizeof holding : 0);
    }
    th_sort_layout(TH_ITEMS(th_holding, *holdings), TH_ITEM_COUNT(th_holding, *holdings));
    return slot;
}

static void find_copies(th_entry *entry, const th_holding *holdings, size_t count, int own_rank) {
    entry->has_copies = false;
    entry->copies = 0;
    entry->copy = 0;
    for (size_t first = 0, copies = 0; first < count; first += copies) {
        copies = th_count_copies(holdings, count, first);
        entry->has_copies |= copies > 1;
        for (size_t i = 0; i < copies; i++) {
            if (holdings[first + i].rank == own_rank) {
                entry->copies = (int)copies;
                entry->copy = (int)i;
            }
        }
    }
}

static bool exchange_boxes(const th_buffer *layouts, th_group *group, json_t **index,
                           th_error *error) {
    const layout *first = TH_ITEMS(layout, *layouts);
    const layout *end = first + TH_ITEM_COUNT(layout, *layouts);
    th_buffer slots = {0};
    th_buffer holdings = {0};
    for (const layout *each = first; each < end; each++) {
        add_slots(&slots, each, group->rank);
    }
    bool ok = th_reduce_buffer(group, &slots, TH_SUM, error);
    const double *slot = TH_ITEMS(double, slots);
    for (const layout *each = first; ok && each < end; each++) {
        slot = read_slots(slot, each, &holdings);
        const th_holding *sorted = TH_ITEMS(th_holding, holdings);
        size_t count = TH_ITEM_COUNT(th_holding, holdings);
        const th_tensor *whole = &each->entry->key;
        find_copies(each->entry, sorted, count, group->rank);
        ok = !holdings.failed &&
                     (group->rank != 0 || th_index_add_layout(index, sorted, count, whole->ndim))
                 ? th_check_layout(sorted, count, whole, error)
                 : th_set_error(error, "no memory for the list of shards");
    }
    th_buffer_free(&slots);
    th_buffer_free(&holdings);
    return th_all_succeeded(group, ok, error);
}

bool th_find_layouts(th_roster *roster, th_group *group, json_t **index, th_error *error) {
    th_entry *entries = TH_ITEMS(th_entry, roster->entries);
    size_t count = TH_ITEM_COUNT(th_entry, roster->entries);
    bool has_shards = false;
    for (size_t i = 0; i < count; i++) {
        has_shards |= th_is_shard(&entries[i].key);
    }
    th_buffer layouts = {0};
    bool ok = !has_shards ||
              (number_layouts(roster, group, &layouts, error) &&
               find_spans(&layouts, group, error) && exchange_boxes(&layouts, group, index, error));
    for (th_entry *entry = entries; ok && has_shards && entry < entries + count; entry++) {
        if (th_is_shard(&entry->key)) {
            const th_entry *first = TH_ITEMS(layout, layouts)[entry->layout].entry;
            entry->has_copies = first->has_copies;
            entry->copies = first->copies;
            entry->copy = first->copy;
        }
    }
    th_buffer_free(&layouts);
    return ok;
}
