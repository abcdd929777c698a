/* Fits a line to made-up points. Stop it with Ctrl-C, or kill it, and run it again. */
#include <trainhooks.h>

static double train_step(float *line, int64_t step) {
    float x = (float)(step % 100) / 50 - 1;
    float error = line[0] * x + line[1] - (3 * x + 2);
    line[0] -= 0.01F * error * x;
    line[1] -= 0.01F * error;
    return error * error;
}

int main(void) {
    float line[2] = {0, 0};
    th_run *run =
        th_open(&TH_OPTIONS(.dir = "runs/minimal", .max_steps = 2000, .batch_size = 1), NULL);
    if (!run) {
        return 1;
    }
    th_keep(run,
            &TH_TENSOR(.name = "line", .dtype = TH_F32, .ndim = 1, .shape = {2}, .data = line));
    while (th_next(run)) {
        th_log(run, "loss", train_step(line, th_step(run)));
    }
    return th_close(run, NULL);
}
