#include "formats/boxes.h"

#include <stdlib.h>

#include "system/text.h"

th_box th_box_of(const th_tensor *tensor) {
    th_box box;
    memcpy(box.offset, tensor->offset, sizeof box.offset);
    memcpy(box.shape, tensor->shape, sizeof box.shape);
    return box;
}

uint64_t th_box_volume(const th_box *box, int ndim) {
    uint64_t volume = 1;
    for (int i = 0; i < ndim; i++) {
        volume *= box->shape[i];
    }
    return volume;
}

bool th_boxes_meet(const th_box *left, const th_box *right, int ndim, th_box *common) {
    for (int i = 0; i < ndim; i++) {
        size_t ends[2] = {left->offset[i] + left->shape[i], right->offset[i] + right->shape[i]};
        size_t begin = left->offset[i] > right->offset[i] ? left->offset[i] : right->offset[i];
        size_t end = ends[0] < ends[1] ? ends[0] : ends[1];
        if (begin >= end) {
            return false;
        }
        common->offset[i] = begin;
        common->shape[i] = end - begin;
    }
    return true;
}

static int by_box_and_rank(const void *left, const void *right) {
    const th_holding *first = left;
    const th_holding *second = right;
    if (first->box.offset[0] != second->box.offset[0]) {
        return first->box.offset[0] < second->box.offset[0] ? -1 : 1;
    }
    int order = memcmp(&first->box, &second->box, sizeof(th_box));
    return order ? order : (first->rank > second->rank) - (first->rank < second->rank);
}

void th_sort_layout(th_holding *layout, size_t count) {
    if (count > 0) {
        qsort(layout, count, sizeof *layout, by_box_and_rank);
    }
}

size_t th_count_copies(const th_holding *layout, size_t count, size_t first) {
    size_t end = first + 1;
    while (end < count && memcmp(&layout[first].box, &layout[end].box, sizeof(th_box)) == 0) {
        end++;
    }
    return end - first;
}

/* One of the holdings from `next` on that overlaps `own`, or NULL. */
static const th_holding *find_overlap(const th_holding *layout, size_t count, const th_holding *own,
                                      size_t next, int ndim) {
    th_box common;
    size_t end = own->box.offset[0] + own->box.shape[0];
    for (size_t i = next; i < count && layout[i].box.offset[0] < end; i++) {
        if (th_boxes_meet(&own->box, &layout[i].box, ndim, &common)) {
            return &layout[i];
        }
    }
    return NULL;
}

bool th_check_layout(const th_holding *layout, size_t count, const th_tensor *whole,
                     th_error *error) {
    th_box all = th_box_of(whole);
    uint64_t covered = 0;
    for (size_t i = 0, copies = 0; i < count; i += copies) {
        copies = th_count_copies(layout, count, i);
        const th_holding *other = find_overlap(layout, count, &layout[i], i + copies, whole->ndim);
        if (other) {
            return th_set_error(error,
                                "the shards of tensor \"%.300s\" on ranks %lld and %lld overlap; "
                                "check their offsets and shapes",
                                whole->name, (long long)layout[i].rank, (long long)other->rank);
        }
        covered += th_box_volume(&layout[i].box, whole->ndim);
    }
    return covered == th_box_volume(&all, whole->ndim) ||
           th_set_error(error,
                        "a shard of tensor \"%.300s\" is missing: the ranks have %llu of its %llu "
                        "elements; keep each shard, with its offset, and give the run a "
                        "communicator with all the ranks that hold one",
                        whole->name, (unsigned long long)covered,
                        (unsigned long long)th_box_volume(&all, whole->ndim));
}

th_runs th_runs_between(const th_tensor *first, const th_tensor *second) {
    th_box boxes[2] = {th_box_of(first), th_box_of(second)};
    th_box common = {0};
    if (memcmp(&boxes[0], &boxes[1], sizeof(th_box)) == 0) {
        return (th_runs){.count = 1, .bytes = th_tensor_bytes(first)};
    }
    if (!th_boxes_meet(&boxes[0], &boxes[1], first->ndim, &common)) {
        return (th_runs){0};
    }
    uint64_t width = th_dtype_bits(first->dtype) / 8;
    th_runs runs = {.count = 1, .bytes = width, .ndim = first->ndim};
    uint64_t strides[2] = {width, width};
    for (int i = first->ndim; i-- > 0;) {
        bool is_in_run = runs.bytes == strides[0] && runs.bytes == strides[1] && runs.ndim == i + 1;
        runs.ndim -= is_in_run;
        *(is_in_run ? &runs.bytes : &runs.count) *= common.shape[i];
        runs.shape[i] = common.shape[i];
        for (int side = 0; side < 2; side++) {
            runs.starts[side] += (common.offset[i] - boxes[side].offset[i]) * strides[side];
            runs.strides[side][i] = strides[side];
            strides[side] *= boxes[side].shape[i];
        }
    }
    return runs;
}

uint64_t th_run_start(const th_runs *runs, int side, uint64_t index) {
    uint64_t start = runs->starts[side];
    for (int i = runs->ndim - 1; i >= 0; i--) {
        start += index % runs->shape[i] * runs->strides[side][i];
        index /= runs->shape[i];
    }
    return start;
}

/* Moves past the slab, as a counter does. Returns false at the end. */
static bool move_on(const th_tensor *whole, th_tensor *slab) {
    for (int i = whole->ndim - 1; i >= 0; i--) {
        slab->offset[i] += slab->shape[i];
        if (slab->offset[i] < whole->shape[i]) {
            return true;
        }
        slab->offset[i] = 0;
    }
    return false;
}

bool th_next_slab(const th_tensor *whole, uint64_t most_bytes, th_tensor *slab) {
    if (!slab->name) {
        *slab = *whole;
    } else if (!move_on(whole, slab)) {
        return false;
    }
    uint64_t room = most_bytes * 8 / th_dtype_bits(whole->dtype);
    bool can_split = th_dtype_bits(whole->dtype) % 8 == 0 && th_tensor_bytes(whole) > 0;
    for (int i = whole->ndim - 1; can_split && i >= 0; i--) {
        uint64_t left = whole->shape[i] - slab->offset[i];
        slab->shape[i] = room < 1 ? 1 : (left < room ? left : room);
        room /= whole->shape[i];
    }
    return true;
}
