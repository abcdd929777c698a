/* Writes one of everything, with awkward names and text: showcase PNG_FILE */
#include <locale.h>
#include <math.h>
#include <stdio.h>

#include <trainhooks.h>

#define AWKWARD "\"quoted\" \\ <b>\033[31m\n\xc3\xa9\xf0\x9f\x94\xa5"

static void log_media(th_run *run, const char *png, size_t bytes) {
    static float values[1000];
    for (size_t i = 0; i < 1000; i++) {
        values[i] = i == 0 ? NAN : (float)i;
    }
    th_text(run, "notes", "**bold** \xff");
    th_histogram(run, "weights", values, 1000);
    th_histogram(run, "constant", values + 5, 1);
    th_image(run, "picture", png, bytes);
    th_image(run, "broken", "GIF89a", 6);
    th_sample(run, "2 + 2", "4", "```\n<script>\033[2J");
}

int main(int count, char **arguments) {
    static char png[1 << 20];
    FILE *file = count == 2 ? fopen(arguments[1], "rb") : NULL;
    if (!file || !setlocale(LC_ALL, "")) {
        return 2;
    }
    size_t bytes = fread(png, 1, sizeof png, file);
    fclose(file);
    printf("%.1f\n", 0.5);
    th_run *run =
        th_open(&TH_OPTIONS(.max_steps = 4, .max_time = "1.5h", .batch_size = 2, .dataset_size = 4,
                            .warmup_steps = 1, .console_metrics = "*", .min_delta = 0.1),
                NULL);
    if (!run) {
        return 1;
    }
    th_declare(run, &TH_METRIC(.name = "loss", .unit = "nat", .format = ".3f"));
    th_parameter(run, "learning_rate", 0.001);
    th_parameter_text(run, "optimizer", AWKWARD);
    th_text(run, "config", "before the loop");
    while (th_next(run)) {
        static const double odd[] = {NAN, INFINITY, -INFINITY, 1e-5};
        th_log(run, "loss", 1 / (double)th_step(run));
        th_log(run, AWKWARD, odd[th_step(run) - 1]);
        if (th_step(run) == 2) {
            log_media(run, png, bytes);
            th_eval_begin(run);
            th_eval_add(run, "loss", 0.25, 1);
            th_eval_end(run);
        }
    }
    return th_close(run, NULL);
}
