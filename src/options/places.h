/* The options that are paths: dir, start_from and weights_from. */
#ifndef TH_OPTIONS_PLACES_H
#define TH_OPTIONS_PLACES_H

#include "options/table.h"
#include "system/files.h"

bool th_is_path_option(const th_option *option);

/* Cleans them, and gives the run folder's absolute path. `own_dir` is the program's, which
 * TRAINHOOKS_DIR may have replaced in `options`. */
bool th_place_paths(th_options *options, const char *own_dir, int rank, th_path *folder,
                    th_error *error);

/* A run of this process has finished there, so TRAINHOOKS_DIR won't give the folder to another. */
void th_note_finished_folder(const char *folder);

#endif
