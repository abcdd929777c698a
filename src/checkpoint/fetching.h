/* The files of a checkpoint whose run is in a bucket come to this host when they are first read. */
#ifndef TH_CHECKPOINT_FETCHING_H
#define TH_CHECKPOINT_FETCHING_H

#include "checkpoint/reader.h"

/* Does nothing for any other checkpoint. A whole copy of the file on this host saves the download.
 * A file that the bucket lacks is damage, and a bucket that can't be read is not. */
th_verdict th_fetch_data_file(const th_checkpoint_reader *reader, const th_data_file *file,
                              th_error *error);

#endif
