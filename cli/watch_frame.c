#include "watch_frame.h"

#include <math.h>
#include <stdlib.h>

#include "addresses.h"
#include "folder.h"
#include "formats/display.h"
#include "formats/manifest.h"
#include "system/terminal.h"

#define BOLD "1"
#define FAINT "2"
#define CYAN "36"

enum {
    LABEL_COLUMNS = 11,
    MOST_GPUS = 8,
    TALLEST_CHART = 24
};

typedef struct canvas {
    th_buffer *frame;
    screen size;
    size_t used; /* columns of the current line */
    size_t rows;
} canvas;

/* Adds as much of the text as fits. */
static void put(canvas *self, const char *style, const char *text) {
    th_buffer printable = {0};
    th_add_printable(&printable, text);
    while (printable.length > 0 &&
           (!th_is_utf8(th_buffer_text(&printable)) ||
            self->used + th_text_width(printable.data) >= self->size.columns)) {
        printable.length--;
    }
    self->used += th_text_width(th_buffer_text(&printable));
    if (style && self->size.colour) {
        th_buffer_print(self->frame, "\033[%sm%s\033[0m", style, th_buffer_text(&printable));
    } else {
        th_buffer_add_text(self->frame, th_buffer_text(&printable));
    }
    th_buffer_free(&printable);
}

/* The same, and frees the text. */
static void put_buffer(canvas *self, const char *style, th_buffer *text) {
    put(self, style, th_buffer_text(text));
    th_buffer_free(text);
}

static void end_line(canvas *self) {
    th_buffer_add_text(self->frame, "\n");
    self->used = 0;
    self->rows++;
}

static void put_field(canvas *self, const char *label, void (*add)(th_buffer *, const th_status *),
                      const th_status *status) {
    th_buffer text = {0};
    add(&text, status);
    put(self, FAINT, label);
    put_buffer(self, NULL, &text);
}

static void put_value(canvas *self, const char *label, const curve *line, const char *unit) {
    if (line) {
        th_buffer text = {0};
        th_add_figure(&text, line->last_value);
        th_buffer_add_text(&text, unit);
        put(self, FAINT, label);
        put_buffer(self, NULL, &text);
    }
}

static void draw_heading(canvas *self, const char *folder, const th_status *status) {
    bool bad = is_in_state(status, "failed") || is_in_state(status, "dead");
    size_t room = self->size.columns / 2;
    size_t cut =
        strlen(folder) > room ? strlen(folder) - room : 0; /* the state must stay in view */
    put(self, BOLD, cut ? "..." : "");
    put(self, BOLD, folder + cut);
    put(self, NULL, "  ");
    put(self,
        bad                              ? "1;31"
        : is_in_state(status, "stopped") ? "1;33"
                                         : "1;32",
        status->launch.state);
    put(self, NULL, status->launch.reason.message[0] ? ": " : "");
    put(self, NULL, status->launch.reason.message);
    end_line(self);
    put_field(self, "step ", add_steps, status);
    put_field(self, "   speed ", add_rate, status);
    put_field(self, "   left ", add_time_left, status);
    end_line(self);
}

/* A character has two columns of four dots. */
static void set_dot(unsigned char *cells, size_t width, size_t x, size_t y) {
    static const unsigned char bits[4][2] = {
        {0x01, 0x08}, {0x02, 0x10}, {0x04, 0x20}, {0x40, 0x80}};
    cells[y / 4 * width + x / 2] |= bits[y % 4][x % 2];
}

static void plot_means(const curve *line, unsigned char *cells, size_t width, size_t height,
                       double low, double high) {
    double span = fmax((double)(line->last_step - line->first_step), 1);
    double last_x = -1;
    double last_y = 0;
    for (const bin *each = line->bins; each < line->bins + CURVE_BINS; each++) {
        if (each->count == 0) {
            continue;
        }
        double x =
            fmin(fmax((each->step_total / each->count - (double)line->first_step) / span, 0), 1) *
            (double)(2 * width - 1);
        double y = fmin(fmax((high - each->total / each->count) / (high - low), 0), 1) *
                   (double)(4 * height - 1);
        int pieces = last_x < 0 ? 0 : (int)fmax(fabs(x - last_x), fabs(y - last_y));
        for (int i = 0; i <= pieces; i++) {
            double back = (double)i / (pieces + 1);
            set_dot(cells, width, (size_t)lround(x + (last_x - x) * back),
                    (size_t)lround(y + (last_y - y) * back));
        }
        last_x = x;
        last_y = y;
    }
}

static void put_dots(canvas *self, const unsigned char *cells, size_t width) {
    th_buffer_add_text(self->frame, self->size.colour ? "\033[" CYAN "m" : "");
    for (size_t i = 0; i < width; i++) {
        if (cells[i] && self->size.unicode) {
            th_buffer_print(self->frame, "\xe2%c%c", 0xA0 | cells[i] >> 6,
                            0x80 | (cells[i] & 0x3F)); /* Braille */
        } else {
            th_buffer_add_text(self->frame, cells[i] ? "*" : " ");
        }
    }
    th_buffer_add_text(self->frame, self->size.colour ? "\033[0m" : "");
}

