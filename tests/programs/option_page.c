/* Prints the option tables with which docs/options.md ends. The order of options.def is the layout
 * of th_options, so the page's own order is here. Fails unless each option is in one group. */
#include <stdio.h>
#include <string.h>

#include "options/table.h"
#include "system/text.h"

static const struct {
    const char *title;
    const char *names[12]; /* ends with NULL */
} groups[] = {
    {"The common ten",
     {"dir", "max_steps", "max_epochs", "max_time", "batch_size", "dataset_size", "seed",
      "log_every", "eval_every", "checkpoint_every"}},
    {"Length of the run and of an epoch", {"more_steps", "steps_per_epoch", "drop_last"}},
    {"Evaluation and early stopping",
     {"best_metric", "patience", "min_delta", "eval_first", "samples_every"}},
    {"Saving checkpoints", {"keep_last", "keep_best", "keep_every", "keep_frozen", "snapshot_mib"}},
    {"Buckets", {"local_dir"}},
    {"Rolling back and fine-tuning",
     {"allow_changes", "start_from", "weights_from", "weights_skip", "read_only"}},
    {"Logs and the console",
     {"loss_metric", "log_metrics", "perplexity", "console_every", "console_metrics", "quiet"}},
    {"Trackers", {"tracker", "tracker_python"}},
    {"Failures and signals", {"on_nonfinite", "stuck_after", "disk_timeout", "leave_signals"}},
    {"Distributed training", {"global_batch_size", "comm", "agree_every", "broadcast_root"}},
    {"Throughput and profiling",
     {"warmup_steps", "flops_per_sample", "flops_per_token", "peak_flops", "benchmark",
      "benchmark_steps", "trace_every", "trace_detail"}},
    {"GPU and host monitoring",
     {"host_every", "gpu_log_every", "gpu_query_every", "gpu_window", "gpu_stats", "gpu_devices",
      "gpu_prefix", "gpu_console", "gpu_own_folder"}},
    {"Testing", {"stop_at", "rehearsal", "clock"}}};

static int times_listed(const th_option *option) {
    int times = 0;
    for (size_t i = 0; i < TH_COUNT_OF(groups); i++) {
        for (const char *const *name = groups[i].names; *name; name++) {
            times += strcmp(*name, option->name) == 0;
        }
    }
    return times;
}

static void print_row(const th_option *option) {
    static const char *const types[] = {"text", "choice",    "cadence",  "duration",
                                        "text", "count",     "count",    "number",
                                        "flag", "code only", "code only"};
    const char *quote = option->fallback ? "`" : "";
    printf("| `%s` | %s | %s%s%s | %s |\n", option->name, types[option->type], quote,
           option->fallback ? option->fallback : "unset", quote, option->help);
}

int main(void) {
    for (const th_option *option = th_option_table; option->name; option++) {
        if (times_listed(option) != 1) {
            fprintf(stderr, "put %s in one group of " __FILE__ "\n", option->name);
            return 1;
        }
    }
    for (size_t i = 0; i < TH_COUNT_OF(groups); i++) {
        printf("\n## %s\n\n| Option | Type | Default | Meaning |\n|---|---|---|---|\n",
               groups[i].title);
        for (const char *const *name = groups[i].names; *name; name++) {
            const th_option *option = th_option_named(*name);
            if (!option) {
                fprintf(stderr, "%s is not an option\n", *name);
                return 1;
            }
            print_row(option);
        }
    }
    return 0;
}
