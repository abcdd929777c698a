/* Making and freeing a run, and what a fork does to it. */
#include "run/run.h"

#include <stdlib.h>

#include "control/topology.h"
#include "data/sampler.h"
#include "system/address.h"
#include "system/sized_structs.h"
#include "system/terminal.h"

/* Three minutes by default: twice the lease of NFS. */
#define DISK_TIMEOUTS_FOR_A_LOCK 6

static pthread_mutex_t open_runs_mutex = PTHREAD_MUTEX_INITIALIZER;
static th_run *open_runs;

static void before_fork(void) {
    pthread_mutex_lock(&open_runs_mutex);
}

static void after_fork_in_parent(void) {
    pthread_mutex_unlock(&open_runs_mutex);
}

/* The child has none of our threads, and is no rank. */
static void after_fork_in_child(void) {
    for (th_run *run = open_runs; run; run = run->next_open) {
        th_end_lease(&run->lease);
        th_mirror_unlock(run->mirror);
        run->phase = TH_INERT;
        run->started = false;
        run->spans.is_inert = true;
        run->trace.on = false;
        run->eval.open = false;
        run->logs.writer.ring = NULL;
        run->group.broken = true;
    }
    pthread_mutex_unlock(&open_runs_mutex);
}

static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static void enlist(th_run *run) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&open_runs_mutex);
    run->next_open = open_runs;
    open_runs = run;
    pthread_mutex_unlock(&open_runs_mutex);
}

static void delist(th_run *run) {
    pthread_mutex_lock(&open_runs_mutex);
    th_run **link = &open_runs;
    while (*link != run) {
        link = &(*link)->next_open;
    }
    *link = run->next_open;
    pthread_mutex_unlock(&open_runs_mutex);
}

static bool settle_options(th_run *run, const th_options *given, th_error *error) {
    th_group *group = &run->group;
    th_options options;
    bool ok = th_copy_sized(&options, sizeof options, given, "th_options", error);
    if (!th_group_init(group, options.comm, &run->requests, error)) {
        return false;
    }
    run->incidents = (th_incidents){.rank = group->rank, .ranks = group->ranks};
    run->settings.options.comm = options.comm ? &group->comm : NULL;
    run->clock.read = options.clock;
    run->clock.origin_ns = th_now(run);
    if (group->rank == 0) {
        th_warn_of_unknown_variables();
    }
    ok = ok && th_settings_resolve(&run->settings, &options, group->rank, group->ranks, error);
    if (!th_all_succeeded(group, ok, error)) {
        return false;
    }
    th_buffer lines = {0};
    th_settings_describe_shared(&run->settings, &lines);
    ok = th_same_on_all_ranks(group, &lines, error);
    th_buffer_free(&lines);
    return ok;
}

static bool nap(void *unused) {
    (void)unused;
    th_sleep(100 * TH_MILLISECOND);
    return true;
}

static bool lock_folder(th_run *run, th_error *error) {
    const char *folder = run->settings.folder.text;
    if (!th_make_folders(folder)) {
        return th_file_error(error, "make the run folder (option dir)", folder);
    }
    th_patience patience = {DISK_TIMEOUTS_FOR_A_LOCK * run->settings.disk_timeout_ns, nap, NULL};
    th_lock_result result =
        th_lock_when_free(folder, folder, patience, &run->lease.lock_file, error);
    if (result == TH_LOCK_UNSUPPORTED) {
        th_warn(run, "%s", error->message);
    }
    if (result == TH_LOCK_BUSY && run->topology.ranks > run->group.ranks) {
        th_set_error(error,
                     "%s. This is rank %d of %d under %s, but the run has no communicator: for "
                     "ranks that share a folder, set the option comm, as in "
                     ".comm = th_mpi_comm(MPI_COMM_WORLD)",
                     error->message, run->topology.rank, run->topology.ranks,
                     run->topology.launcher);
    }
    return result == TH_LOCK_TAKEN || result == TH_LOCK_UNSUPPORTED;
}

