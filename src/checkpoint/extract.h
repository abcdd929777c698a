/* One kept object of a checkpoint, for a reader that has no run. */
#ifndef TH_CHECKPOINT_EXTRACT_H
#define TH_CHECKPOINT_EXTRACT_H

#include "bucket/view.h"
#include "checkpoint/offer.h"

typedef struct th_extract {
    th_view view; /* where the folder is an address */
    th_checkpoint_reader reader;
    th_source source;
    th_offer offer; /* its tensors are the object's, whole, for th_read */
} th_extract;

/* `folder` is as for th_find_checkpoint, and a NULL name takes all. Close it whatever the result.
 */
bool th_extract_open(th_extract *extract, const char *folder, bool best, const char *name,
                     th_error *error);

void th_extract_close(th_extract *extract);

#endif
