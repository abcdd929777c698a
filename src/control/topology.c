#include "control/topology.h"

#include <stdlib.h>

#include "folder/lock.h"
#include "system/launcher.h"

static void choose_strategy(th_topology *topology) {
    if (topology->tpu_chips > 0) {
        topology->strategy = TH_TPU;
    } else if (topology->hosts > 1 ||
               (topology->local_ranks > 0 && topology->local_ranks < topology->ranks)) {
        topology->strategy = TH_MANY_HOSTS;
    } else {
        topology->strategy =
            topology->ranks > 1 || topology->gpus > 1 ? TH_ONE_HOST : TH_ONE_DEVICE;
    }
}

static bool ask_host(th_topology *topology, th_error *error) {
    *topology = TH_TOPOLOGY();
    topology->tpu_chips = th_count_tpu_chips("/sys/bus/pci/devices");
    bool ok = th_read_launcher(topology, error);
    choose_strategy(topology);
    return ok;
}

static int by_host(const void *left, const void *right) {
    return strcmp(((const th_part *)left)->data, ((const th_part *)right)->data);
}

static void place_ranks(th_topology *topology, th_part *hosts, const char *own) {
    topology->local_rank = 0;
    topology->local_ranks = 0;
    for (int rank = 0; rank < topology->ranks; rank++) {
        bool neighbour = strcmp(hosts[rank].data, own) == 0;
        topology->local_ranks += neighbour;
        topology->local_rank += neighbour && rank < topology->rank;
    }
    qsort(hosts, (size_t)topology->ranks, sizeof *hosts, by_host);
    topology->hosts = 1;
    for (int rank = 1; rank < topology->ranks; rank++) {
        topology->hosts += by_host(&hosts[rank - 1], &hosts[rank]) != 0;
    }
}

bool th_find_topology(th_topology *topology, th_group *group, th_error *error) {
    bool ok = ask_host(topology, error);
    if (!group || !group->comm.all_gather) {
        return ok;
    }
    char own[65];
    th_part *hosts = NULL;
    th_host_name(own, sizeof own);
    if (!th_all_succeeded(group, ok, error) ||
        !th_all_gather(group, (th_part){own, strlen(own) + 1}, &hosts, error)) {
        return false;
    }
    topology->rank = group->rank;
    topology->ranks = group->ranks;
    place_ranks(topology, hosts, own);
    choose_strategy(topology);
    free(hosts);
    return true;
}

void th_set_gpu_count(th_topology *topology, int count) {
    topology->gpus = count;
    choose_strategy(topology);
}

void th_describe_topology(th_buffer *text, const th_topology *topology, int ranks) {
    static const char *const strategies[] = {[TH_ONE_DEVICE] = "one device",
                                             [TH_ONE_HOST] = "several devices on one host",
                                             [TH_MANY_HOSTS] = "several hosts",
                                             [TH_TPU] = "TPU"};
    th_buffer_add_text(text, strategies[topology->strategy]);
    if (topology->tpu_chips > 0) {
        th_buffer_print(text, " (%d chips here)", topology->tpu_chips);
    }
    if (topology->gpus > 0) {
        th_buffer_print(text, " (%d GPU%s here)", topology->gpus, topology->gpus > 1 ? "s" : "");
    }
    if (strcmp(topology->launcher, "none") == 0 && topology->ranks == 1) {
        return;
    }
    th_buffer_print(text, "; launcher %s, %s rank %d of %d", topology->launcher, topology->role,
                    topology->rank, topology->ranks);
    if (topology->local_rank >= 0) {
        th_buffer_print(text, ", local rank %d", topology->local_rank);
    }
    if (topology->hosts > 0) {
        th_buffer_print(text, ", %d host%s", topology->hosts, topology->hosts > 1 ? "s" : "");
    }
    if (topology->ranks > ranks) {
        th_buffer_add_text(text, ", with no communicator");
    }
}
