/* Puts one safetensors file in a checkpoint's folder, which it makes if need be. It runs on the
 * saver's thread, and returns when the file is durable. */
#ifndef TH_CHECKPOINT_WRITING_H
#define TH_CHECKPOINT_WRITING_H

#include "checkpoint/staging.h"
#include "formats/manifest.h"
#include "formats/tensors.h"

/* Takes the data of `tensors` from the staging, and sets the file's seal. */
bool th_write_data_file(th_staging *staging, th_tensors *tensors, th_data_file *file,
                        const char *checkpoint, th_error *error);

/* Makes it a hard link to the file of its name and seal in the checkpoint `twin`. Where that can't
 * be done, it becomes a verified copy of the one in `spare`. */
bool th_reuse_data_file(const th_data_file *file, const char *checkpoint, const char *twin,
                        const char *spare, th_pulse *pulse, th_error *error);

#endif
