/* TensorBoard event files: a new one for each launch, since a loader loses all that follows a
 * torn record. */
#include <stdlib.h>
#include <unistd.h>

#include "folder/lock.h"
#include "formats/events.h"
#include "logs/log_file.h"
#include "system/clock.h"
#include "system/files.h"
#include "system/text.h"

#define NAME_START "events.out.tfevents."
#define NAME_END ".trainhooks"

typedef struct tensorboard {
    th_outputs *outputs;
    bool in_gpu_folder;
    th_log_file log;
    json_t *options;
    th_value scalars[TH_MAX_METRICS];
} tensorboard;

bool th_is_own_event_file(const char *name) {
    const char *end = strrchr(name, '.');
    return strncmp(name, NAME_START, strlen(NAME_START)) == 0 && strcmp(end, NAME_END) == 0;
}

/* Loaders read files in name order, so ours must sort last even if this host's clock is behind. */
static long long seconds_for_name(const char *folder) {
    const long long ten_digits = 9999999999;
    long long seconds = th_wall_ns() / TH_SECOND;
    th_names names;
    th_list_folder(folder, &names);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = th_name_at(&names, i);
        if (strncmp(name, NAME_START, strlen(NAME_START)) == 0) {
            long long taken = strtoll(name + strlen(NAME_START), NULL, 10);
            seconds = taken >= seconds && taken < ten_digits ? taken + 1 : seconds;
        }
    }
    th_names_free(&names);
    return seconds;
}

static void start_file(tensorboard *self) {
    char host[65];
    char name[sizeof self->log.name];
    th_host_name(host, sizeof host);
    th_path folder = th_join(self->outputs->folder, self->in_gpu_folder ? TH_GPU_FOLDER : ".");
    th_make_folder(folder.text);
    th_format(name, sizeof name, "%s" NAME_START "%010lld.%s.%ld%s" NAME_END,
              self->in_gpu_folder ? TH_GPU_FOLDER "/" : "", seconds_for_name(folder.text), host,
              (long)getpid(), self->in_gpu_folder ? ".gpu" : "");
    th_log_file_start(&self->log, self->outputs, name, th_read_event);
}

static bool belongs_here(const tensorboard *self, const char *name) {
    const char *prefix = self->outputs->set_apart;
    bool set_apart =
        prefix && strncmp(name, prefix, strlen(prefix)) == 0 && name[strlen(prefix)] == '/';
    return set_apart == self->in_gpu_folder;
}

static void add_scalars(tensorboard *self, const char *prefix, const th_record *record,
                        th_event_time when) {
    size_t count = 0;
    for (size_t i = 0; i < record->count; i++) {
        if (belongs_here(self, record->values[i].metric->name)) {
            self->scalars[count++] = record->values[i];
        }
    }
    if (count > 0) {
        th_event_add_scalars(&self->log.pending, when, prefix, self->scalars, count);
    }
}

/* The dashboard takes one set, so the options wait for the hyperparameters, under a prefix. */
static void add_parameters(tensorboard *self, const th_record *record, double seconds) {
    json_t *values =
        th_json_parse(record->data, record->bytes, JSON_DECODE_INT_AS_REAL, &(th_error){""});
    if (strcmp(record->name, "options") == 0) {
        json_decref(self->options);
        self->options = values;
        return;
    }
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(self->options, name, value) {
        char key[64];
        th_format(key, sizeof key, "trainhooks/%s", name);
        json_object_set(values, key, value);
    }
    th_event_add_hyperparameters(&self->log.pending, seconds, values);
    json_decref(values);
}

/* TensorBoard keeps the first ending that it sees, and a stopped run has yet to end. */
static void add_ending(th_buffer *out, double seconds, const th_ending *ending) {
    if (ending->outcome != TH_STOPPED) {
        th_event_add_session_end(out, seconds, ending->outcome == TH_FINISHED);
    }
}

static void add_events(tensorboard *self, const th_record *record) {
    th_buffer *out = &self->log.pending;
    th_event_time when = {record->step, th_seconds(record->time_ns)};
    switch ((int)record->kind) {
    case TH_RECORD_START:
        th_event_add_opening(out, (th_event_time){record->step + 1, when.seconds});
        break;
    case TH_RECORD_PARAMETERS:
        add_parameters(self, record, when.seconds);
        break;
    case TH_RECORD_STEP:
        add_scalars(self, "", record, when);
        break;
    case TH_RECORD_EPOCH:
        add_scalars(self, "epoch/", record, when);
        break;
    case TH_RECORD_TEXT:
        th_event_add_text(out, when, record->name, record->data);
        break;
    case TH_RECORD_HISTOGRAM:
        th_event_add_histogram(out, when, record->name, record->data);
        break;
    case TH_RECORD_IMAGE:
        th_event_add_image(out, when, record->name, record->data, record->bytes);
        break;
    case TH_RECORD_SAMPLE:
        th_event_add_sample(out, when, (th_slice){record->data, record->bytes});
        break;
    default:
        add_ending(out, when.seconds, record->data);
    }
}

static void write_record(void *user, const th_record *record) {
    const unsigned kinds = 1U << TH_RECORD_START | 1U << TH_RECORD_PARAMETERS |
                           1U << TH_RECORD_STEP | 1U << TH_RECORD_EPOCH | 1U << TH_RECORD_TEXT |
                           1U << TH_RECORD_HISTOGRAM | 1U << TH_RECORD_IMAGE | 1U << TH_RECORD_END;
    tensorboard *self = user;
    if (record->kind == TH_RECORD_START) {
        start_file(self);
    }
    if (record->kind == TH_RECORD_MARK) {
        if (!self->in_gpu_folder) { /* that one is small, and is searched from the top */
            th_log_file_mark(&self->log, record->step);
        }
        return;
    }
    bool is_wanted = self->in_gpu_folder
                         ? record->kind == TH_RECORD_START || record->kind == TH_RECORD_STEP
                         : record->kind == TH_RECORD_SAMPLE || (kinds >> record->kind & 1U);
    if (is_wanted && th_log_file_accepts(&self->log)) {
        add_events(self, record);
        th_log_file_added(&self->log);
    }
}

static void flush(void *user) {
    th_log_file_flush(&((tensorboard *)user)->log);
}

static void close_sink(void *user) {
    tensorboard *self = user;
    th_log_file_close(&self->log);
    json_decref(self->options);
}

th_any_sink th_tensorboard_sink(th_outputs *outputs, bool in_gpu_folder) {
    tensorboard *self = calloc(1, sizeof *self);
    if (!self) {
        return (th_any_sink){0};
    }
    self->outputs = outputs;
    self->in_gpu_folder = in_gpu_folder;
    return (th_any_sink){
        TH_SINK(.user = self, .write = write_record, .flush = flush, .close = close_sink),
        TH_LOG_SINK, self, &self->log};
}
