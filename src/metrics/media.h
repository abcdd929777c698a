/* Text, histograms, images and samples, as records. */
#ifndef TH_METRICS_MEDIA_H
#define TH_METRICS_MEDIA_H

#include "logs/logs.h"

/* What is too large, or no PNG file, is left out. These then return false, with a warning's text.
 */
bool th_post_text(th_logs *logs, const char *name, const char *text, th_error *warning);
bool th_post_image(th_logs *logs, const char *name, const void *png, size_t bytes,
                   th_error *warning);

void th_post_histogram(th_logs *logs, const char *name, const float *values, size_t count);

/* Shows a sample on the console, and adds it to the step's Markdown. Any part may be NULL. */
void th_add_sample(th_buffer *markdown, th_logs *logs, const char *input, const char *target,
                   const char *prediction);

#endif
