/* Logging: numbers, text, histograms, images and hyperparameters.
 *
 * A name is any UTF-8 text of 1 to TH_MAX_NAME bytes, and a run has at most TH_MAX_METRICS of them.
 * Any other name fails the run. What is logged outside a step belongs to the last step done. What
 * is logged before the restore belongs to step 0, so a resumed run doesn't write it again. */
#ifndef TRAINHOOKS_METRICS_H
#define TRAINHOOKS_METRICS_H

#include "base.h"

TH_BEGIN_DECLARATIONS

#define TH_MAX_NAME 256
#define TH_MAX_METRICS 16384
#define TH_MAX_VECTOR 64
#define TH_MAX_MEDIA_BYTES ((size_t)64 << 20)

/* This rank's value for the open step. Repeats, as from micro-batches, give their mean, or their
 * sum or maximum if that is the metric's reduction. On a logging step rank 0's is written, unless
 * the metric was declared with a reduction. */
TH_API void th_log(th_run *run, const char *name, double value);

/* Logs at most TH_MAX_VECTOR values, as NAME/0, NAME/1 and so on. */
TH_API void th_log_vector(th_run *run, const char *name, const double *values, size_t count);

/* Whether anyone will use this value in the open step: it would be written, or a hook asked for it.
 * Lets the loop skip a value that is costly to compute. */
TH_API bool th_wanted(th_run *run, const char *name);

/* The samples and tokens that this rank worked on in the open step, in place of batch_size and
 * none. Repeats add up. Pass TH_UNSET to leave either as it is. */
TH_API void th_count(th_run *run, int64_t samples, int64_t tokens);

/* How the ranks' values of a metric become one. Ranks that logged none are left out. */
typedef enum th_reduction {
    TH_RANK_ZERO,
    TH_MEAN,
    TH_SUM,
    TH_MAX
} th_reduction;

typedef struct th_metric {
    size_t size TH_ZERO;
    const char *name TH_ZERO;
    const char *unit TH_ZERO;   /* optional, such as "nat" */
    const char *format TH_ZERO; /* optional, for the console: ".3f", ".2e", ".4g", ".1%" or "d" */
    th_reduction reduction TH_ZERO;
    uint32_t index TH_ZERO; /* set by the library: below TH_MAX_METRICS, and fixed for a name */
} th_metric;

#define TH_METRIC(...) TH_STRUCT(th_metric, __VA_ARGS__)

/* Describes a metric; fields left zero keep what they were. A reduction must be declared before the
 * first th_next or th_restore, on every rank in the same order. Returns the library's copy, which
 * is valid until th_close, or NULL if the run failed over it. */
TH_API const th_metric *th_declare(th_run *run, const th_metric *metric);

/* The next three go to TensorBoard, whatever log_every says. Text or an image above
 * TH_MAX_MEDIA_BYTES, or bytes that are no PNG, get a warning and are left out. */

/* TensorBoard shows the text as Markdown. Bytes that are not UTF-8 become U+FFFD. */
TH_API void th_text(th_run *run, const char *name, const char *text);
/* The distribution of the finite values. */
TH_API void th_histogram(th_run *run, const char *name, const float *values, size_t count);
TH_API void th_image(th_run *run, const char *name, const void *png, size_t bytes);

/* Records a hyperparameter beside the options. Call these before the first step. */
TH_API void th_parameter(th_run *run, const char *name, double value);
TH_API void th_parameter_text(th_run *run, const char *name, const char *value);

/* A line on rank 0's console that keeps clear of the progress display. `quiet` hides it. */
TH_API void th_print(th_run *run, const char *format, ...) TH_PRINTF(2, 3);

/* A warning on standard error, at once, from any rank and any thread. */
TH_API void th_warn(const th_run *run, const char *format, ...) TH_PRINTF(2, 3);

TH_END_DECLARATIONS
#endif
