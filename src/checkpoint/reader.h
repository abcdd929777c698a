/* The one reader of checkpoints: for a restore, weights_from, load_weights and the command line.
 * Messages name the file. */
#ifndef TH_CHECKPOINT_READER_H
#define TH_CHECKPOINT_READER_H

#include "checkpoint/state_file.h"

/* In place of a rank. */
#define TH_SHARED_FILE (-1)

typedef struct th_checkpoint_reader {
    th_path path;
    bool is_bare_file; /* `path` is a safetensors file, and there is no manifest */
    th_buffer text;    /* the manifest's */
    th_manifest manifest;
} th_checkpoint_reader;

/* Reads the manifest of a checkpoint's folder. Unless `step` is TH_UNSET, that of another step is
 * damage. Close it whatever the verdict. */
th_verdict th_reader_open(th_checkpoint_reader *reader, const char *path, int64_t step,
                          th_error *error);

/* How many ranks have a file of their own. */
static inline int64_t th_rank_file_count(const th_checkpoint_reader *reader) {
    return reader->manifest.rank_files ? reader->manifest.ranks : 0;
}

/* Opens a rank's file or the shared one, checked against the manifest. Close it whatever the
 * verdict. */
th_verdict th_reader_open_file(const th_checkpoint_reader *reader, int64_t rank,
                               th_state_file *file, th_error *error);

void th_reader_close(th_checkpoint_reader *reader);

#endif
