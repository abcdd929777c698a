#include "charts.h"

#include <math.h>

#include "formats/display.h"

/* The plot's place in the picture. */
enum {
    WIDTH = 440,
    HEIGHT = 230,
    LEFT = 58,
    RIGHT = 426,
    TOP = 10,
    BOTTOM = 204,
    MOST_MARKS = 60
};

void add_html(th_buffer *page, const char *text) {
    th_buffer valid = {0};
    th_buffer_add_utf8(&valid, text);
    for (const char *letter = th_buffer_text(&valid); *letter; letter++) {
        if (strchr("&<>\"'", *letter)) {
            th_buffer_print(page, "&#%d;", *letter);
        } else if ((unsigned char)*letter < ' ' && *letter != '\n' && *letter != '\t') {
            th_buffer_print(page, "&#%d;", 0x2400 + *letter); /* its picture */
        } else {
            th_buffer_add(page, letter, 1);
        }
    }
    th_buffer_free(&valid);
}

typedef struct axis {
    double low;
    double high;
    bool logarithmic;
    double from; /* in the picture */
    double to;
} axis;

static void include(axis *self, double value) {
    self->low = fmin(self->low, fmax(value, -1e300));
    self->high = fmax(self->high, fmin(value, 1e300));
}

static double place_on(const axis *self, double value) {
    double share = self->logarithmic ? log(value / self->low) / log(self->high / self->low)
                                     : (value - self->low) / (self->high - self->low);
    return self->from + fmin(fmax(share, 0), 1) * (self->to - self->from);
}

/* Gives a range that is empty or a single value some room. */
static void settle(axis *self, double margin) {
    if (!(self->low <= self->high)) {
        self->low = self->high = 0;
    }
    double size = fmax(fabs(self->low), fabs(self->high));
    double span = self->high - self->low;
    double room =
        span > 1e-9 * size && span > 1e-290 ? span * margin : (size > 1e-290 ? size / 20 : 1);
    if (!self->logarithmic) {
        self->low = self->low >= 0 ? fmax(self->low - room, 0) : self->low - room;
        self->high += room;
    }
}

static double tick_gap(const axis *self) {
    double rough = (self->high - self->low) / 5;
    double power = pow(10, floor(log10(rough)));
    return power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
}

static void add_tick(th_buffer *page, const axis *self, double value, bool is_vertical) {
    double place = place_on(self, value);
    if (is_vertical) {
        th_buffer_print(page,
                        "<path class='grid' d='M%d %.1fH%d'/><text class='y' x='%d' y='%.1f'>",
                        LEFT, place, RIGHT, LEFT - 6, place + 4);
    } else {
        th_buffer_print(page, "<text class='x' x='%.1f' y='%d'>", place, BOTTOM + 17);
    }
    double size = fabs(value);
    if (size >= 1e4 && size < 1e12) {
        int thousands = (int)(log10(size) / 3);
        th_buffer_print(page, "%.5g%c", value / pow(1000, thousands), " kMG"[thousands]);
    } else {
        th_buffer_print(page, "%.5g", value);
    }
    th_buffer_add_text(page, "</text>");
}

static void add_ticks(th_buffer *page, const axis *self, bool is_vertical) {
    if (self->logarithmic) {
        int first = (int)floor(log10(self->low));
        int decades = (int)ceil(log10(self->high)) - first;
        static const int multiples[] = {1, 2, 5};
        for (int i = 0; i <= 3 * decades; i += decades > 3 ? 3 * (1 + decades / 7) : 1) {
            int decade = first + i / 3;
            double value = multiples[i % 3] * pow(10, decade);
            if (value >= self->low && value <= self->high) {
                add_tick(page, self, value, is_vertical);
            }
        }
        return;
    }
    double gap = tick_gap(self);
    for (int i = 0; i < 12 && (ceil(self->low / gap) + i) * gap <= self->high; i++) {
        add_tick(page, self, (ceil(self->low / gap) + i) * gap + 0.0, is_vertical);
    }
}

typedef struct plot {
    th_buffer *page;
    axis x;
    axis y;
} plot;

static plot new_plot(th_buffer *page) {
    return (plot){
        page, {INFINITY, -INFINITY, false, LEFT, RIGHT}, {INFINITY, -INFINITY, false, BOTTOM, TOP}};
}

