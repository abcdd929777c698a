/* The bounded queue from the loop to the sinks. The loop adds to it without a lock. Each sink has a
 * thread and a place in the queue of its own, so one that is slow holds up no other. */
#ifndef TH_LOGS_WRITER_H
#define TH_LOGS_WRITER_H

#include "logs/outputs.h"
#include "system/buffer.h"

typedef struct th_consumer {
    th_any_sink any;
    struct th_writer *writer;
    th_job job;
    atomic_bool abandoned;
    bool warned;
    bool has_started; /* it has had TH_RECORD_START */

    /* Inside the job's monitor. Positions count bytes since the start. */
    uint64_t taken; /* what lies before this is copied out of the queue */
    uint64_t delivered;
    bool woken;
    bool closing;
} th_consumer;

/* Starts as zeros, apart from the first three fields. */
typedef struct th_writer {
    th_outputs *outputs;
    const th_run_clock *clock;
    int64_t timeout_ns;

    char *ring; /* NULL on a rank that writes nothing */
    int64_t opened_wall_ns;
    uint64_t put;
    uint64_t limit; /* the loop may fill up to here without a look at the consumers */
    _Atomic uint64_t published;
    size_t count;
    th_consumer consumers[TH_MAX_SINKS];
} th_writer;

/* Without this, sinks are only closed. */
bool th_writer_start(th_writer *writer, th_error *error);

/* Before the first record. On failure the sink is closed, now or by th_writer_finish. */
bool th_writer_add(th_writer *writer, th_any_sink sink, th_error *error);

/* Copies a record into the queue, and waits if that is full. A sink that is stuck then misses what
 * it has not taken. `time_ns` is filled in later. */
void th_writer_post(th_writer *writer, const th_record *record);

/* Sinks otherwise look for records by themselves, every few hundredths of a second. */
void th_writer_wake(th_writer *writer);

/* On another thread, which beats `pulse` meanwhile: waits until the sink has had all that lies
 * before `position`. Gives up, with false, if it shows no sign of life for a few seconds. */
bool th_await_consumer(th_consumer *consumer, uint64_t position, th_pulse *pulse);

/* Drains the queue, closes the sinks and ends their threads. Returns false if one is stuck. */
bool th_writer_finish(th_writer *writer);

/* Only after th_writer_finish has returned true, and when nobody waits for a consumer. */
void th_writer_free(th_writer *writer);

#endif
