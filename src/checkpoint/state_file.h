/* Reads safetensors files, and verifies what it reads. Messages name the file. */
#ifndef TH_CHECKPOINT_STATE_FILE_H
#define TH_CHECKPOINT_STATE_FILE_H

#include "formats/boxes.h"
#include "formats/manifest.h"
#include "system/files.h"

/* It holds no descriptor, since a restore may use thousands of files. */
typedef struct th_state_file {
    th_path path;
    const char *image; /* the whole file, if it is in memory */
    uint64_t head_bytes;
    th_tensors tensors; /* by name, with no `data` */
} th_state_file;

/* Reads the head, and checks it against the seal if there is one. Close it whatever the verdict. */
th_verdict th_state_file_open(th_state_file *state, const char *path, const th_file_seal *seal,
                              th_error *error);
th_verdict th_state_file_open_image(th_state_file *state, const th_buffer *image, th_error *error);

/* Adds to `reads` what it takes to fill `part` as far as it lies in a piece of the file, and
 * returns that many bytes. */
uint64_t th_add_reads(th_buffer *reads, const th_state_file *state, th_stored *piece,
                      const th_tensor *part);

/* Carries them out, side by side, and frees the list. After damage, the parts hold rubbish. */
th_verdict th_do_reads(th_buffer *reads, th_error *error);

/* Reads all of a file, only to check it. */
th_verdict th_verify_file(const char *path, const th_file_seal *seal, th_error *error);

void th_state_file_close(th_state_file *state);

#endif
