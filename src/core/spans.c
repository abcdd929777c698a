#include "core/spans.h"

#include <stdlib.h>
#include <strings.h>

#ifdef TH_WITH_NVTX
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxInitialize(reserved) (void)0
#define nvtxRangePushA(name) (void)0
#define nvtxRangePop() (void)0
#endif

#include "core/run.h"
#include "system/memory.h"

static _Thread_local struct {
    uint64_t identity;
    th_track *track;
} latest;

/* Left to the first span, NVTX's start would race with other threads' spans. */
static void start_nvtx(void) {
    nvtxInitialize(NULL);
}

void th_spans_init(th_spans *spans) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_nvtx);
    static _Atomic uint64_t runs;
    spans->identity = ++runs;
    pthread_mutex_init(&spans->mutex, NULL);
}

int64_t th_time_ns(const th_run *run) {
    return th_now(run);
}

static void warn_of_limit(th_run *run, const char *name) {
    if (!atomic_exchange(&run->spans.warned_of_limit, true)) {
        th_warn(
            run,
            "span \"%.100s\" is dropped, as later ones may be: a name is UTF-8 of 1 to %d bytes, "
            "and a run can have %d threads with %d names each, nested %d deep",
            name ? name : "", TH_MAX_SPAN_NAME, TH_MAX_SPAN_THREADS, TH_MAX_SPAN_KINDS,
            TH_MAX_SPAN_DEPTH);
    }
}

static void warn_of_balance(th_run *run, const char *problem, const char *name) {
    if (!atomic_exchange(&run->spans.warned_of_balance, true)) {
        th_warn(run, "spans are unbalanced: %s%s; pair each th_span_begin with a th_span_end", name,
                problem);
    }
}

static bool is_valid_name(const char *name) {
    return name && name[0] && strnlen(name, TH_MAX_SPAN_NAME + 1) <= TH_MAX_SPAN_NAME &&
           th_is_utf8(name);
}

/* Inside the mutex. A new thread often has the id of one that ended, and so takes over its track.
 */
static th_track *find_track(th_spans *spans, const char *name) {
    th_track *first = spans->tracks;
    for (th_track *track = first; track; track = track->next) {
        if (strcmp(track->root.name, name) == 0 &&
            (name[0] || pthread_equal(track->thread, pthread_self()))) {
            return track;
        }
    }
    int number = first ? first->number + 1 : 1;
    th_track *track = number <= TH_MAX_SPAN_THREADS ? calloc(1, sizeof *track) : NULL;
    if (track) {
        memcpy(track->root.name, name, strlen(name) + 1);
        track->open[0] = &track->root;
        track->thread = pthread_self();
        track->number = number;
        track->next = first;
        spans->tracks = track;
    }
    return track;
}

static inline th_track *own_track(th_run *run) {
    if (latest.identity != run->spans.identity && !run->forked) {
        pthread_mutex_lock(&run->spans.mutex);
        latest.track = find_track(&run->spans, "");
        pthread_mutex_unlock(&run->spans.mutex);
        latest.identity = run->spans.identity;
    }
    return run->forked ? NULL : latest.track;
}

static th_span_kind *find_kind_by_text(th_track *track, th_span_kind *parent, const char *name) {
    for (th_span_kind *kind = parent->first_child; kind && name; kind = kind->next_sibling) {
        if (strcmp(kind->name, name) == 0) {
            return kind;
        }
    }
    if (!is_valid_name(name) || track->kind_count == TH_MAX_SPAN_KINDS) {
        return NULL;
    }
    th_span_kind *kind = &track->kinds[track->kind_count];
    memcpy(kind->name, name, strlen(name) + 1);
    kind->known_as = th_is_constant(name) ? name : kind->name;
    kind->parent = parent;
    kind->next_sibling = parent->first_child;
    parent->first_child = kind;
    track->kind_count++;
    return kind;
}

static inline th_span_kind *find_kind(th_track *track, th_span_kind *parent, const char *name) {
    for (th_span_kind *kind = parent->first_child; kind; kind = kind->next_sibling) {
        if (kind->known_as == name) {
            return kind;
        }
    }
    return find_kind_by_text(track, parent, name);
}

void th_span_begin(th_run *run, const char *name) {
    th_track *track = own_track(run);
    bool fits = track && track->dropped_depth == 0 && track->depth < TH_MAX_SPAN_DEPTH;
    th_span_kind *kind = fits ? find_kind(track, track->open[track->depth], name) : NULL;
    if (kind) {
        nvtxRangePushA(kind->name);
        int depth = ++track->depth;
        track->open[depth] = kind;
        track->paused_ns[depth] = atomic_load_explicit(&run->spans.paused_ns, memory_order_relaxed);
        track->began_ns[depth] = th_now(run);
    } else if (!run->forked) {
        warn_of_limit(run, name);
    }
    if (track && !kind) {
        track->dropped_depth++;
    }
}