static void fail_for_takeover(void *run, const char *message) {
    th_end(run, TH_FAILED, TH_BY_TAKEOVER, message);
}

static bool take_folder(th_run *run, th_error *error) {
    th_lease *lease = &run->lease;
    lease->on_loss = fail_for_takeover;
    lease->user = run;
    th_mirror_needs needs = {&run->settings, &run->group, lease, &run->incidents, &run->activity};
    if (th_is_address(run->settings.options.dir) && !th_mirror_open(&run->mirror, needs, error)) {
        return false;
    }
    if (run->settings.options.read_only) {
        return true;
    }
    if (!th_all_succeeded(&run->group, run->group.rank != 0 || lock_folder(run, error), error)) {
        return false;
    }
    th_begin_lease(lease, run->settings.folder.text);
    th_broadcast(&run->group, &lease->own, sizeof lease->own, 0);
    run->incidents.folder = lease->folder;
    return true;
}

/* Gives each part what it needs of the others. */
static void connect_parts(th_run *run) {
    const th_settings *settings = &run->settings;
    const th_options *options = &settings->options;
    run->progress = (th_progress){.size = sizeof(th_progress),
                                  .steps_per_epoch = TH_UNSET,
                                  .last_step = TH_UNSET,
                                  .epoch_end = TH_UNSET};
    run->epochs = (th_epochs){
        .sampler = th_sampler_makes_sense(&settings->sampler) ? &settings->sampler : NULL,
        .fixed_steps = options->steps_per_epoch};
    th_move_to_step(run, 0);
    run->loop =
        (th_loop){.samples = TH_UNSET, .tokens = TH_UNSET, .batch_samples = settings->batch_share};
    run->save_interval.is_automatic =
        th_cadence_of(options->checkpoint_every).unit == TH_CADENCE_AUTO;
    run->guards = (th_guards){.settings = &run->settings,
                              .metrics = &run->metrics,
                              .logs = &run->logs,
                              .incidents = &run->incidents};
    th_hash_command(&run->parameters, NULL, 0);
    run->interludes.kept.evaluated_step = TH_UNSET;
    run->logs.outputs =
        (th_outputs){.folder = settings->folder.text,
                     .shown_folder = options->dir,
                     .set_apart = options->gpu_own_folder ? options->gpu_prefix : NULL,
                     .lease = &run->lease,
                     .requests = &run->requests};
    run->logs.writer.outputs = &run->logs.outputs;
    run->logs.writer.timeout_ns = settings->disk_timeout_ns;
    run->gauges.incidents = &run->incidents;
    run->stragglers = (th_stragglers){.progress = &run->progress,
                                      .incidents = &run->incidents,
                                      .warmup_steps = options->warmup_steps};
    run->saver = (th_saver){.settings = settings,
                            .state = &run->state,
                            .incidents = &run->incidents,
                            .memory = &run->memory,
                            .group = &run->group,
                            .mirror = run->mirror,
                            .logs = &run->logs};
}

static bool inherit_options(th_run *run, th_error *error) {
    th_checkpoint_reader newest = {0};
    th_buffer text = {0};
    bool ok = run->group.rank != 0 || th_open_newest(run->settings.folder.text, &newest, error);
    const json_t *own = json_object_get(newest.manifest.run, "options");
    if (own) {
        th_json_add(&text, own, 0);
    }
    ok = th_all_succeeded(&run->group, ok, error) &&
         th_broadcast_buffer(&run->group, &text, 0, error);
    json_t *earlier = th_json_parse(th_buffer_text(&text), text.length, 0, &(th_error){""});
    th_settings_inherit(&run->settings, earlier);
    json_decref(earlier);
    th_buffer_free(&text);
    th_reader_close(&newest);
    return ok;
}

#define REMEMBER(key, value) th_memory_add(&run->memory, key, &(value), sizeof(value), error)

