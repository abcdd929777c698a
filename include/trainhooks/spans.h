/* Spans: named stretches of a step. Any thread may make these calls, until th_close.
 *
 * A span's share of the step time is logged as span/NAME, or span/OUTER/INNER. Those of other
 * threads than the loop's go under span/other_threads/. One on the loop's thread whose name begins
 * with "data" counts as waiting for data. Spans measure the host: work that was only queued on a
 * device is not in them.
 *
 * Past a limit, or without its other half, a span is dropped with one warning. */
#ifndef TRAINHOOKS_SPANS_H
#define TRAINHOOKS_SPANS_H

#include "base.h"

TH_BEGIN_DECLARATIONS

#define TH_MAX_SPAN_NAME 63
#define TH_MAX_SPAN_DEPTH 32
#define TH_MAX_SPAN_KINDS 256 /* names, on one thread or track */
#define TH_MAX_SPAN_THREADS 1024

/* Spans nest. Those of the loop's thread must end before th_next. */
TH_API void th_span_begin(th_run *run, const char *name);
TH_API void th_span_end(th_run *run);

/* The run's clock: nanoseconds since th_open. */
TH_API int64_t th_time_ns(const th_run *run);

/* Adds a span that the caller timed, as with CUDA events, on a track of that name: span/TRACK/NAME.
 * To be in a step's trace it must be added before that step's th_next. */
TH_API void th_span_add(th_run *run, const char *track, const char *name, int64_t start_ns,
                        int64_t duration_ns);

TH_END_DECLARATIONS
#endif
