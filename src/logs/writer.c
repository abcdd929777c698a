#include "logs/writer.h"

#include <stdlib.h>

#include "logs/log_file.h"
#include "system/memory.h"
#include "system/terminal.h"
#include "system/text.h"

#define QUEUE_BYTES ((size_t)4 << 20)
#define BATCH_BYTES ((size_t)256 << 10)
#define MOST_INLINE_BYTES ((size_t)64 << 10)

/* The loop never wakes a sink for an ordinary step, so these bound how late a record is. The second
 * holds after a second without one. */
#define POLL_NS (40 * TH_MILLISECOND)
#define IDLE_POLL_NS (200 * TH_MILLISECOND)

/* How long a silent sink can put off a checkpoint, and a silent console anything. */
#define URGENT_NS (5 * TH_SECOND)
#define CONSOLE_TIMEOUT_NS (2 * TH_SECOND)

/* A record's data and name, each with a zero after it, where they are too large for the queue. */
typedef struct attachment {
    atomic_size_t users;
    size_t padding; /* aligns `bytes` for any type */
    char bytes[];
} attachment;

/* The values follow, and then the data and the name, unless they are attached or there are none. */
typedef struct entry {
    uint32_t bytes;
    uint32_t span; /* the room that it takes in the queue, which also pays for an attachment */
    uint32_t count;
    th_record_kind kind;
    int64_t step;
    int64_t epoch;
    int64_t elapsed_ns;
    size_t data_bytes;
    attachment *attached;
} entry;

static size_t smaller(size_t left, size_t right) {
    return left < right ? left : right;
}

/* Returns the position after what it wrote. */
static uint64_t copy_in(th_writer *writer, uint64_t position, const void *data, size_t bytes) {
    size_t offset = position % QUEUE_BYTES;
    size_t first = smaller(bytes, QUEUE_BYTES - offset);
    if (first > 0) {
        memcpy(writer->ring + offset, data, first);
    }
    if (first < bytes) {
        memcpy(writer->ring, (const char *)data + first, bytes - first);
    }
    return position + bytes;
}

static void copy_out(const th_writer *writer, uint64_t position, void *data, size_t bytes) {
    size_t offset = position % QUEUE_BYTES;
    size_t first = smaller(bytes, QUEUE_BYTES - offset);
    memcpy(data, writer->ring + offset, first);
    memcpy((char *)data + first, writer->ring, bytes - first);
}

static void let_go(attachment *attached) {
    if (attached && --attached->users == 0) {
        free(attached);
    }
}

/* A sink's thread. It works on a copy, so that the queue can move on while it is stuck. */

/* The console also shows a launch that has yet to begin writing. */
static bool is_meant_for(th_consumer *consumer, th_record_kind kind) {
    consumer->has_started |= kind == TH_RECORD_START;
    return (kind < TH_RECORD_SAMPLE || consumer->any.log) &&
           (consumer->has_started || kind == TH_RECORD_END ||
            consumer->any.role == TH_CONSOLE_SINK);
}

static void deliver(th_consumer *consumer, const entry *next, int64_t wall_origin_ns) {
    const th_sink *sink = &consumer->any.sink;
    const th_value *values = (const th_value *)(next + 1);
    const char *tail = (const char *)(values + next->count);
    const char *inline_data = tail < (const char *)next + next->bytes ? tail : "\0";
    const char *data = next->attached ? next->attached->bytes : inline_data;
    if (is_meant_for(consumer, next->kind) && sink->write) {
        sink->write(sink->user, &(th_record){.size = sizeof(th_record),
                                             .kind = next->kind,
                                             .step = next->step,
                                             .epoch = next->epoch,
                                             .time_ns = wall_origin_ns + next->elapsed_ns,
                                             .elapsed_ns = next->elapsed_ns,
                                             .name = data + next->data_bytes + 1,
                                             .values = values,
                                             .count = next->count,
                                             .data = data,
                                             .bytes = next->data_bytes});
    }
    let_go(next->attached);
}

