/* trainhooks report. */
#include "report.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "addresses.h"
#include "folder.h"
#include "formats/manifest.h"
#include "formats/roles.h"
#include "report_style.h"

enum {
    OUTPUT_FLAG,
    METRICS_FLAG
};

typedef enum section {
    TRAINING,
    SPEED,
    GPUS,
    HOST,
    SECTIONS
} section;

/* Each section's charts stop at its share, which keeps the page under 2 MB. */
static const size_t section_bytes[SECTIONS] = {800000, 250000, 350000, 150000};

static section section_of(const shown_run *run, const char *metric) {
    const char *prefix = th_json_get_text(options_of(&run->data.reader), "gpu_prefix");
    if (th_matches("perf, span", metric)) {
        return SPEED;
    }
    if (th_matches(prefix[0] ? prefix : "gpu", metric)) {
        return GPUS;
    }
    return th_matches("host", metric) ? HOST : TRAINING;
}

/* Each section's metrics, as the keys of an object: the loss first, then evaluation, then the rest.
 */
static void sort_metrics(shown_runs runs, const char *wanted, json_t **sections) {
    for (int pass = 0; pass < 4; pass++) {
        for (const shown_run *run = runs.items; run < runs.items + runs.count; run++) {
            const char *loss = loss_name(&run->data);
            for (size_t i = 0; i < series_count(&run->data.reader); i++) {
                const char *name = name_of(&run->data.reader, i);
                bool turn[] = {strcmp(name, loss) == 0,
                               th_matches("eval, */util, */mem_used", name) ||
                                   th_role_of(name).as_score > 0,
                               !th_matches("epoch", name), true};
                if (turn[pass] && (!wanted || th_matches(wanted, name))) {
                    json_object_set_new(sections[section_of(run, name)], name, json_true());
                }
            }
        }
    }
}

static void add_charts(th_buffer *page, shown_runs runs, json_t **sections, section which) {
    const char *metric = NULL;
    json_t *unused = NULL;
    size_t start = page->length;
    size_t left_out = 0;
    th_buffer_add_text(page, "<div class='charts'>");
    if (which == SPEED) {
        add_time_chart(page, runs);
    }
    json_object_foreach(sections[which], metric, unused) {
        if (page->length - start < section_bytes[which]) {
            add_curve_chart(page, runs, metric);
        } else {
            left_out++;
        }
    }
    th_buffer_add_text(page, "</div>");
    if (left_out > 0) {
        th_buffer_print(
            page,
            "<p class='note'>%zu more metrics are left out; choose among them with --metrics.</p>",
            left_out);
    }
}

static void add_sections(th_buffer *page, shown_runs runs, json_t **sections) {
    th_buffer_add_text(page, "<h2>How it went</h2><p class='note'>By step. A line is the mean of "
                             "nearby steps, and its band their lowest and "
                             "highest value. Dashes mark a restart, a triangle the best "
                             "checkpoint, and a red one a value that is not finite.</p>");
    add_charts(page, runs, sections, TRAINING);
    th_buffer_add_text(page, "<h2>Where the time went</h2>");
    add_breakdowns(page, runs);
    add_charts(page, runs, sections, SPEED);
    for (section which = GPUS; which <= HOST; which++) {
        if (json_object_size(sections[which]) > 0) {
            th_buffer_print(page, "<h2>%s</h2>", which == GPUS ? "GPUs" : "Host");
            add_charts(page, runs, sections, which);
        }
    }
}

static void make_page(th_buffer *page, shown_runs runs, const char *wanted) {
    json_t *sections[SECTIONS] = {json_object(), json_object(), json_object(), json_object()};
    th_buffer title = {0};
    add_html(&title, with_addresses(runs.items[0].folder).text);
    if (runs.count > 1) {
        th_buffer_print(&title, " and %zu more", runs.count - 1);
    }
    th_buffer_print(page,
                    "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>"
                    "<meta name='viewport' content='width=device-width'>"
                    "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; "
                    "style-src 'unsafe-inline'\">"
                    "<title>%s</title><style>%s</style></head><body><h1>%s</h1>\n",
                    th_buffer_text(&title), report_style, th_buffer_text(&title));
    sort_metrics(runs, wanted, sections);
    add_overview(page, runs);
    add_sections(page, runs, sections);
    add_samples(page, runs);
    add_parameters(page, runs);
    th_buffer_add_text(page,
                       "<p class='note'>Made by trainhooks " TH_VERSION ".</p></body></html>\n");
    for (size_t i = 0; i < SECTIONS; i++) {
        json_decref(sections[i]);
    }
    th_buffer_free(&title);
}

static bool load(shown_run *run, const char *folder, th_error *error) {
    run->folder = folder;
    run->has_status = read_run_status(folder, &run->status, error);
    const char *best = strrchr(run->status.checkpoints.best, '/');
    if (!run->has_status || !best || !th_read_step_folder_name(best + 1, &run->best_step)) {
        run->best_step = TH_UNSET;
    }
    start_curves(&run->data, folder);
    return read_scalars(&run->data.reader, error);
}

static bool write_page(const char *path, const th_buffer *page, th_error *error) {
    require_memory(page);
    FILE *file = strcmp(path, "-") == 0 ? stdout : fopen(path, "we");
    bool written = file && fwrite(page->data, 1, page->length, file) == page->length;
    return ((!file || file == stdout || fclose(file) == 0) && written) ||
           th_file_error(error, "write", path);
}

static int run(const arguments *given) {
    const char *path = given->values[OUTPUT_FLAG];
    if (!path || given->count > MOST_RUNS) {
        return complain(EXIT_USAGE, "report takes at most %d runs and -o FILE, as in: %s",
                        MOST_RUNS, report_command.example);
    }
    th_path output;
    if (!read_path(path, &output)) {
        return EXIT_USAGE;
    }
    path = output.text;
    struct stat existing;
    const char *ending = strrchr(path, '.');
    if (stat(path, &existing) == 0 && S_ISREG(existing.st_mode) && existing.st_size > 0 &&
        !(ending && (th_is_word(ending + 1, "html") || th_is_word(ending + 1, "htm")))) {
        return complain(EXIT_USAGE, "%s would be overwritten; give a name that ends in .html",
                        path);
    }
    shown_runs runs = {allocate((size_t)given->count, sizeof(shown_run)), (size_t)given->count};
    th_buffer page = {0};
    th_error error;
    bool ok = true;
    for (size_t i = 0; ok && i < runs.count; i++) {
        ok = load(&runs.items[i], given->words[i], &error);
    }
    if (ok) {
        make_page(&page, runs, given->values[METRICS_FLAG]);
        ok = write_page(path, &page, &error);
    }
    for (size_t i = 0; i < runs.count; i++) {
        free_curves(&runs.items[i].data);
    }
    free(runs.items);
    th_buffer_free(&page);
    return ok ? EXIT_SUCCESS : complain(EXIT_FAILURE, "%s", error.message);
}

const command report_command = {
    .name = "report",
    .takes = TAKES_FOLDERS,
    .words = "DIR...",
    .summary = "Make one HTML page of how runs went, and where their time went",
    .details = "The page needs no network and has no script. Up to ten runs are overlaid.",
    .example = "trainhooks report runs/base runs/wide -o report.html",
    .flags = {{"output", 'o', "FILE", "where to write it; - is standard output"},
              {"metrics", 'm', "NAMES", "chart only these; * matches anything"}},
    .run = run};
