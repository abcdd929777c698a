/* A checkpoint's manifest, as read from its folder. checkpoint/source.h has its tensors. Messages
 * name the file. */
#ifndef TH_CHECKPOINT_READER_H
#define TH_CHECKPOINT_READER_H

#include "formats/manifest.h"
#include "system/files.h"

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

void th_reader_close(th_checkpoint_reader *reader);

#endif