static void flush(th_consumer *consumer) {
    const th_sink *sink = &consumer->any.sink;
    if (sink->flush && !consumer->abandoned) {
        sink->flush(sink->user);
    }
}

/* Stops after POLL_NS, so that a slow sink makes room in the queue as it goes, and the loop never
 * waits for a whole batch. The rest stays in the batch. Returns the span of what it delivered. */
static uint64_t deliver_batch(th_consumer *consumer, th_buffer *batch) {
    const th_writer *writer = consumer->writer;
    /* Dates follow the host's clock, also where that is set during the run. */
    int64_t wall_origin_ns =
        writer->clock->read ? writer->opened_wall_ns : th_wall_ns() - th_elapsed_ns(writer->clock);
    int64_t until_ns = th_pulse_beat(&consumer->job.pulse) + POLL_NS;
    uint64_t span = 0;
    size_t offset = 0;
    while (offset < batch->length && !consumer->abandoned &&
           th_pulse_beat(&consumer->job.pulse) < until_ns) {
        const entry *next = (const entry *)(const void *)(batch->data + offset);
        offset += next->bytes;
        span += next->span;
        deliver(consumer, next, wall_origin_ns);
    }
    batch->length -= offset;
    memmove(batch->data, batch->data + offset, batch->length);
    return span;
}

/* Inside the monitor. Without a batch, the records are dropped. */
static void take(th_consumer *consumer, th_buffer *batch) {
    uint64_t end = consumer->writer->published;
    while (consumer->taken < end && !(batch && batch->length >= BATCH_BYTES)) {
        entry next;
        copy_out(consumer->writer, consumer->taken, &next, sizeof next);
        char *space = batch ? th_buffer_reserve(batch, next.bytes) : NULL;
        if (space) {
            copy_out(consumer->writer, consumer->taken, space, next.bytes);
            batch->length += next.bytes;
        } else {
            let_go(next.attached);
            consumer->writer->outputs->tallies.dropped += consumer->any.role != TH_CONSOLE_SINK;
        }
        consumer->taken += next.span;
    }
}

/* Returns false once the loop has posted its last record, and that was delivered. */
static bool next_batch(th_consumer *consumer, th_buffer *batch, uint64_t span, int64_t pause_ns) {
    th_monitor *monitor = &consumer->job.monitor;
    th_monitor_enter(monitor);
    consumer->delivered = batch->length > 0 ? consumer->delivered + span : consumer->taken;
    th_monitor_leave_changed(monitor);
    th_monitor_enter(monitor);
    if (batch->length == 0 && !consumer->woken && !consumer->closing) {
        th_monitor_wait(monitor, pause_ns);
    }
    take(consumer, batch);
    consumer->woken = batch->length >= BATCH_BYTES;
    bool goes_on = batch->length > 0 || !consumer->closing;
    th_monitor_leave_changed(monitor);
    return goes_on && !consumer->abandoned;
}

static void consume(void *argument) {
    th_consumer *consumer = argument;
    th_buffer batch = {0};
    int64_t record_ns = 0;
    uint64_t span = 0;
    for (int64_t pause_ns = POLL_NS; next_batch(consumer, &batch, span, pause_ns);) {
        span = batch.length > 0 ? deliver_batch(consumer, &batch) : 0;
        record_ns = span > 0 ? th_monotonic_ns() : record_ns;
        if (record_ns > 0 || consumer->any.role == TH_STATUS_SINK) {
            flush(consumer);
        }
        pause_ns =
            th_pulse_beat(&consumer->job.pulse) - record_ns < TH_SECOND ? POLL_NS : IDLE_POLL_NS;
        pause_ns = pause_ns < consumer->job.pulse.timeout_ns / 4 ? pause_ns : POLL_NS;
    }
    th_buffer_free(&batch);
    if (consumer->any.sink.close && !consumer->abandoned) {
        consumer->any.sink.close(consumer->any.sink.user);
    }
}

