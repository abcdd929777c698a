/* Where a process runs: the launcher's word, corrected by the communicator. */
#ifndef TH_CONTROL_TOPOLOGY_H
#define TH_CONTROL_TOPOLOGY_H

#include "control/group.h"

/* Without a group, only the launcher is asked. Collective. */
bool th_find_topology(th_topology *topology, th_group *group, th_error *error);
void th_set_gpu_count(th_topology *topology, int count);

/* `ranks` is the number in the run's group. */
void th_describe_topology(th_buffer *text, const th_topology *topology, int ranks);

#endif
