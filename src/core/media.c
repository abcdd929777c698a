/* Text, histograms and images. */
#include <math.h>

#include "core/run.h"
#include "formats/events.h"

/* A program that logs a text after its loop does so again each time that it is launched. */
static bool was_written_before(th_run *run, const char *name) {
    th_slot *slot = run->started && run->phase != TH_STEPPING ? th_slot_for(run, name) : NULL;
    if (slot) {
        slot->reported_step = run->progress.step;
    }
    return slot && slot->written_step == run->progress.step && run->progress.steps_done == 0;
}

static bool should_post(th_run *run, const char *name, size_t bytes) {
    if (!th_check_name(run, name) || run->comm.rank != 0 || was_written_before(run, name)) {
        return false;
    }
    if (bytes > TH_MAX_MEDIA_BYTES) {
        th_warn(run, "\"%s\" is left out, since it is larger than %zu MiB", name,
                TH_MAX_MEDIA_BYTES >> 20);
    }
    return bytes <= TH_MAX_MEDIA_BYTES;
}

void th_text(th_run *run, const char *name, const char *text) {
    text = text ? text : "";
    if (should_post(run, name, strnlen(text, TH_MAX_MEDIA_BYTES + 1))) {
        th_buffer valid = {0};
        th_buffer_add_utf8(&valid, text);
        th_post(run, (th_record){.kind = TH_RECORD_TEXT,
                                 .name = name,
                                 .data = valid.data,
                                 .bytes = valid.length});
        th_buffer_free(&valid);
    }
}

void th_image(th_run *run, const char *name, const void *png, size_t bytes) {
    if (!should_post(run, name, bytes)) {
        return;
    }
    if (!th_is_png(png, bytes)) {
        th_warn(run, "the image \"%s\" is left out, since it is no PNG file; encode it as one",
                name);
        return;
    }
    th_post(run, (th_record){.kind = TH_RECORD_IMAGE, .name = name, .data = png, .bytes = bytes});
}

static void measure(th_buckets *buckets, const float *values, size_t count) {
    buckets->minimum = INFINITY;
    buckets->maximum = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        double value = values[i];
        if (isfinite(value)) {
            buckets->minimum = value < buckets->minimum ? value : buckets->minimum;
            buckets->maximum = value > buckets->maximum ? value : buckets->maximum;
            buckets->total++;
            buckets->sum += value;
            buckets->sum_of_squares += value * value;
        }
    }
}

static void fill(th_buckets *buckets, const float *values, size_t count) {
    double range = buckets->maximum - buckets->minimum;
    double scale = range > 0 ? TH_BUCKET_COUNT / range : 0;
    buckets->used = range > 0 ? TH_BUCKET_COUNT : 1;
    for (size_t i = 0; i < buckets->used; i++) {
        buckets->right_edges[i] = buckets->minimum + range * (double)(i + 1) / TH_BUCKET_COUNT;
    }
    buckets->right_edges[buckets->used - 1] = buckets->maximum;
    for (size_t i = 0; i < count; i++) {
        if (isfinite(values[i])) {
            size_t index = (size_t)((values[i] - buckets->minimum) * scale);
            buckets->counts[index < buckets->used ? index : buckets->used - 1]++;
        }
    }
}

void th_histogram(th_run *run, const char *name, const float *values, size_t count) {
    th_buckets buckets = {0};
    if (should_post(run, name, 0)) {
        measure(&buckets, values, count);
    }
    if (buckets.total > 0) {
        fill(&buckets, values, count);
        th_post(run, (th_record){.kind = TH_RECORD_HISTOGRAM,
                                 .name = name,
                                 .data = &buckets,
                                 .bytes = sizeof buckets});
    }
}
