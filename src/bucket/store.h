/* What we ask of a bucket. Objects are named from the store's address on. A set of them is a JSON
 * object with their names as keys; with an empty one, nothing is asked. */
#ifndef TH_BUCKET_STORE_H
#define TH_BUCKET_STORE_H

#include "bucket/rclone.h"
#include "system/json.h"

/* Adds the objects in a folder that match rclone's patterns, one a line, to the set, with their
 * sizes. The folder is "" or ends with a slash. */
bool th_store_list(const th_store *store, const char *folder, const char *patterns, json_t *objects,
                   th_error *error);

/* An object that is not there fails, or reads as empty. */
bool th_store_read(const th_store *store, const char *name, th_buffer *text, th_error *error);

/* By way of a file in `folder`, which this call makes and removes. */
bool th_store_write(const th_store *store, const char *name, const json_t *value,
                    const char *folder, th_error *error);

/* Every file below the folder becomes the object of the same name. */
bool th_store_upload(const th_store *store, const char *folder, th_error *error);

/* Each object becomes the file of the same name below the folder, unless it is not there. */
bool th_store_download(const th_store *store, json_t *objects, const char *folder, th_error *error);

bool th_store_delete(const th_store *store, json_t *objects, th_error *error);

#endif
