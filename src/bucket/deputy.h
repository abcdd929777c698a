/* On a host without rank 0, one rank stands in for it towards that host's `trainhooks run`: it
 * keeps a status.json where rank 0's working copy would be, and heeds a STOP file there. */
#ifndef TH_BUCKET_DEPUTY_H
#define TH_BUCKET_DEPUTY_H

#include "bucket/copy.h"
#include "formats/status.h"

/* Starts as zeros. The calls do nothing on a rank that is no deputy. */
typedef struct th_deputy {
    th_copy copy;
    th_status status;
} th_deputy;

/* Takes the post if it is free. Rank 0 must have opened its own copy by now. */
void th_deputy_start(th_deputy *deputy, const th_store *store, const char *local_dir);

void th_deputy_poll(th_deputy *deputy, int64_t step, th_requests *requests);

/* `ending` may be NULL. */
void th_deputy_end(th_deputy *deputy, const th_ending *ending);

#endif