/* The loop's thread. */

bool th_writer_start(th_writer *writer, th_error *error) {
    writer->opened_wall_ns = th_wall_ns();
    writer->ring = th_map_memory(QUEUE_BYTES);
    if (writer->ring) {
        memset(writer->ring, 0, QUEUE_BYTES); /* so that no step pays for a page's first use */
    }
    return writer->ring || th_set_error(error, "no memory for the queue of records");
}

bool th_writer_add(th_writer *writer, th_any_sink sink, th_error *error) {
    if (writer->count == TH_MAX_SINKS) {
        if (sink.sink.close) {
            sink.sink.close(sink.sink.user);
        }
        return th_set_error(error, "a run can have %d sinks; add fewer", TH_MAX_SINKS);
    }
    th_consumer *consumer = &writer->consumers[writer->count++];
    consumer->any = sink;
    consumer->writer = writer;
    th_job_init(&consumer->job,
                sink.role == TH_CONSOLE_SINK ? CONSOLE_TIMEOUT_NS : writer->timeout_ns);
    if (sink.log) {
        sink.log->pulse = &consumer->job.pulse;
    }
    return !writer->ring || th_job_start(&consumer->job, consume, consumer, error);
}

void th_writer_wake(th_writer *writer) {
    for (th_consumer *each = writer->consumers; each < writer->consumers + writer->count; each++) {
        th_monitor_enter(&each->job.monitor);
        each->woken = true;
        th_monitor_leave_changed(&each->job.monitor);
    }
}

static void report_stall(th_consumer *consumer) {
    th_outputs *outputs = consumer->writer->outputs;
    th_error cause;
    if (consumer->any.role == TH_PROGRAM_SINK && !consumer->warned) {
        th_terminal_notice("warning", "a sink has been stuck, and misses records until it returns");
    } else if (consumer->any.role <= TH_STATUS_SINK) {
        th_set_error(&cause, "writing the logs in %s has been stuck", outputs->folder);
        th_warn_of_disk(outputs, &cause);
    }
    consumer->warned = true;
}

/* Waits until the consumer has taken what lies before `position`, and returns how far it is. */
static uint64_t wait_for_room(th_consumer *consumer, uint64_t position) {
    for (;;) {
        bool urgent = th_requested(consumer->writer->outputs->requests, TH_WANTS_STOP);
        bool stuck = th_pulse_stopped(&consumer->job.pulse, urgent ? URGENT_NS : INT64_MAX);
        th_monitor_enter(&consumer->job.monitor);
        bool is_behind = consumer->taken < position;
        if (is_behind && (stuck || !consumer->job.started)) {
            take(consumer, NULL);
        } else if (is_behind) {
            th_monitor_wait(&consumer->job.monitor, POLL_NS);
        }
        uint64_t taken = consumer->taken;
        th_monitor_leave(&consumer->job.monitor);
        if (is_behind && stuck) {
            report_stall(consumer);
        }
        if (taken >= position) {
            return taken;
        }
    }
}

/* The limit moves on by a quarter of the queue, so that the loop comes back to wake the sinks long
 * before the queue is full. */
static void make_room(th_writer *writer, size_t span) {
    uint64_t end = writer->put + span;
    th_writer_wake(writer);
    writer->limit = end + QUEUE_BYTES / 4;
    for (th_consumer *each = writer->consumers; each < writer->consumers + writer->count; each++) {
        uint64_t taken = wait_for_room(each, end > QUEUE_BYTES ? end - QUEUE_BYTES : 0);
        writer->limit = smaller(writer->limit, taken + QUEUE_BYTES);
    }
}

