/* From a checkpoint's files into the program's state. Both calls are collective. */
#ifndef TH_CORE_LOADING_H
#define TH_CORE_LOADING_H

#include "formats/manifest.h"

/* Providers get their state only when every rank has verified all of its files. */
th_verdict th_load_checkpoint(th_run *run, const char *checkpoint, const th_manifest *manifest,
                              th_error *error);

/* Loads only the weights, from one file. The seal is NULL for a file that has no manifest. */
th_verdict th_load_weights(th_run *run, const char *path, const th_file_seal *seal,
                           th_error *error);

#endif
