/* Makes a local copy match the bucket, apart from the checkpoints' tensors. What is there already
 * stays only if its content is the bucket's, so a stale copy never wins. */
#ifndef TH_BUCKET_DOWNLOAD_H
#define TH_BUCKET_DOWNLOAD_H

#include "bucket/copy.h"

/* Brings the manifests and, with `logs`, the logs. It can be killed and repeated. */
bool th_download(th_copy *copy, const th_contents *contents, bool logs, th_error *error);

/* Puts a lease's status into the folder. With no text, it removes the file. */
bool th_place_status(const th_copy *copy, th_buffer *status, th_error *error);

#endif
