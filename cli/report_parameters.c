/* The report's tables of hyperparameters and of options. */
#include "report.h"

enum {
    MOST_ROWS = 300,
    MOST_TEXT_BYTES = 300,
    MOST_CHANGES = 20 /* in one cell; a timestamp changes with every launch */
};

static const th_buffer *periods_of(const shown_run *run, parameter_group group) {
    return &run->data.reader.parameters.periods[group];
}

/* The value that `name` began with and each that it changed to, as periods that borrow one value.
 */
static th_buffer changes_of(const th_buffer *periods, const char *name) {
    th_buffer changes = {0};
    const json_t *previous = NULL;
    for (size_t i = 0; i < TH_ITEM_COUNT(period, *periods); i++) {
        const period *each = &TH_ITEMS(period, *periods)[i];
        period change = {each->from_step, json_object_get(each->values, name)};
        if (!th_is_same_value(previous, change.values)) {
            th_buffer_add(&changes, &change, sizeof change);
        }
        previous = change.values;
    }
    require_memory(&changes);
    return changes;
}

static void add_value(th_buffer *page, const json_t *value) {
    th_buffer text = {0};
    add_parameter_text(&text, value, MOST_TEXT_BYTES);
    add_html(page, th_buffer_text(&text));
    th_buffer_free(&text);
}

static void add_cell(th_buffer *page, const th_buffer *periods, const char *name) {
    th_buffer changes = changes_of(periods, name);
    size_t count = TH_ITEM_COUNT(period, changes);
    size_t first = count > MOST_CHANGES ? count - MOST_CHANGES : 0;
    th_buffer_add_text(page, "<td>");
    if (first > 0) {
        th_buffer_print(page, "<small>%zu earlier values are left out</small><br>", first);
    }
    for (size_t i = first; i < count; i++) {
        const period *change = &TH_ITEMS(period, changes)[i];
        add_value(page, change->values);
        if (count > 1 || change->from_step > 1) {
            th_buffer_print(page, " <small>from step %lld</small><br>",
                            (long long)change->from_step);
        }
    }
    th_buffer_free(&changes);
}

/* Whether `name` had more than one value, in one run or among them. */
static bool varies(shown_runs runs, parameter_group group, const char *name) {
    const json_t *first =
        json_object_get(latest_values(&runs.items[0].data.reader.parameters, group), name);
    for (size_t run = 0; run < runs.count; run++) {
        const th_buffer *periods = periods_of(&runs.items[run], group);
        if (periods->length == 0 && first) {
            return true;
        }
        for (size_t i = 0; i < TH_ITEM_COUNT(period, *periods); i++) {
            if (!th_is_same_value(first,
                                  json_object_get(TH_ITEMS(period, *periods)[i].values, name))) {
                return true;
            }
        }
    }
    return false;
}

/* As the keys of an object. */
static json_t *list_names(shown_runs runs, parameter_group group) {
    json_t *names = json_object();
    for (size_t run = 0; run < runs.count; run++) {
        const th_buffer *periods = periods_of(&runs.items[run], group);
        for (size_t i = 0; i < TH_ITEM_COUNT(period, *periods); i++) {
            json_object_update(names, TH_ITEMS(period, *periods)[i].values);
        }
    }
    if (group == OPTIONS) { /* the charts mark the restarts */
        json_object_del(names, "start_step");
    }
    return names;
}

/* Returns how many rows it left out. */
static size_t add_rows(th_buffer *page, shown_runs runs, parameter_group group, json_t *names,
                       bool varying) {
    const char *name = NULL;
    json_t *unused = NULL;
    size_t rows = 0;
    json_object_foreach(names, name, unused) {
        if (varies(runs, group, name) == varying && rows++ < MOST_ROWS) {
            th_buffer_add_text(page, varying ? "<tr class='differs'><th>" : "<tr><th>");
            add_html(page, name);
            for (size_t run = 0; run < runs.count; run++) {
                add_cell(page, periods_of(&runs.items[run], group), name);
            }
        }
    }
    return rows > MOST_ROWS ? rows - MOST_ROWS : 0;
}

static void add_table(th_buffer *page, shown_runs runs, parameter_group group, json_t *names) {
    th_buffer_add_text(page, "<table><tr><th>");
    for (size_t run = 0; run < runs.count; run++) {
        th_buffer_add_text(page, "<td>");
        add_run_name(page, runs, run);
    }
    size_t left_out = add_rows(page, runs, group, names, true);
    left_out += add_rows(page, runs, group, names, false);
    th_buffer_add_text(page, "</table>");
    if (left_out > 0) {
        th_buffer_print(page, "<p class='note'>%zu more are left out.</p>", left_out);
    }
}

static void add_section(th_buffer *page, shown_runs runs, parameter_group group,
                        const char *heading) {
    json_t *names = list_names(runs, group);
    if (json_object_size(names) > 0) {
        th_buffer_print(page,
                        "<h2>%s</h2><details class='card' open><summary>Any that %s come "
                        "first</summary>",
                        heading, runs.count > 1 ? "differ or changed" : "changed");
        add_table(page, runs, group, names);
        th_buffer_add_text(page, "</details>\n");
    }
    json_decref(names);
}

void add_parameters(th_buffer *page, shown_runs runs) {
    add_section(page, runs, HYPERPARAMETERS, "Hyperparameters");
    add_section(page, runs, OPTIONS, "Options");
}
