/* A hook of one's own: every 50 steps it asks for the gradient's size, and halves the learning rate
 * if that has not fallen. Its state is in the checkpoints, so a resumed run decides the same. */
#include <math.h>

#include <trainhooks.h>

typedef struct schedule {
    double learning_rate;
    double last_norm;
} schedule;

static void ready(th_run *run, void *user) {
    th_recall(run, "schedule", user, sizeof(schedule));
    th_remember(run, "schedule", user, sizeof(schedule));
}

static void before_step(th_run *run, void *user) {
    (void)user;
    th_want(run, "gradient_norm");
}

static void after_step(th_run *run, void *user) {
    schedule *self = user;
    double norm = 0;
    if (!th_get(run, "gradient_norm", &norm)) {
        return;
    }
    if (norm >= self->last_norm) {
        self->learning_rate /= 2;
        th_print(run, "step %lld: the learning rate is now %g", (long long)th_step(run),
                 self->learning_rate);
    }
    self->last_norm = norm;
    if (norm < 1e-9) {
        th_finish(run, "converged");
    }
}

int main(void) {
    th_run *run = th_open(
        &TH_OPTIONS(.dir = "runs/custom-hook", .max_steps = 10000, .log_every = "100 steps"), NULL);
    if (!run) {
        return 1;
    }
    /* At this rate the weight jumps to and fro across the minimum, and gets no nearer. */
    schedule state = {.learning_rate = 1.01, .last_norm = INFINITY};
    double weight = 5;
    th_keep(run, &TH_TENSOR(.name = "weight", .dtype = TH_F64, .data = &weight));
    th_add_hook(run,
                &TH_HOOK(.name = "schedule", .user = &state, .every = "50 steps", .ready = ready,
                         .before_step = before_step, .after_step = after_step));

    while (th_next(run)) {
        double gradient = 2 * (weight - 1);
        th_log(run, "loss", (weight - 1) * (weight - 1));
        if (th_wanted(run, "gradient_norm")) { /* a real one would be costly */
            th_log(run, "gradient_norm", fabs(gradient));
        }
        weight -= state.learning_rate * gradient;
    }
    return th_close(run, NULL);
}
