/* The bytes that stand before each metric's value in a log, made once and then copied. */
#ifndef TH_LOGS_LABELS_H
#define TH_LOGS_LABELS_H

#include <trainhooks/metrics.h>

#include "system/buffer.h"

/* Labels are copied in pieces of this size, so leave this much room after one. */
#define TH_LABEL_PIECE 32

typedef struct th_label {
    const th_metric *metric; /* the description that it was made from, or NULL */
    uint32_t offset;
    uint32_t length;
} th_label;

typedef struct th_labels {
    th_label by_index[TH_MAX_METRICS];
    th_buffer bytes;
} th_labels;

/* Makes all that was added to `bytes` since `start` the metric's label. */
static inline bool th_labels_set(th_labels *labels, const th_metric *metric, size_t start) {
    th_buffer_reserve(&labels->bytes, TH_LABEL_PIECE);
    if (labels->bytes.failed) {
        labels->bytes.failed = false;
        labels->bytes.length = start;
        return false;
    }
    labels->by_index[metric->index] =
        (th_label){metric, (uint32_t)start, (uint32_t)(labels->bytes.length - start)};
    return true;
}

static inline char *th_write_label(char *out, const th_labels *labels, const th_metric *metric) {
    const th_label *label = &labels->by_index[metric->index];
    const char *source = labels->bytes.data + label->offset;
    for (size_t done = 0; done < label->length; done += TH_LABEL_PIECE) {
        memcpy(out + done, source + done, TH_LABEL_PIECE);
    }
    return out + label->length;
}

#endif
