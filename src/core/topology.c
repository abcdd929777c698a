/* Where a process runs: the launcher's word, corrected by the communicator. */
#include <stdlib.h>

#include "core/run.h"
#include "gauges/gauges.h"
#include "system/launcher.h"
#include "system/lock.h"
#include "system/terminal.h"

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

bool th_find_topology(th_run *run, th_error *error) {
    th_topology *topology = &run->topology;
    if (!th_all_succeeded(run, ask_host(topology, error), error)) {
        return false;
    }
    if (!run->settings.options.comm) {
        return true;
    }
    char own[65];
    th_host_name(own, sizeof own);
    th_part *hosts = th_gather_parts(run, own, strlen(own) + 1, error);
    if (!hosts) {
        return false;
    }
    topology->rank = run->comm.rank;
    topology->ranks = run->comm.ranks;
    place_ranks(topology, hosts, own);
    choose_strategy(topology);
    free(hosts);
    return true;
}

void th_set_gpu_count(th_run *run, int count) {
    run->topology.gpus = count;
    choose_strategy(&run->topology);
}

bool th_where(const th_run *run, th_topology *topology, th_error *error) {
    th_topology found = run ? run->topology : TH_TOPOLOGY();
    th_error problem;
    if (!run && !ask_host(&found, &problem)) {
        th_deliver_error(&problem, error);
        return false;
    }
    if (!run) {
        found.gpus = th_count_gpus();
        choose_strategy(&found);
    }
    found.size =
        topology->size > 0 && topology->size < sizeof found ? topology->size : sizeof found;
    memcpy(topology, &found, found.size);
    return true;
}

void th_describe_topology(const th_run *run, th_buffer *text) {
    static const char *const strategies[] = {[TH_ONE_DEVICE] = "one device",
                                             [TH_ONE_HOST] = "several devices on one host",
                                             [TH_MANY_HOSTS] = "several hosts",
                                             [TH_TPU] = "TPU"};
    const th_topology *topology = &run->topology;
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
    if (topology->ranks > run->comm.ranks) {
        th_buffer_add_text(text, ", with no communicator");
    }
}
