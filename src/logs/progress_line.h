/* The console's line of progress, in its two forms. */
#ifndef TH_LOGS_PROGRESS_LINE_H
#define TH_LOGS_PROGRESS_LINE_H

#include <trainhooks/sinks.h>

#include "system/buffer.h"

/* Adds "  NAME VALUE" for each of the record's values. */
void th_add_named_values(th_buffer *line, const th_record *record);

/* Every figure of a TH_RECORD_PROGRESS, for a log. */
void th_add_plain_progress(th_buffer *line, const th_record *record);

/* As much of it as fits in `width` columns, with a bar where there is room. */
void th_add_live_progress(th_buffer *line, const th_record *record, size_t width, bool colour);

#endif