static inline void count_span(th_run *run, const th_track *track, th_span_kind *kind,
                              int64_t began_ns, int64_t ended_ns, int64_t paused_ns) {
    /* The loop's forward pass may also serve an evaluation, which is no part of the step time. */
    th_doing doing = atomic_load_explicit(&run->activity.doing, memory_order_relaxed);
    if (doing == TH_IN_STEP || (doing >= TH_RUNNING_HOOKS && doing <= TH_REPORTING)) {
        int64_t total_ns = atomic_load_explicit(&kind->total_ns, memory_order_relaxed);
        total_ns += ended_ns - began_ns > paused_ns ? ended_ns - began_ns - paused_ns : 0;
        atomic_store_explicit(&kind->total_ns, total_ns, memory_order_relaxed);
    }
    if (atomic_load_explicit(&run->trace.takes_spans, memory_order_relaxed)) {
        th_trace_add(run, track->number, kind->name, began_ns, ended_ns);
    }
}

void th_span_end(th_run *run) {
    int64_t now_ns = th_now(run);
    th_track *track = own_track(run);
    if (!track) {
        return;
    }
    if (track->dropped_depth > 0) {
        track->dropped_depth--;
    } else if (track->depth == 0) {
        warn_of_balance(run, "one ended that had not begun", "");
    } else {
        int depth = track->depth--;
        int64_t paused_ns = atomic_load_explicit(&run->spans.paused_ns, memory_order_relaxed);
        count_span(run, track, track->open[depth], track->began_ns[depth], now_ns,
                   paused_ns - track->paused_ns[depth]);
        nvtxRangePop();
    }
}

void th_span_add(th_run *run, const char *track_name, const char *name, int64_t start_ns,
                 int64_t duration_ns) {
    if (run->forked) {
        return;
    }
    pthread_mutex_lock(&run->spans.mutex);
    th_track *track = is_valid_name(track_name) ? find_track(&run->spans, track_name) : NULL;
    th_span_kind *kind = track ? find_kind(track, &track->root, name) : NULL;
    if (kind && duration_ns >= 0 && start_ns >= 0 && duration_ns <= INT64_MAX / 4 - start_ns) {
        count_span(run, track, kind, start_ns, start_ns + duration_ns, 0);
    } else if (kind) {
        warn_of_balance(run, " has a negative time", name);
    } else {
        warn_of_limit(run, name);
    }
    pthread_mutex_unlock(&run->spans.mutex);
}

static bool is_data(const th_span_kind *kind) {
    return strncasecmp(kind->name, "data", strlen("data")) == 0;
}

static int64_t data_time_below(const th_track *track) {
    int64_t total_ns = 0;
    for (const th_span_kind *kind = track->kinds; kind < track->kinds + track->kind_count; kind++) {
        bool outermost = is_data(kind);
        for (const th_span_kind *outer = kind->parent; outermost && outer; outer = outer->parent) {
            outermost = !is_data(outer);
        }
        total_ns += outermost ? kind->total_ns : 0;
    }
    return total_ns;
}

static void check_loop_track(th_run *run, th_track *track) {
    if (track->depth > 0) {
        warn_of_balance(run, " was still open at the end of a step",
                        track->open[track->depth]->name);
    }
    for (; track->depth > 0; track->depth--) {
        nvtxRangePop();
    }
    track->dropped_depth = 0;
    run->spans.data_ns = data_time_below(track);
}

static const th_metric *metric_for(th_run *run, const th_track *track, const th_span_kind *kind) {
    char name[TH_MAX_SPAN_DEPTH * (TH_MAX_SPAN_NAME + 1) + 128] = "";
    char below[sizeof name];
    for (; kind != &track->root; kind = kind->parent) {
        memcpy(below, name, sizeof name);
        th_format(name, sizeof name, "/%s%s", kind->name, below);
    }
    const char *owner = kind->name[0] || th_is_loop_track(track) ? kind->name : "other_threads";
    th_format(below, sizeof below, "span%s%s%s", owner[0] ? "/" : "", owner, name);
    if (strlen(below) > TH_MAX_NAME || run->metrics.count >= TH_MAX_METRICS * 3 / 4) {
        warn_of_limit(run, below);
        return NULL;
    }
    return th_declare(run, &TH_METRIC(.name = below, .format = ".1%"));
}

/* Threads that have spans of one name add up. */
static void report_track(th_run *run, th_track *track, int64_t window_ns) {
    for (th_span_kind *kind = track->kinds; kind < track->kinds + track->kind_count; kind++) {
        int64_t total_ns = kind->total_ns;
        if (!kind->metric && (total_ns == 0 || !(kind->metric = metric_for(run, track, kind)))) {
            continue;
        }
        th_value share = {kind->metric, 0};
        th_any_value(&run->metrics, run->metrics.slots[kind->metric->index], &share.value);
        share.value += (double)(total_ns - kind->reported_ns) / (double)window_ns;
        kind->reported_ns = total_ns;
        th_report(run, &share, 1);
    }
}

void th_spans_report(th_run *run) {
    th_spans *spans = &run->spans;
    int64_t window_ns = run->progress.busy_ns - spans->reported_busy_ns;
    bool reports = th_due(run, TH_LOG) && window_ns > 0 && run->comm.rank == 0;
    for (th_track *track = spans->tracks; track; track = track->next) {
        if (th_is_loop_track(track)) {
            check_loop_track(run, track);
        }
        if (reports) {
            report_track(run, track, window_ns);
        }
    }
    spans->reported_busy_ns = reports ? run->progress.busy_ns : spans->reported_busy_ns;
}

void th_spans_free(th_spans *spans) {
    for (th_track *track = spans->tracks; track;) {
        th_track *next = track->next;
        free(track);
        track = next;
    }
    pthread_mutex_destroy(&spans->mutex);
}
