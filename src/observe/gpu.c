/* The GPU gauge. Any call into the driver can block for good, so all are made by errands: threads
 * that can be left behind. An errand that is left keeps the gauge's memory alive. */
#include <stdlib.h>

#include "formats/cadence.h"
#include "observe/gpu_choice.h"
#include "observe/gpu_queries.h"
#include "observe/standard_gauges.h"
#include "system/buffer.h"
#include "system/clock.h"
#include "system/text.h"
#include "system/threads.h"

#define START_TIMEOUT_NS (5 * TH_SECOND)
#define CALL_TIMEOUT_NS TH_SECOND

enum {
    NOT_ASKED = -1 /* beside NVML's codes */
};

/* One query of one GPU. */
typedef struct question {
    atomic_bool in_call;
    _Atomic int code; /* set after the values */
    double values[TH_MOST_STATS_A_QUERY];
} question;

typedef struct gpu_gauge {
    const th_incidents *incidents; /* for warnings; NULL when only counting */
    th_gpu_wish wish;
    unsigned wanted[TH_QUERY_COUNT];

    /* The finder's, while it runs. */
    th_job finder;
    th_nvml nvml;
    int start_code;
    th_gpu_choice choice;

    question questions[TH_MAX_GPUS * TH_QUERY_COUNT];
    bool warned_of_choice;
    bool warned_of_query[TH_QUERY_COUNT];
    bool warned_of_loss[TH_MAX_GPUS];
    bool warned_of_block;
    struct errand *left; /* a list, so that they stay reachable */
    struct gpu_gauge *earlier;
} gpu_gauge;

typedef struct errand {
    th_job job;
    gpu_gauge *gauge;
    atomic_size_t next; /* question */
    atomic_bool left_behind;
    struct errand *next_left;
} errand;

static void find_gpus(void *argument) {
    gpu_gauge *self = argument;
    if (self->start_code == NOT_ASKED) {
        self->start_code = th_nvml_start(&self->nvml);
    }
    if (self->start_code == TH_NVML_SUCCESS) {
        th_choose_gpus(&self->nvml, &self->wish, &self->choice);
    } else if (self->start_code != TH_NVML_DRIVER_NOT_LOADED) {
        th_set_error(&self->choice.complaint,
                     "GPU statistics are absent, since NVML can't start: %s",
                     th_nvml_error(&self->nvml, self->start_code));
    }
}

static void warn_once(const gpu_gauge *self, bool *warned, const char *text) {
    if (!*warned && text[0] && self->incidents) {
        *warned = true;
        th_give_warning(self->incidents, "%s", text);
    }
}

static bool run_finder(gpu_gauge *self) {
    th_error error;
    if (!th_job_start(&self->finder, find_gpus, self, &error) || !th_job_finish(&self->finder)) {
        warn_once(self, &self->warned_of_block,
                  "the GPU driver does not answer; its statistics are absent until it does");
        return false;
    }
    return true;
}

static size_t question_count(const gpu_gauge *self) {
    return (size_t)self->choice.chosen.count * TH_QUERY_COUNT;
}

static void ask_questions(void *argument) {
    errand *own = argument;
    gpu_gauge *self = own->gauge;
    for (size_t index = own->next; !own->left_behind && index < question_count(self);
         index = ++own->next) {
        question *asked = &self->questions[index];
        if (!self->wanted[index % TH_QUERY_COUNT] || atomic_exchange(&asked->in_call, true)) {
            continue;
        }
        double values[TH_MOST_STATS_A_QUERY] = {0};
        th_gpu_handle gpu = self->choice.chosen.items[index / TH_QUERY_COUNT].handle;
        th_pulse_beat(&own->job.pulse);
        int code = th_gpu_queries[index % TH_QUERY_COUNT].ask(&self->nvml, gpu, values);
        th_monitor_enter(&own->job.monitor);
        if (!own->left_behind) {
            memcpy(asked->values, values, sizeof values);
            asked->code = code;
        }
        th_monitor_leave(&own->job.monitor);
        asked->in_call = false;
    }
}

/* Returns the question from which another errand must go on. */
static size_t send_errand(gpu_gauge *self, size_t first) {
    errand *sent = calloc(1, sizeof *sent);
    th_error ignored;
    if (!sent) {
        return SIZE_MAX;
    }
    sent->gauge = self;
    sent->next = first;
    th_job_init(&sent->job, CALL_TIMEOUT_NS);
    th_job_start(&sent->job, ask_questions, sent, &ignored);
    if (th_job_destroy(&sent->job)) {
        free(sent);
        return SIZE_MAX;
    }
    th_monitor_enter(&sent->job.monitor);
    sent->left_behind = true;
    size_t stuck_at = sent->next;
    th_monitor_leave(&sent->job.monitor);
    sent->next_left = self->left;
    self->left = sent;
    warn_once(self, &self->warned_of_block,
              "a call to the GPU driver has blocked; that statistic is absent until it returns");
    return stuck_at + 1;
}

static void add_answer(th_readings *readings, const th_gpu *gpu, size_t query, unsigned wanted,
                       const question *asked) {
    const th_gpu_query *kind = &th_gpu_queries[query];
    for (size_t i = 0; i < TH_MOST_STATS_A_QUERY; i++) {
        if (wanted >> i & 1U) {
            char name[64];
            th_format(name, sizeof name, "%s/%s", gpu->tag, kind->names[i]);
            th_add_reading(readings, &TH_READING(.name = name, .value = asked->values[i],
                                                 .unit = kind->unit, .device = gpu->uuid,
                                                 .label = gpu->name, .is_total = kind->is_total));
        }
    }
}

