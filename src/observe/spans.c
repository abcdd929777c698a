#include "observe/spans.h"

#include <stdlib.h>
#include <strings.h>

#ifdef TH_WITH_NVTX
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxInitialize(reserved) (void)0
#define nvtxRangePushA(name) (void)0
#define nvtxRangePop() (void)0
#endif

#include "system/text.h"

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

static void warn_of_limit(th_spans *spans, const char *name) {
    if (!atomic_exchange(&spans->warned_of_limit, true)) {
        th_give_warning(
            spans->incidents,
            "span \"%.100s\" is dropped, as later ones may be: a name is UTF-8 of 1 to %d bytes, "
            "and a run can have %d threads with %d names each, nested %d deep",
            name ? name : "", TH_MAX_SPAN_NAME, TH_MAX_SPAN_THREADS, TH_MAX_SPAN_KINDS,
            TH_MAX_SPAN_DEPTH);
    }
}

static void warn_of_balance(th_spans *spans, const char *problem, const char *name) {
    if (!atomic_exchange(&spans->warned_of_balance, true)) {
        th_give_warning(spans->incidents,
                        "spans are unbalanced: %s%s; pair each th_span_begin with a th_span_end",
                        name, problem);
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

static th_track *own_track(th_spans *spans) {
    if (latest.identity != spans->identity && !spans->is_inert) {
        pthread_mutex_lock(&spans->mutex);
        latest.track = find_track(spans, "");
        pthread_mutex_unlock(&spans->mutex);
        latest.identity = spans->identity;
    }
    return spans->is_inert ? NULL : latest.track;
}

static th_span_kind *find_kind(th_track *track, th_span_kind *parent, const char *name) {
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
    kind->parent = parent;
    kind->next_sibling = parent->first_child;
    parent->first_child = kind;
    track->kind_count++;
    return kind;
}

void th_open_span(th_spans *spans, const char *name) {
    th_track *track = own_track(spans);
    bool fits = track && track->dropped_depth == 0 && track->depth < TH_MAX_SPAN_DEPTH;
    th_span_kind *kind = fits ? find_kind(track, track->open[track->depth], name) : NULL;
    if (kind) {
        nvtxRangePushA(kind->name);
        int depth = ++track->depth;
        track->open[depth] = kind;
        track->paused_ns[depth] = atomic_load_explicit(&spans->paused_ns, memory_order_relaxed);
        track->began_ns[depth] = th_elapsed_ns(spans->clock);
    } else if (!spans->is_inert) {
        warn_of_limit(spans, name);
    }
    if (track && !kind) {
        track->dropped_depth++;
    }
}

static void count_span(th_spans *spans, const th_track *track, th_span_kind *kind, int64_t began_ns,
                       int64_t ended_ns, int64_t paused_ns) {
    /* The loop's forward pass may also serve an evaluation, which is no part of the step time. */
    th_doing doing = atomic_load_explicit(&spans->activity->doing, memory_order_relaxed);
    if (doing == TH_IN_STEP || (doing >= TH_RUNNING_HOOKS && doing <= TH_REPORTING)) {
        int64_t total_ns = atomic_load_explicit(&kind->total_ns, memory_order_relaxed);
        total_ns += ended_ns - began_ns > paused_ns ? ended_ns - began_ns - paused_ns : 0;
        atomic_store_explicit(&kind->total_ns, total_ns, memory_order_relaxed);
    }
    if (atomic_load_explicit(&spans->trace->takes_spans, memory_order_relaxed)) {
        th_trace_add(spans->trace, (th_trace_event){kind->name, track->number, began_ns, ended_ns});
    }
}

void th_close_span(th_spans *spans) {
    int64_t now_ns = th_elapsed_ns(spans->clock);
    th_track *track = own_track(spans);
    if (!track) {
        return;
    }
    if (track->dropped_depth > 0) {
        track->dropped_depth--;
    } else if (track->depth == 0) {
        warn_of_balance(spans, "one ended that had not begun", "");
    } else {
        int depth = track->depth--;
        int64_t paused_ns = atomic_load_explicit(&spans->paused_ns, memory_order_relaxed);
        count_span(spans, track, track->open[depth], track->began_ns[depth], now_ns,
                   paused_ns - track->paused_ns[depth]);
        nvtxRangePop();
    }
}

void th_add_span(th_spans *spans, const char *track_name, const char *name, int64_t start_ns,
                 int64_t duration_ns) {
    if (spans->is_inert) {
        return;
    }
    pthread_mutex_lock(&spans->mutex);
    th_track *track = is_valid_name(track_name) ? find_track(spans, track_name) : NULL;
    th_span_kind *kind = track ? find_kind(track, &track->root, name) : NULL;
    if (kind && duration_ns >= 0 && start_ns >= 0 && duration_ns <= INT64_MAX / 4 - start_ns) {
        count_span(spans, track, kind, start_ns, start_ns + duration_ns, 0);
    } else if (kind) {
        warn_of_balance(spans, " has a negative time", name);
    } else {
        warn_of_limit(spans, name);
    }
    pthread_mutex_unlock(&spans->mutex);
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

static void check_loop_track(th_spans *spans, th_track *track) {
    if (track->depth > 0) {
        warn_of_balance(spans, " was still open at the end of a step",
                        track->open[track->depth]->name);
    }
    for (; track->depth > 0; track->depth--) {
        nvtxRangePop();
    }
    track->dropped_depth = 0;
    spans->data_ns = data_time_below(track);
}

static const th_metric *metric_for(th_spans *spans, th_metric_names *names, const th_track *track,
                                   const th_span_kind *kind) {
    char name[TH_MAX_SPAN_DEPTH * (TH_MAX_SPAN_NAME + 1) + 128] = "";
    char below[sizeof name];
    for (; kind != &track->root; kind = kind->parent) {
        memcpy(below, name, sizeof name);
        th_format(name, sizeof name, "/%s%s", kind->name, below);
    }
    const char *owner = kind->name[0] || th_is_loop_track(track) ? kind->name : "other_threads";
    th_format(below, sizeof below, "span%s%s%s", owner[0] ? "/" : "", owner, name);
    if (strlen(below) > TH_MAX_NAME || !th_has_spare_names(names)) {
        warn_of_limit(spans, below);
        return NULL;
    }
    return th_describe_metric(names, &TH_METRIC(.name = below, .format = ".1%"));
}

/* Threads that have spans of one name add up. */
static void report_track(th_spans *spans, th_metrics *metrics, th_track *track, int64_t period_ns) {
    for (th_span_kind *kind = track->kinds; kind < track->kinds + track->kind_count; kind++) {
        int64_t total_ns = kind->total_ns;
        if (!kind->metric &&
            (total_ns == 0 || !(kind->metric = metric_for(spans, &metrics->names, track, kind)))) {
            continue;
        }
        th_value share = {kind->metric, 0};
        th_any_value(metrics, metrics->names.slots[kind->metric->index], &share.value);
        share.value += (double)(total_ns - kind->reported_ns) / (double)period_ns;
        kind->reported_ns = total_ns;
        th_report_value(metrics, share);
    }
}

void th_spans_report(th_spans *spans, th_metrics *metrics, int64_t busy_ns) {
    int64_t period_ns = busy_ns - spans->reported_busy_ns;
    bool reports = metrics && period_ns > 0;
    for (th_track *track = spans->tracks; track; track = track->next) {
        if (th_is_loop_track(track)) {
            check_loop_track(spans, track);
        }
        if (reports) {
            report_track(spans, metrics, track, period_ns);
        }
    }
    spans->reported_busy_ns = reports ? busy_ns : spans->reported_busy_ns;
}

void th_spans_free(th_spans *spans) {
    for (th_track *track = spans->tracks; track;) {
        th_track *next = track->next;
        free(track);
        track = next;
    }
    pthread_mutex_destroy(&spans->mutex);
}
