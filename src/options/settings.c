#include "options/settings.h"

#include <stdlib.h>
#include <unistd.h>

#include <trainhooks/gauges.h>
#include <trainhooks/metrics.h>

#include "data/sampler.h"
#include "formats/secrets.h"
#include "options/places.h"
#include "system/clock.h"
#include "system/paths.h"
#include "system/terminal.h"
#include "system/text.h"

#define PREFIX "TRAINHOOKS_"

enum {
    MAX_KEEP_BEST = 1000
};

typedef struct variable_name {
    char text[64];
} variable_name;

static variable_name variable_for(const th_option *option) {
    variable_name name;
    th_format(name.text, sizeof name.text, PREFIX "%s", option->name);
    for (char *letter = name.text; *letter; letter++) {
        *letter = (char)(*letter >= 'a' && *letter <= 'z' ? *letter - 'a' + 'A' : *letter);
    }
    return name;
}

static bool resolve_one(th_settings *settings, const th_option *option, const th_options *given,
                        th_error *error) {
    variable_name variable = variable_for(option);
    const char *text = getenv(variable.text);
    bool overridden = text && *th_skip_spaces(text);
    th_buffer own = {0};
    if (overridden) {
        th_buffer_print(&settings->overrides, " %s=", variable.text);
        th_add_masked(&settings->overrides, text);
        th_buffer_add_text(&own, text);
    }
    bool is_given = overridden || th_option_given(option, given, &own);
    text = th_buffer_text(&own);
    if (overridden && own.data && !th_is_path_option(option)) {
        th_unquote(own.data);
    }
    is_given &= option->type != TH_TYPE_TEXT || *th_skip_spaces(text);
    text = is_given ? text : option->fallback;
    settings->given[option - th_option_table] = is_given;
    bool ok = th_option_set(option, &settings->options, text, error) ||
              th_set_error(error, "option %s%s%s%s is \"%.200s\": %s", option->name,
                           overridden ? " (from " : "", overridden ? variable.text : "",
                           overridden ? ")" : "", text, error->message);
    th_buffer_free(&own);
    return ok;
}