static attachment *attach(const th_writer *writer, const th_record *record, const char *name) {
    attachment *attached = calloc(1, sizeof *attached + record->bytes + strlen(name) + 2);
    if (attached) {
        attached->users = writer->count;
        memcpy(attached->bytes, record->data, record->bytes);
        memcpy(attached->bytes + record->bytes + 1, name, strlen(name) + 1);
    }
    return attached;
}

void th_writer_post(th_writer *writer, const th_record *record) {
    if (!writer->ring || writer->count == 0) {
        return;
    }
    const char *name = record->name ? record->name : "";
    size_t tail = record->bytes > 0 || name[0] ? (record->bytes + strlen(name) + 2 + 7) / 8 * 8 : 0;
    size_t count = smaller(record->count, TH_MAX_METRICS);
    size_t head = sizeof(entry) + count * sizeof(th_value);
    bool is_large = tail > MOST_INLINE_BYTES;
    entry next = {.bytes = (uint32_t)(head + (is_large ? 0 : tail)),
                  .span = (uint32_t)(head + smaller(tail, QUEUE_BYTES / 2)),
                  .count = (uint32_t)count,
                  .kind = record->kind,
                  .step = record->step,
                  .epoch = record->epoch,
                  .elapsed_ns = record->elapsed_ns,
                  .data_bytes = record->bytes};
    if (writer->put + next.span > writer->limit) {
        make_room(writer, next.span);
    }
    if (is_large && !(next.attached = attach(writer, record, name))) {
        writer->outputs->tallies.dropped++;
        return;
    }
    uint64_t position = copy_in(writer, writer->put, &next, sizeof next);
    position = copy_in(writer, position, record->values, count * sizeof(th_value));
    if (tail > 0 && !is_large) {
        position = copy_in(writer, position, record->data, record->bytes);
        position = copy_in(writer, position, "", 1);
        copy_in(writer, position, name, strlen(name) + 1);
    }
    writer->put += next.span;
    atomic_store_explicit(&writer->published, writer->put, memory_order_release);
}

bool th_await_consumer(th_consumer *consumer, uint64_t position, th_pulse *pulse) {
    bool has_it = false;
    while (!has_it && !th_pulse_stopped(&consumer->job.pulse, URGENT_NS)) {
        th_monitor_enter(&consumer->job.monitor);
        if (consumer->delivered < position) {
            th_monitor_wait(&consumer->job.monitor, POLL_NS);
        }
        has_it = consumer->delivered >= position;
        th_monitor_leave(&consumer->job.monitor);
        th_pulse_beat(pulse);
    }
    return has_it;
}

static void begin_closing(th_consumer *consumer) {
    th_monitor_enter(&consumer->job.monitor);
    consumer->closing = true;
    th_monitor_leave_changed(&consumer->job.monitor);
    if (!consumer->job.started && consumer->any.sink.close) {
        consumer->any.sink.close(consumer->any.sink.user);
    }
}

static bool end_closing(th_consumer *consumer) {
    consumer->abandoned = !th_job_finish(&consumer->job);
    if (consumer->abandoned) {
        report_stall(consumer);
        pthread_detach(consumer->job.thread);
    }
    return !consumer->abandoned;
}

bool th_writer_finish(th_writer *writer) {
    bool finished = true;
    th_consumer *end = writer->consumers + writer->count;
    for (th_sink_role role = TH_LOG_SINK; role <= TH_PROGRAM_SINK; role++) {
        for (th_consumer *each = writer->consumers; each < end; each++) {
            if (each->any.role == role) {
                begin_closing(each);
            }
        }
        for (th_consumer *each = writer->consumers; each < end; each++) {
            finished = (each->any.role != role || end_closing(each)) && finished;
        }
    }
    return finished;
}

void th_writer_free(th_writer *writer) {
    for (th_consumer *each = writer->consumers; each < writer->consumers + writer->count; each++) {
        th_job_destroy(&each->job);
        free(each->any.memory);
    }
    th_unmap(writer->ring, QUEUE_BYTES);
}
