/* A traced step of all ranks, as one Chrome trace. */
#ifndef TH_OBSERVE_TRACE_FILE_H
#define TH_OBSERVE_TRACE_FILE_H

#include "observe/gauges.h"
#include "observe/spans.h"

/* Ends the trace of `spans`, as of its latest phase, and posts the file. With `gauges`, their
 * latest readings are in it. Collective. */
void th_write_trace(th_spans *spans, th_gauges *gauges, th_group *group, th_logs *logs);

#endif