/* All that is newly missing from one GPU makes one warning. */
static void take_answers(gpu_gauge *self, int number, th_readings *readings) {
    const th_gpu *gpu = &self->choice.chosen.items[number];
    th_buffer missing = {0};
    for (size_t query = 0; query < TH_QUERY_COUNT; query++) {
        const question *asked = &self->questions[(size_t)number * TH_QUERY_COUNT + query];
        int code = asked->code;
        if (code == TH_NVML_SUCCESS) {
            add_answer(readings, gpu, query, self->wanted[query], asked);
        } else if (code == TH_NVML_GPU_IS_LOST) {
            th_error text;
            th_set_error(&text, "GPU %s (%s) is lost, and its statistics are absent", gpu->tag,
                         gpu->uuid);
            warn_once(self, &self->warned_of_loss[number], text.message);
        } else if (code != NOT_ASKED && !self->warned_of_query[query]) {
            self->warned_of_query[query] = true;
            th_buffer_print(&missing, "%s%s (%s)", missing.length ? ", " : "",
                            th_gpu_queries[query].names[0], th_nvml_error(&self->nvml, code));
        }
    }
    if (missing.length > 0) {
        th_give_warning(self->incidents,
                        "GPU %s gives no %s; name the others in gpu_stats to stop asking", gpu->tag,
                        th_buffer_text(&missing));
    }
    th_buffer_free(&missing);
}

/* The program may pick its device after th_open, and CUDA has the last word. */
static bool cuda_has_news(const gpu_gauge *self) {
    char uuids[TH_MAX_GPUS][TH_GPU_TEXT];
    return self->start_code == TH_NVML_SUCCESS && !self->choice.by_cuda && !self->left &&
           th_ask_cuda(uuids, TH_MAX_GPUS) >= 0;
}

static void read_gpus(void *user, th_readings *readings) {
    gpu_gauge *self = user;
    if (self->finder.running || (cuda_has_news(self) && !run_finder(self))) {
        return;
    }
    warn_once(self, &self->warned_of_choice, self->choice.complaint.message);
    for (size_t i = 0; i < question_count(self); i++) {
        self->questions[i].code = NOT_ASKED;
    }
    for (size_t next = 0; next < question_count(self);) {
        next = send_errand(self, next);
    }
    for (int number = 0; number < self->choice.chosen.count; number++) {
        take_answers(self, number, readings);
    }
}

static void shut_down(void *argument) {
    gpu_gauge *self = argument;
    if (self->start_code == TH_NVML_SUCCESS && self->nvml.shutdown) {
        self->nvml.shutdown();
    }
}

static void release(void *user) {
    static _Atomic(gpu_gauge *) still_in_use; /* where a leak checker can see that this is meant */
    gpu_gauge *self = user;
    th_error ignored;
    bool in_use = self->left || self->finder.running;
    if (!in_use && self->start_code == TH_NVML_SUCCESS) {
        th_job_start(&self->finder, shut_down, self, &ignored);
    }
    if (in_use || !th_job_destroy(&self->finder)) {
        self->earlier = atomic_exchange(&still_in_use, self);
        return;
    }
    free(self->wish.devices);
    free(self->wish.visible);
    free(self);
}

/* The environment is read here, since the program may change it while another thread looks. */
static gpu_gauge *create(const th_incidents *incidents, const char *devices) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    const char *order = getenv("CUDA_DEVICE_ORDER");
    gpu_gauge *self = calloc(1, sizeof *self);
    if (!self) {
        return NULL;
    }
    self->incidents = incidents;
    self->start_code = NOT_ASKED;
    self->wish = (th_gpu_wish){strdup(devices), visible ? strdup(visible) : NULL,
                               order && strcmp(order, "PCI_BUS_ID") == 0};
    th_job_init(&self->finder, START_TIMEOUT_NS);
    if (!self->wish.devices || (visible && !self->wish.visible)) {
        release(self);
        return NULL;
    }
    return self;
}

bool th_gpu_gauge(const th_options *options, const th_incidents *incidents, th_gauge *gauge,
                  int *gpu_count, th_error *error) {
    unsigned wanted[TH_QUERY_COUNT] = {0};
    if (!th_read_gpu_stats(options->gpu_stats, wanted, error) ||
        !th_check_gpu_devices(options->gpu_devices, error)) {
        return false;
    }
    gpu_gauge *self = create(incidents, options->gpu_devices);
    if (!self) {
        return th_set_error(error, "no memory for the GPU gauge");
    }
    memcpy(self->wanted, wanted, sizeof wanted);
    bool answered = !th_means_never(options->gpu_log_every) && run_finder(self);
    *gpu_count = answered ? self->choice.usable : TH_UNSET;
    bool no_driver = answered && self->start_code == TH_NVML_DRIVER_NOT_LOADED;
    *gauge = TH_GAUGE(.prefix = options->gpu_prefix, .user = self,
                      .query_every = no_driver ? "never" : options->gpu_query_every,
                      .log_every = options->gpu_log_every, .window = options->gpu_window,
                      .on_console = options->gpu_console, .read = read_gpus, .release = release);
    return true;
}

int th_count_gpus(void) {
    gpu_gauge *self = create(NULL, "visible");
    int count = self && run_finder(self) ? self->choice.usable : TH_UNSET;
    if (self) {
        release(self);
    }
    return count;
}
