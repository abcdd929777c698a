/* The files that the program puts in its working copy. They go up under their own names, and are
 * never downloaded, so the slot has a record of those that must not go up as they are. */
#ifndef TH_BUCKET_OWN_FILES_H
#define TH_BUCKET_OWN_FILES_H

#include "bucket/copy.h"

/* Sends those that are new or have changed. */
bool th_send_own_files(const th_copy *copy, const th_store *store, th_error *error);

/* Records all as sent, since the bucket may have newer ones from another host. */
bool th_pass_over_own_files(const th_copy *copy, th_error *error);

#endif
