/* What the ranks' incident logs say about a launch that they left one by one. */
#ifndef TH_CLI_INCIDENTS_H
#define TH_CLI_INCIDENTS_H

#include "command.h"

typedef struct departures {
    long count; /* of ranks that failed with no agreement and said so, over all launches */
    long ranks; /* in the latest such launch */
} departures;

departures count_departures(const char *folder);

#endif
