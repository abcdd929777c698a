/* The arithmetic of boxes within a tensor. */
#ifndef TH_FORMATS_BOXES_H
#define TH_FORMATS_BOXES_H

#include "formats/tensors.h"

typedef struct th_box {
    size_t offset[TH_MAX_DIMENSIONS];
    size_t shape[TH_MAX_DIMENSIONS];
} th_box;

th_box th_box_of(const th_tensor *tensor);
uint64_t th_box_volume(const th_box *box, int ndim);

/* Whether they have an element in common. `common` is then all that they have. */
bool th_boxes_meet(const th_box *left, const th_box *right, int ndim, th_box *common);

/* A rank's box of a sharded tensor. A layout is a list of those, without the empty ones. */
typedef struct th_holding {
    th_box box;
    int64_t rank;
} th_holding;

/* Sorts by offset, so that the ranks that hold one box come together, the lowest first. */
void th_sort_layout(th_holding *layout, size_t count);

/* How many holdings from `first` on have its box. */
size_t th_count_copies(const th_holding *layout, size_t count, size_t first);

/* Checks that a sorted layout has no gap and no overlap. The message names the tensor. */
bool th_check_layout(const th_holding *layout, size_t count, const th_tensor *whole,
                     th_error *error);

/* What two boxes have in common, as runs of bytes that are contiguous in both. */
typedef struct th_runs {
    uint64_t count;
    uint64_t bytes; /* of each */
    int ndim;       /* of the grid that the runs form */
    size_t shape[TH_MAX_DIMENSIONS];
    uint64_t starts[2];
    uint64_t strides[2][TH_MAX_DIMENSIONS];
} th_runs;

/* The count is 0 if they have nothing in common. */
th_runs th_runs_between(const th_tensor *first, const th_tensor *second);

/* Where a run begins in the memory of the first (0) or the second (1). It rises with the index. */
uint64_t th_run_start(const th_runs *runs, int side, uint64_t index);

/* Goes through a whole tensor in order, in contiguous parts of at most `most_bytes`. `slab` starts
 * as zeros. Returns false after the last. */
bool th_next_slab(const th_tensor *whole, uint64_t most_bytes, th_tensor *slab);

#endif
