#include "metrics/media.h"

#include <math.h>

#include "formats/display.h"
#include "formats/events.h"
#include "system/text.h"

enum {
    SAMPLE_BYTES_ON_CONSOLE = 400
};

static bool fits(const char *name, size_t bytes, th_error *warning) {
    return bytes <= TH_MAX_MEDIA_BYTES ||
           th_set_error(warning, "\"%s\" is left out, since it is larger than %zu MiB", name,
                        TH_MAX_MEDIA_BYTES >> 20);
}

bool th_post_text(th_logs *logs, const char *name, const char *text, th_error *warning) {
    if (!fits(name, strnlen(text, TH_MAX_MEDIA_BYTES + 1), warning)) {
        return false;
    }
    th_buffer valid = {0};
    th_buffer_add_utf8(&valid, text);
    th_post(logs,
            &(th_record){
                .kind = TH_RECORD_TEXT, .name = name, .data = valid.data, .bytes = valid.length});
    th_buffer_free(&valid);
    return true;
}

bool th_post_image(th_logs *logs, const char *name, const void *png, size_t bytes,
                   th_error *warning) {
    if (!fits(name, bytes, warning)) {
        return false;
    }
    if (!th_is_png(png, bytes)) {
        return th_set_error(
            warning, "the image \"%s\" is left out, since it is no PNG file; encode it as one",
            name);
    }
    th_post(logs, &(th_record){.kind = TH_RECORD_IMAGE, .name = name, .data = png, .bytes = bytes});
    return true;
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

void th_post_histogram(th_logs *logs, const char *name, const float *values, size_t count) {
    th_buckets buckets = {.size = sizeof buckets};
    measure(&buckets, values, count);
    if (buckets.total > 0) {
        fill(&buckets, values, count);
        th_post(logs, &(th_record){.kind = TH_RECORD_HISTOGRAM,
                                   .name = name,
                                   .data = &buckets,
                                   .bytes = sizeof buckets});
    }
}

static void show_part(th_logs *logs, const char *label, const char *text) {
    size_t length = strnlen(text, SAMPLE_BYTES_ON_CONSOLE);
    while (length > SAMPLE_BYTES_ON_CONSOLE - 4 && ((unsigned char)text[length] & 0xC0) == 0x80) {
        length--;
    }
    th_post_line(logs, "  %-11s %.*s%s\n", label, (int)length, text, text[length] ? "..." : "");
}

void th_add_sample(th_buffer *markdown, th_logs *logs, const char *input, const char *target,
                   const char *prediction) {
    th_buffer_add_text(markdown, markdown->length > 0 ? "---\n\n" : "");
    th_post_line(logs, "sample at step %lld:", (long long)logs->progress->step);
    const char *labels[] = {"input:", "target:", "prediction:"};
    const char *texts[] = {input, target, prediction};
    th_buffer parts = {0};
    for (int i = 0; i < 3; i++) {
        if (texts[i]) {
            show_part(logs, labels[i], texts[i]);
        }
        if (texts[i] && markdown->length <= TH_MAX_MEDIA_BYTES) {
            th_buffer_print(markdown, "**%s**\n\n", labels[i]);
            th_add_markdown_block(markdown, texts[i]);
            th_proto_add_text(&parts, i + 1, texts[i]);
        }
    }
    if (parts.length > 0 && !parts.failed && markdown->length <= TH_MAX_MEDIA_BYTES) {
        th_post_data(logs, TH_RECORD_SAMPLE, parts.data, parts.length);
    }
    th_buffer_free(&parts);
}
