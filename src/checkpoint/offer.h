/* What one provider is offered from a source, and the calls that hand it over. */
#ifndef TH_CHECKPOINT_OFFER_H
#define TH_CHECKPOINT_OFFER_H

#include "checkpoint/source.h"
#include "checkpoint/state.h"

typedef struct th_offer {
    const th_provider *provider; /* or NULL, for a caller that only fetches, and then reads */
    th_source *source;
    const char *prefix; /* its tensors are those below this, or all with NULL */
    th_origin origin;
    th_tensors listed; /* what it has now, for one without `read` */
    th_buffer tensors; /* th_tensor, named from the prefix on */
    th_buffer memory;
} th_offer;

/* Adds the source's tensors, apart from those whose names match the list `skipped`. */
void th_offer_collect(th_offer *offer, const char *skipped);

/* The steps of a handover, in order. Only the last two change the program's state. Whether they
 * call the provider depends on nothing that differs between ranks. After false, the source's
 * verdict tells whether that is damage. */
bool th_offer_fetch(th_offer *offer, th_error *error);
bool th_offer_check(th_offer *offer, th_error *error);
bool th_offer_read(th_offer *offer, th_error *error);
bool th_offer_restore(th_offer *offer, th_error *error);

void th_offer_free(th_offer *offer);

#endif
