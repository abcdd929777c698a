/* The standard gauges. */
#ifndef TH_OBSERVE_STANDARD_GAUGES_H
#define TH_OBSERVE_STANDARD_GAUGES_H

#include <trainhooks.h>

#include "folder/incidents.h"

bool th_host_gauge(const th_options *options, th_gauge *gauge, th_error *error);

/* Fails only for bad options or lack of memory. Gives the number of GPUs that this process may use,
 * or TH_UNSET if the driver is slow to say. Without a driver the gauge reads nothing. */
bool th_gpu_gauge(const th_options *options, const th_incidents *incidents, th_gauge *gauge,
                  int *gpu_count, th_error *error);

/* The same count, without a run. */
int th_count_gpus(void);

#endif