static void open_picture(const plot *self, const char *title) {
    th_buffer_print(self->page, "</figcaption><svg viewBox='0 0 %d %d' role='img' aria-label='",
                    WIDTH, HEIGHT);
    add_html(self->page, title);
    th_buffer_add_text(self->page, "'>");
    add_ticks(self->page, &self->y, true);
    add_ticks(self->page, &self->x, false);
    th_buffer_print(self->page, "<path class='base' d='M%d %dH%d'/>", LEFT, BOTTOM, RIGHT);
}

static void add_point(const plot *self, double step, double value) {
    th_buffer_print(self->page, "%.1f,%.0f ", place_on(&self->x, step),
                    place_on(&self->y, value) * 4);
}

/* With many runs, several bins make one point, so that the page stays small. */
static size_t gather_bins(const curve *line, size_t runs, bin *bins) {
    size_t count = 0;
    size_t group = line->shift > 0 ? (runs + 1) / 2 : 1;
    for (size_t i = 0; line->bins && i < CURVE_BINS; i += group) {
        bins[count] = (bin){0};
        for (size_t j = i; j < i + group && j < CURVE_BINS; j++) {
            merge_bin(&bins[count], &line->bins[j]);
        }
        count += bins[count].count > 0;
    }
    return count;
}

/* Heights are whole quarters of a pixel, which is shorter to write than a fraction. */
static void add_line(const plot *self, const bin *bins, size_t count) {
    bool has_spread = false;
    for (size_t i = 0; i < count; i++) {
        has_spread |= bins[i].lowest != bins[i].highest;
    }
    th_buffer_add_text(self->page, "<g transform='scale(1 .25)'>");
    if (has_spread) {
        th_buffer_add_text(self->page, "<polygon points='");
        for (size_t i = 0; i < 2 * count; i++) {
            const bin *each = &bins[i < count ? i : 2 * count - 1 - i];
            add_point(self, each->step_total / each->count,
                      i < count ? each->highest : each->lowest);
        }
        th_buffer_add_text(self->page, "'/>");
    }
    th_buffer_add_text(self->page, "<polyline points='");
    for (size_t i = 0; i < count; i++) {
        add_point(self, bins[i].step_total / bins[i].count, bins[i].total / bins[i].count);
    }
    th_buffer_add_text(self->page, "'/></g>");
    for (size_t i = 0; count <= 30 && i < count; i++) {
        th_buffer_print(self->page, "<circle cx='%.1f' cy='%.1f' r='2.2'/>",
                        place_on(&self->x, bins[i].step_total / bins[i].count),
                        place_on(&self->y, bins[i].total / bins[i].count));
    }
}

static void add_mark(const plot *self, const char *kind, double step, const char *title) {
    if (step >= self->x.low && step <= self->x.high) {
        double place = place_on(&self->x, step);
        th_buffer_print(self->page,
                        strcmp(kind, "restart") == 0
                            ? "<path class='%s' d='M%.1f %dV204'>"
                            : "<path class='%s' d='M%.1f %dm0 1l4.5-8h-9z'>",
                        kind, place, TOP);
        th_buffer_print(self->page, "<title>%s step %.0f</title></path>", title, step);
    }
}

static void add_marks(const plot *self, const shown_run *run, const curve *line) {
    const th_buffer *restarts = &run->data.reader.parameters.restarts;
    size_t count = TH_ITEM_COUNT(int64_t, *restarts);
    for (size_t i = 0; i < count; i += count / MOST_MARKS + 1) {
        add_mark(self, "restart", (double)TH_ITEMS(int64_t, *restarts)[i], "restart at");
    }
    for (size_t i = 0, marked = 0; line->bins && i < CURVE_BINS && marked < MOST_MARKS; i++) {
        if (line->bins[i].bad_count > 0) {
            add_mark(self, "bad", step_of_bin(line, i), "not finite near");
            marked++;
        }
    }
    if (run->best_step >= 0) {
        add_mark(self, "best", (double)run->best_step, "best checkpoint at");
    }
}