static void draw_chart(canvas *self, const curve *line, size_t height) {
    double low = INFINITY;
    double high = -INFINITY;
    for (const bin *each = line->bins; each < line->bins + CURVE_BINS; each++) {
        low = each->count ? fmin(low, each->total / each->count) : low;
        high = each->count ? fmax(high, each->total / each->count) : high;
    }
    size_t width = self->size.columns - LABEL_COLUMNS - 2;
    unsigned char *cells = allocate(width * height, 1);
    plot_means(line, cells, width, height, low, high);
    for (size_t row = 0; row < height; row++) {
        th_buffer label = {0};
        th_buffer text = {0};
        if (isfinite(high - low) && (row == 0 || row + 1 == height || row == height / 2)) {
            th_add_figure(&label, high - (high - low) * (double)row / (double)(height - 1));
        }
        th_buffer_print(&text, "%*.*s |", LABEL_COLUMNS - 1, LABEL_COLUMNS - 1,
                        th_buffer_text(&label));
        put_buffer(self, FAINT, &text);
        put_dots(self, cells + row * width, width);
        end_line(self);
        th_buffer_free(&label);
    }
    th_buffer steps = {0};
    th_buffer_print(&steps, "%*s%-*lld%*lld", LABEL_COLUMNS + 1, "", (int)(width / 2),
                    (long long)line->first_step, (int)(width - width / 2),
                    (long long)line->last_step);
    put_buffer(self, FAINT, &steps);
    end_line(self);
    free(cells);
}

static const curve *sibling(const curves *data, const char *name, const char *ending) {
    char other[TH_MAX_NAME + 16];
    th_format(other, sizeof other, "%.*s%s", (int)(strrchr(name, '/') + 1 - name), name, ending);
    return find_curve(data, other);
}

static void draw_devices(canvas *self, const curves *data) {
    size_t shown = 0;
    for (size_t i = 0; i < series_count(&data->reader) && shown < MOST_GPUS; i++) {
        const char *name = name_of(&data->reader, i);
        const char *ending = strrchr(name, '/');
        bool is_gpu = ending && strcmp(ending, "/mem_used") == 0;
        if (!is_gpu && !th_matches("host/mem_resident, host/rank0/mem_resident", name)) {
            continue;
        }
        th_buffer label = {0};
        th_buffer_print(&label, "%-12.*s", (int)(ending - name), name);
        put_buffer(self, BOLD, &label);
        put_value(self, is_gpu ? " busy " : " cpu ", sibling(data, name, is_gpu ? "util" : "cpu"),
                  "%");
        put_value(self, "   memory ", find_curve(data, name), is_gpu ? "" : " MiB");
        put_value(self, is_gpu ? " of " : "   left ",
                  sibling(data, name, is_gpu ? "mem_total" : "mem_left"), " MiB");
        put_value(self, "   power ", sibling(data, name, "power"), " W");
        put_value(self, "   ", sibling(data, name, "temperature"), " C");
        end_line(self);
        shown += is_gpu;
    }
}

static void put_checkpoint(canvas *self, const char *label, const char *path) {
    const char *name = strrchr(path, '/');
    int64_t step = 0;
    th_buffer text = {0};
    if (name && th_read_step_folder_name(name + 1, &step)) {
        th_buffer_print(&text, "step %lld", (long long)step);
    } else {
        th_buffer_add_text(&text, "none yet");
    }
    put(self, FAINT, label);
    put_buffer(self, NULL, &text);
}

static void draw_footing(canvas *self, const curves *data, const th_status *status) {
    th_buffer verdict = {0};
    put(self, BOLD, "checkpoints ");
    put_checkpoint(self, " latest ", status->checkpoints.latest);
    if (status->checkpoints.best[0]) {
        put_checkpoint(self, "   best ", status->checkpoints.best);
        put_field(self, ": ", add_best, status);
    }
    end_line(self);
    draw_devices(self, data);
    if (th_add_verdict(&verdict, &status->breakdown)) {
        put_buffer(self, "33", &verdict);
        end_line(self);
    }
}

void draw_frame(th_buffer *frame, screen size, const curves *data, const char *metric) {
    canvas self = {.frame = frame, .size = size};
    th_status status;
    th_error error;
    if (!read_run_status(data->reader.folder, &status, &error)) {
        put(&self, NULL, error.message);
        end_line(&self);
        return;
    }
    th_buffer footing = {0};
    canvas below = {.frame = &footing, .size = size};
    draw_footing(&below, data, &status);
    draw_heading(&self, with_addresses(data->reader.folder).text, &status);
    end_line(&self);
    metric = metric ? metric : loss_name(data);
    const curve *line = find_curve(data, metric);
    put(&self, BOLD, metric);
    put_value(&self, " ", line, "");
    put(&self, FAINT, line ? "" : " has not been logged yet");
    for (size_t i = 0; i < series_count(&data->reader); i++) {
        const char *name = name_of(&data->reader, i);
        if (th_matches("eval", name) && strcmp(name, metric) != 0) {
            put(&self, NULL, "   ");
            put(&self, FAINT, name);
            put_value(&self, " ", find_curve(data, name), "");
        }
    }
    end_line(&self);
    size_t taken = self.rows + below.rows + 3;
    if (line && line->bins && size.rows >= taken + 3 && size.columns >= 3 * LABEL_COLUMNS) {
        draw_chart(&self, line,
                   size.rows - taken < TALLEST_CHART ? size.rows - taken : TALLEST_CHART);
    }
    end_line(&self);
    th_buffer_add(frame, footing.data, footing.length);
    th_buffer_free(&footing);
}
