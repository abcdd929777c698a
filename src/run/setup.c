/* The calls that add to a run before its loop, and those that only ask. Each goes to one part. */
#include "control/topology.h"
#include "data/sampler.h"
#include "observe/standard_gauges.h"
#include "run/run.h"
#include "system/sized_structs.h"
#include "system/terminal.h"

/* Copies the caller's struct. Returns false if it is bad, or comes too late. */
static bool accept(th_run *run, const char *call, void *own, size_t size, const void *given,
                   const char *type) {
    th_error error;
    return th_check(run, th_copy_sized(own, size, given, type, &error), &error) &&
           th_require_unstarted(run, call);
}

void th_add_hook(th_run *run, const th_hook *given) {
    th_hook hook;
    th_error error;
    bool added = accept(run, "th_add_hook", &hook, sizeof hook, given, "th_hook") &&
                 th_check(run, th_hooks_add(&run->hooks, &run->timers, &hook, &error), &error);
    if (!added && hook.release) {
        hook.release(hook.user);
    }
}

void th_add_gauge(th_run *run, const th_gauge *given) {
    th_gauge gauge;
    th_error error;
    bool added = accept(run, "th_add_gauge", &gauge, sizeof gauge, given, "th_gauge") &&
                 th_check(run, th_start_gauge(&run->gauges, &run->timers, &gauge, &error), &error);
    if (!added && gauge.release) {
        gauge.release(gauge.user);
    }
}

void th_add_any_sink(th_run *run, th_any_sink sink) {
    th_error error = {"no memory for a sink"};
    bool exists = sink.sink.user || sink.role == TH_PROGRAM_SINK;
    th_check(run, exists && th_writer_add(&run->logs.writer, sink, &error), &error);
}

void th_add_sink(th_run *run, const th_sink *given) {
    th_sink sink;
    if (accept(run, "th_add_sink", &sink, sizeof sink, given, "th_sink")) {
        th_add_any_sink(run, (th_any_sink){.sink = sink, .role = TH_PROGRAM_SINK});
    } else if (sink.close) {
        sink.close(sink.user);
    }
}

void th_keep(th_run *run, const th_tensor *tensor) {
    th_error error;
    if (th_require_unstarted(run, "th_keep")) {
        th_check(run, th_state_keep(&run->state, tensor, &error), &error);
    }
}

void th_provide(th_run *run, const th_provider *provider) {
    th_error error;
    if (th_require_unstarted(run, "th_provide")) {
        th_check(run, th_state_provide(&run->state, provider, &error), &error);
    }
}

bool th_scales_loss(const th_run *run) {
    for (size_t i = 0; i < run->state.provider_count; i++) {
        if (run->state.providers[i]->scales_loss) {
            return true;
        }
    }
    return false;
}

void th_remember(th_run *run, const char *key, const void *data, size_t bytes) {
    th_error error;
    if (th_check_name(&run->metrics.names, key)) {
        th_check(run, th_memory_add(&run->memory, key, data, bytes, &error), &error);
    }
}

size_t th_recall(th_run *run, const char *key, void *data, size_t bytes) {
    return th_read_hex_text(json_object_get(run->saver.saved.point.hook_memory, key), data, bytes);
}

void *th_allocate(th_run *run, size_t bytes) {
    void *memory = th_allocate_owned(&run->allocations, bytes);
    if (!memory) {
        th_request_failure(&run->requests, "th_allocate found no memory for %zu bytes", bytes);
    }
    return memory;
}

void th_watch(th_run *run, int64_t interval_ns, void (*poll)(th_run *run, void *user), void *user) {
    th_error error;
    th_check(run, th_start_poller(&run->pollers, (th_poll){poll, run, user, interval_ns}, &error),
             &error);
}

static void add_parameter(th_run *run, const char *name, double number, const char *text) {
    th_error error;
    if (run->phase >= TH_STEPPING) {
        th_request_failure(
            &run->requests,
            "the hyperparameter \"%.200s\" comes after the first step; record it before",
            name ? name : "");
    } else if (th_check_name(&run->metrics.names, name)) {
        th_check(run, th_set_parameter(&run->parameters, name, number, text, &error), &error);
    }
}

void th_parameter(th_run *run, const char *name, double value) {
    add_parameter(run, name, value, NULL);
}

void th_parameter_text(th_run *run, const char *name, const char *value) {
    add_parameter(run, name, 0, value ? value : "");
}

void th_set_command(th_run *run, const char *words, size_t bytes) {
    th_hash_command(&run->parameters, words, bytes);
}

const char *th_version(void) {
    return TH_VERSION;
}

const th_options *th_get_options(const th_run *run) {
    return &run->settings.options;
}

const char *th_folder(const th_run *run) {
    return run->settings.folder.text;
}

const th_goal *th_get_goal(const th_run *run) {
    return &run->settings.goal;
}

const th_sampler *th_get_sampler(const th_run *run) {
    return &run->settings.sampler;
}

th_outputs *th_get_outputs(th_run *run) {
    return &run->logs.outputs;
}

const th_incidents *th_get_incidents(const th_run *run) {
    return &run->incidents;
}

int th_rank(const th_run *run) {
    return run->group.rank;
}

int th_ranks(const th_run *run) {
    return run->group.ranks;
}

th_range th_shard(const th_run *run, int64_t rows) {
    return th_share_of(rows > 0 ? rows : 0, run->group.rank, run->group.ranks);
}

void th_note_gpu_count(th_run *run, int count) {
    th_set_gpu_count(&run->topology, count);
}

bool th_where(const th_run *run, th_topology *topology, th_error *error) {
    th_topology found = run ? run->topology : TH_TOPOLOGY();
    th_error problem;
    if (!run && !th_find_topology(&found, NULL, &problem)) {
        th_deliver_error(&problem, error);
        return false;
    }
    if (!run) {
        th_set_gpu_count(&found, th_count_gpus());
    }
    found.size =
        topology->size > 0 && topology->size < sizeof found ? topology->size : sizeof found;
    memcpy(topology, &found, found.size);
    return true;
}