static bool remember_parts(th_run *run, th_error *error) {
    return REMEMBER("core/eval", run->interludes.kept) &&
           REMEMBER("core/account", run->breakdown.now.seconds) &&
           REMEMBER("core/data", run->data_place) && REMEMBER("core/epochs", run->epochs.own) &&
           REMEMBER("core/break", run->loop.left) &&
           REMEMBER("core/save_cost", run->save_interval.cost_ns);
}

static bool build(th_run *run, void (*assemble)(th_run *run), th_error *error) {
    connect_parts(run);
    th_timers_init(&run->timers, &run->settings, run->group.ranks);
    bool ok = th_saver_init(&run->saver, error) && remember_parts(run, error) &&
              (run->group.rank != 0 || th_writer_start(&run->logs.writer, error));
    if (ok && th_metrics_init(&run->metrics, &run->settings, &run->requests)) {
        assemble(run);
    }
    return ok && !th_has_failed(&run->requests, error);
}

static void give_up(th_run *run, th_error *problem, th_error *error) {
    th_decide_failure(run, TH_BY_ERROR, problem->message);
    bool sinks_finished = th_finish_logs(&run->logs, &run->ending);
    th_mirror_finish(run->mirror, &run->ending);
    if (error || run->group.rank == 0 || run->group.broken) {
        th_deliver_error(problem, error);
    }
    /* A launcher kills the job when its first rank exits, so none leaves before that is said. */
    th_on_any_rank(&run->group, true);
    th_destroy_run(run, !sinks_finished);
}

th_run *th_create_run(const th_options *options, void (*assemble)(th_run *run), th_error *error) {
    th_error problem = {"no memory for a run"};
    th_guard_standard_descriptors();
    th_run *run = calloc(1, sizeof *run);
    if (!run) {
        th_deliver_error(&problem, error);
        return NULL;
    }
    run->lease.lock_file = -1;
    run->logs.progress = &run->progress;
    run->logs.writer.clock = &run->clock;
    run->spans = (th_spans){.clock = &run->clock,
                            .activity = &run->activity,
                            .incidents = &run->incidents,
                            .trace = &run->trace};
    th_spans_init(&run->spans);
    pthread_mutex_init(&run->trace.mutex, NULL);
    enlist(run);
    if (settle_options(run, options, &problem) &&
        th_find_topology(&run->topology, &run->group, &problem) && take_folder(run, &problem) &&
        inherit_options(run, &problem) &&
        th_all_succeeded(&run->group, build(run, assemble, &problem), &problem)) {
        return run;
    }
    give_up(run, &problem, error);
    return NULL;
}

/* Leaves alone a hook whose memory a stuck poller still has. */
static void release_hooks(th_run *run) {
    for (size_t i = run->hooks.count; i-- > 0;) {
        const th_hook *hook = &run->hooks.items[i];
        if (hook->release && !th_is_still_polled(&run->pollers, hook->user)) {
            hook->release(hook->user);
        }
    }
}

void th_destroy_run(th_run *run, bool sink_is_stuck) {
    bool pollers_ended = th_end_pollers(&run->pollers);
    bool gauges_ended = th_gauges_end(&run->gauges);
    bool saver_ended = !run->saver.settings || th_saver_free(&run->saver);
    th_end_lease(&run->lease);
    th_mirror_unlock(run->mirror);
    release_hooks(run);
    if (run->group.comm.release) {
        run->group.comm.release(run->group.comm.user);
    }
    if (sink_is_stuck || !pollers_ended || !gauges_ended || !saver_ended) {
        return; /* it stays in the list, where a leak checker can see that this is meant */
    }
    delist(run);
    th_mirror_free(run->mirror);
    th_free_logs(&run->logs);
    th_state_free(&run->state);
    th_memory_free(&run->memory);
    th_evaluation_free(&run->eval);
    th_buffer_free(&run->interludes.samples);
    th_spans_free(&run->spans);
    th_buffer_free(&run->trace.events);
    pthread_mutex_destroy(&run->trace.mutex);
    th_metrics_free(&run->metrics);
    json_decref(run->parameters.values);
    th_settings_free(&run->settings);
    th_free_all(&run->allocations);
    free(run);
}