static void measure_curves(plot *self, shown_runs runs, const char *metric) {
    for (size_t run = 0; run < runs.count; run++) {
        const curve *line = find_curve(&runs.items[run].data, metric);
        for (size_t i = 0; line && line->bins && i < CURVE_BINS; i++) {
            if (line->bins[i].count > 0) {
                include(&self->y, line->bins[i].lowest);
                include(&self->y, line->bins[i].highest);
            }
        }
        if (line) {
            include(&self->x, runs.items[run].has_status ? 0 : (double)line->first_step);
            include(&self->x, (double)line->last_step);
        }
    }
    /* A loss that falls a hundredfold would otherwise be a line along the floor. */
    self->y.logarithmic = self->y.low > 1e-290 && self->y.high > 30 * self->y.low &&
                          self->y.high < 1e12 * self->y.low &&
                          (strstr(metric, "loss") || strstr(metric, "entropy") ||
                           strstr(metric, "perplexity") || strstr(metric, "_ms"));
    settle(&self->x, 0);
    settle(&self->y, 0.04);
}

void add_curve_chart(th_buffer *page, shown_runs runs, const char *metric) {
    plot self = new_plot(page);
    measure_curves(&self, runs, metric);
    th_buffer_add_text(page, "<figure><figcaption><b>");
    add_html(page, metric);
    th_buffer_add_text(page, "</b> <small>");
    add_html(page, th_json_get_text(runs.items[0].data.reader.units, metric));
    th_buffer_print(page, "%s</small>", self.y.logarithmic ? " (log scale)" : "");
    for (size_t run = 0; run < runs.count; run++) {
        const curve *line = find_curve(&runs.items[run].data, metric);
        if (line) {
            th_buffer_print(page, " <span class='last run%zu' title='the last value'>", run);
            th_add_figure(page, line->last_value);
            th_buffer_add_text(page, "</span>");
        }
    }
    open_picture(&self, metric);
    for (size_t run = 0; run < runs.count; run++) {
        const curve *line = find_curve(&runs.items[run].data, metric);
        bin bins[CURVE_BINS + 1];
        if (line) {
            th_buffer_print(page, "<g class='run%zu'>", run);
            add_marks(&self, &runs.items[run], line);
            add_line(&self, bins, gather_bins(line, runs.count, bins));
            th_buffer_add_text(page, "</g>");
        }
    }
    th_buffer_add_text(page, "</svg></figure>\n");
}

static double milliseconds_at(size_t index) {
    return exp2((double)index / TIME_BINS_A_DOUBLING) / 1e6;
}

static double percent_in(const shown_run *run, size_t index) {
    double total = 0;
    for (size_t i = 0; i < TIME_BINS; i++) {
        total += run->data.time_counts[i];
    }
    return total > 0 ? 100 * run->data.time_counts[index] / total : 0;
}

void add_time_chart(th_buffer *page, shown_runs runs) {
    plot self = new_plot(page);
    self.x.logarithmic = true;
    for (size_t i = 0; i < runs.count * TIME_BINS; i++) {
        double percent = percent_in(&runs.items[i / TIME_BINS], i % TIME_BINS);
        if (percent > 0) {
            include(&self.x, milliseconds_at(i % TIME_BINS) / 1.6);
            include(&self.x, milliseconds_at(i % TIME_BINS) * 1.8);
            include(&self.y, percent);
        }
    }
    if (self.y.high <= 0) {
        return;
    }
    include(&self.y, 0);
    settle(&self.y, 0.04);
    th_buffer_add_text(
        page,
        "<figure><figcaption><b>Step times</b> <small>percent of logged steps, by ms</small>");
    open_picture(&self, "the distribution of step times");
    for (size_t i = 0; i < runs.count * TIME_BINS; i++) {
        double percent = percent_in(&runs.items[i / TIME_BINS], i % TIME_BINS);
        double left = place_on(&self.x, milliseconds_at(i % TIME_BINS));
        double height =
            fmax(BOTTOM - place_on(&self.y, percent), 1.5); /* a rare slow step must show */
        if (percent > 0) {
            th_buffer_print(page,
                            "<rect class='run%zu' x='%.1f' y='%.1f' width='%.1f' "
                            "height='%.1f'><title>%.3g%% near %.3g ms</title></rect>",
                            i / TIME_BINS, left, BOTTOM - height,
                            0.9 * (place_on(&self.x, milliseconds_at(i % TIME_BINS + 1)) - left),
                            height, percent, milliseconds_at(i % TIME_BINS));
        }
    }
    th_buffer_add_text(page, "</svg></figure>\n");
}
