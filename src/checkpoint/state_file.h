/* Reads one safetensors file, and verifies what it reads. Messages name the file. */
#ifndef TH_CHECKPOINT_STATE_FILE_H
#define TH_CHECKPOINT_STATE_FILE_H

#include "formats/manifest.h"
#include "formats/tensors.h"
#include "system/files.h"

typedef struct th_state_file {
    th_path path;
    int file;
    uint64_t head_bytes;
    bool has_checksums;
    th_tensors tensors; /* by name, with `data` NULL until the caller sets it */
} th_state_file;

/* Reads the head, and checks it against the seal if there is one. Close it whatever the verdict. */
th_verdict th_state_file_open(th_state_file *state, const char *path, const th_file_seal *seal,
                              th_error *error);

/* Reads each tensor that has `data` to that place. With `verify_rest`, the others are read too,
 * only to be checked. After damage, the places hold rubbish. */
th_verdict th_state_file_read(th_state_file *state, bool verify_rest, th_error *error);

void th_state_file_close(th_state_file *state);

#endif
