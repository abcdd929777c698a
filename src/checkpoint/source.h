/* The one reader of a checkpoint's tensors: for a restore, a broadcast, weights_from, load_weights
 * and the command line. It shows each tensor whole, and th_read gets any box of one from the pieces
 * that it was saved in. Only the files that are needed are opened. Messages name the file. */
#ifndef TH_CHECKPOINT_SOURCE_H
#define TH_CHECKPOINT_SOURCE_H

#include "checkpoint/reader.h"
#include "checkpoint/state_file.h"

struct th_source {
    /* By name, with no `data`. Those that were one rank's own are `per_rank`. */
    th_tensors tensors;
    const char *prefix; /* th_read's names are below this, unless it is NULL */
    th_verdict verdict; /* the worst of th_read's */
    th_error problem;   /* and its message */

    const th_checkpoint_reader *reader;
    th_buffer own_pieces;
    th_buffer whole_files;
    th_state_file **files; /* as in the manifest, and NULL until opened */
    size_t file_count;
    th_buffer *layouts; /* likewise */
    size_t layout_count;
};

/* Both start with the shared tensors, which are rank 0's where they differed. The source borrows
 * what it is given. Close it whatever the verdict. */
th_verdict th_source_open(th_source *source, const th_checkpoint_reader *reader, th_error *error);
th_verdict th_source_open_image(th_source *source, const th_buffer *image, th_error *error);

/* Adds the tensors that a rank saved for itself. With `as_that_rank` they also replace the shared
 * ones that differed. */
th_verdict th_source_add_own(th_source *source, int64_t rank, bool as_that_rank, th_error *error);

/* Adds those of all other ranks than 0 that lie below `prefix`, as PREFIX/rank-00001/TENSOR. */
th_verdict th_source_add_others(th_source *source, const char *prefix, th_error *error);

/* Opens the files of every `stride`th rank from `first`, to find one that is missing or cut. With
 * `verifies` it reads them through, to find any damage. */
th_verdict th_source_check_files(th_source *source, int64_t first, int64_t stride, bool verifies,
                                 th_error *error);

/* For messages: the file that has all shared tensors if there is one, or else the checkpoint. */
const char *th_source_place(const th_source *source);

void th_source_close(th_source *source);

#endif