void th_warn_of_unknown_variables(void) {
    for (char **entry = environ; entry && *entry; entry++) {
        if (strncmp(*entry, PREFIX, strlen(PREFIX)) != 0) {
            continue;
        }
        char name[128];
        th_format(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        variable_name nearest = variable_for(th_nearest_option(name + strlen(PREFIX)));
        if (strcmp(name, nearest.text) != 0) {
            th_error warning;
            th_set_error(&warning, "%s is not an option, and is ignored; did you mean %s?", name,
                         nearest.text);
            th_terminal_notice("warning", warning.message);
        }
    }
}

th_cadence th_cadence_of(const char *text) {
    th_cadence cadence = {TH_CADENCE_NEVER, 0};
    th_error ignored;
    if (text && th_means_auto(text)) {
        cadence.unit = TH_CADENCE_AUTO;
    } else if (text) {
        th_read_cadence(text, &cadence, &ignored);
    }
    return cadence;
}

/* The text is our own copy. */
static void drop_last_slashes(const char *option) {
    char *text = (char *)option;
    for (size_t length = strlen(text); length > 1 && text[length - 1] == '/'; length--) {
        text[length - 1] = '\0';
    }
}

/* batch_size becomes the largest share, by which a program sizes its buffers. */
static bool divide_global_batch(th_options *options, int ranks, th_error *error) {
    long long whole = options->global_batch_size;
    if (whole < 0) {
        return true;
    }
    if (whole < ranks) {
        return th_set_error(error,
                            "option global_batch_size is \"%lld\", which leaves some of the %d "
                            "ranks no sample; raise it, or use fewer ranks",
                            whole, ranks);
    }
    int64_t largest = (whole + ranks - 1) / ranks;
    if (options->batch_size > 0 && options->batch_size != largest) {
        return th_set_error(
            error,
            "option global_batch_size is \"%lld\", or %lld on a rank, and batch_size "
            "is \"%lld\"; leave one out, or set it to none",
            whole, (long long)largest, (long long)options->batch_size);
    }
    options->batch_size = largest;
    return true;
}

static bool make_sampler(th_settings *settings, int rank, int ranks, th_error *error) {
    const th_options *options = &settings->options;
    th_sampler *sampler = &settings->sampler;
    *sampler = TH_SAMPLER(.dataset_size = options->dataset_size, .batch_size = options->batch_size,
                          .seed = options->seed, .rank = rank, .ranks = ranks,
                          .drop_last = options->drop_last,
                          .global_batch_size = options->global_batch_size);
    if (options->batch_size > TH_MAX_COUNT / ranks) {
        return th_set_error(error,
                            "option batch_size is \"%lld\", too large for %d ranks; use one "
                            "such as 128",
                            (long long)options->batch_size, ranks);
    }
    settings->batch_share = options->batch_size;
    if (options->global_batch_size > 0) {
        th_range share = th_share_of(options->global_batch_size, rank, ranks);
        settings->batch_share = share.end - share.begin;
    }
    return options->dataset_size < 0 || options->batch_size < 0 ||
           th_steps_in_pass(sampler, 0) > 0 ||
           th_set_error(error,
                        "option dataset_size is \"%lld\", less than one step of %lld samples, so "
                        "drop_last leaves nothing; lower batch_size",
                        (long long)options->dataset_size, (long long)th_step_size(sampler));
}

static bool check_name(const char *option, const char *name, th_error *error) {
    const size_t most = TH_MAX_NAME - strlen("eval/");
    return (strlen(name) <= most && th_is_utf8(name)) ||
           th_set_error(error,
                        "option %s is \"%.200s\": the metric's name must be UTF-8 of at most "
                        "%zu bytes, like loss",
                        option, name, most);
}

static bool check_together(const th_settings *settings, int ranks, th_error *error) {
    const th_options *options = &settings->options;
    bool has_flops = options->flops_per_sample > 0 || options->flops_per_token > 0;
    if (has_flops && options->peak_flops <= 0) {
        return th_set_error(error, "option peak_flops is missing, and MFU needs it beside the "
                                   "model's FLOPs; give the device's, like 989e12");
    }
    if (options->flops_per_sample > 0 && options->flops_per_token > 0) {
        return th_set_error(error, "options flops_per_sample and flops_per_token are both set; "
                                   "give one, like flops_per_token = 6e9");
    }
    if (options->broadcast_root >= ranks) {
        return th_set_error(error,
                            "option broadcast_root is \"%lld\": it must be a rank from 0 to %d",
                            (long long)options->broadcast_root, ranks - 1);
    }
    if (options->gpu_window > TH_MAX_WINDOW) {
        return th_set_error(error,
                            "option gpu_window is \"%lld\": it must be at most %d, such as 10",
                            (long long)options->gpu_window, TH_MAX_WINDOW);
    }
    if (options->keep_best > MAX_KEEP_BEST) {
        return th_set_error(error, "option keep_best is \"%lld\": it must be at most %d, such as 3",
                            (long long)options->keep_best, MAX_KEEP_BEST);
    }
    return check_name("loss_metric", options->loss_metric, error) &&
           check_name("best_metric", settings->goal.metric, error);
}

static th_goal goal_of(const th_options *options) {
    return (th_goal){options->best_metric + strlen("min:"), options->best_metric[1] == 'a'};
}

bool th_settings_resolve(th_settings *settings, const th_options *given, int rank, int ranks,
                         th_error *error) {
    th_options *options = &settings->options;
    options->size = sizeof *options;
    options->clock = given->clock;
    for (const th_option *option = th_option_table; option->name; option++) {
        if (th_option_is_textual(option) && !resolve_one(settings, option, given, error)) {
            return false;
        }
    }
    settings->goal = goal_of(options);
    drop_last_slashes(options->gpu_prefix);
    settings->agree_every = th_cadence_of(options->agree_every).amount;
    settings->benchmark = strcmp(options->benchmark, "off") != 0;
    settings->saves = !options->read_only && !settings->benchmark &&
                      th_cadence_of(options->checkpoint_every).unit != TH_CADENCE_NEVER;
    if (!th_parse_duration(options->disk_timeout, &settings->disk_timeout_ns) ||
        settings->disk_timeout_ns > INT64_MAX / 16) {
        settings->disk_timeout_ns = INT64_MAX / 16;
    }
    return th_place_paths(options, given->dir, rank, &settings->folder, error) &&
           divide_global_batch(options, ranks, error) &&
           make_sampler(settings, rank, ranks, error) && check_together(settings, ranks, error);
}

bool th_is_given(const th_settings *settings, const char *name) {
    return settings->given[th_option_named(name) - th_option_table];
}

void th_settings_change(th_settings *settings, const char *name, const char *text) {
    const th_option *option = th_option_named(name);
    th_options changed = {0};
    if (!th_option_set(option, &changed, text, &(th_error){""})) {
        return;
    }
    char *field = (char *)&settings->options + option->offset;
    size_t bytes = th_option_is_string(option) ? sizeof(char *) : sizeof(int64_t);
    if (th_option_is_string(option)) {
        th_buffer_add(&settings->replaced, field, bytes);
    }
    memcpy(field, (char *)&changed + option->offset, bytes);
    settings->goal = goal_of(&settings->options);
}

void th_settings_inherit(th_settings *settings, const json_t *earlier) {
    static const char *const lasting[] = {"keep_last", "keep_best", "keep_every", "best_metric"};
    for (size_t i = 0; i < TH_COUNT_OF(lasting); i++) {
        const th_option *option = th_option_named(lasting[i]);
        const json_t *value = json_object_get(earlier, option->name);
        char count[24];
        th_format(count, sizeof count, "%lld", (long long)json_integer_value(value));
        const char *text = json_is_string(value) ? json_string_value(value) : count;
        if (value && !th_is_given(settings, option->name) &&
            !(option->fallback && strcmp(text, option->fallback) == 0)) {
            th_settings_change(settings, option->name, text);
            settings->given[option - th_option_table] = true;
            th_buffer_print(&settings->inherited, " %s=%s", option->name, text);
        }
    }
}

void th_settings_describe_shared(const th_settings *settings, th_buffer *lines) {
    const char *may_differ =
        "quiet, console_*, snapshot_mib, disk_timeout, stuck_after, peak_flops, gpu_devices, "
        "local_dir";
    for (const th_option *option = th_option_table; option->name; option++) {
        if (th_option_is_textual(option) && !th_matches(may_differ, option->name)) {
            th_buffer_print(lines, "option %s ", option->name);
            bool set = th_option_json(option, &settings->options, lines);
            th_buffer_add_text(lines, set ? "\n" : "unset\n");
        }
    }
}

void th_settings_free(th_settings *settings) {
    th_error ignored;
    for (const th_option *option = th_option_table; option->name; option++) {
        if (th_option_is_string(option)) {
            th_option_set(option, &settings->options, NULL, &ignored);
        }
    }
    th_buffer_free(&settings->overrides);
    th_buffer_free(&settings->inherited);
    th_free_all(&settings->replaced);
}
