/* Samples: on the console as they come, and in TensorBoard as one text a step. */
#include "core/run.h"
#include "formats/display.h"

enum {
    CONSOLE_BYTES = 400
};

void th_samples_begin(th_run *run) {
    if (!run->eval.sampling && !run->eval.open) { /* an evaluation is a pause already */
        th_disturb(run);
        run->eval.sampling = true;
        run->eval.sampling_began_ns = th_now(run);
        th_enter(run, TH_MAKING_SAMPLES);
    }
}

void th_samples_end(th_run *run) {
    if (run->eval.sampling) {
        run->eval.sampling = false;
        int64_t began_ns = run->eval.sampling_began_ns;
        th_timer_restart(run, TH_SAMPLES,
                         began_ns + th_count_pause(run, began_ns, &run->progress.samples_ns));
        th_enter(run, run->phase == TH_STEPPING ? TH_IN_STEP : TH_OUTSIDE_LOOP);
    }
}

static void show_part(th_run *run, const char *label, const char *text) {
    if (!text) {
        return;
    }
    size_t length = strnlen(text, CONSOLE_BYTES);
    while (length > CONSOLE_BYTES - 4 && ((unsigned char)text[length] & 0xC0) == 0x80) {
        length--;
    }
    th_print(run, "  %-11s %.*s%s\n", label, (int)length, text, text[length] ? "..." : "");
    th_buffer *markdown = &run->eval.samples;
    if (markdown->length <= TH_MAX_MEDIA_BYTES) {
        th_buffer_print(markdown, "**%s**\n\n", label);
        th_add_markdown_block(markdown, text);
    }
}

void th_sample(th_run *run, const char *input, const char *target, const char *prediction) {
    if (run->comm.rank != 0) {
        return;
    }
    th_buffer_add_text(&run->eval.samples, run->eval.samples.length > 0 ? "---\n\n" : "");
    th_disturb(run);
    th_print(run, "sample at step %lld:", (long long)run->progress.step);
    show_part(run, "input:", input);
    show_part(run, "target:", target);
    show_part(run, "prediction:", prediction);
}

void th_samples_wind_up(th_run *run) {
    th_samples_end(run);
    if (run->eval.samples.length > 0) {
        th_text(run, "samples", th_buffer_text(&run->eval.samples));
        th_buffer_free(&run->eval.samples);
    }
}
