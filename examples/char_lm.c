/* A small language model that learns to predict the next byte of any text file.
 *
 *     char_lm TEXT_FILE
 *
 * The last tenth of the text is held out for evaluation and samples. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <trainhooks.h>

#include "keep_mlp.h"

enum {
    CONTEXT = 8,
    HIDDEN = 256,
    BATCH = 128,
    SAMPLE_BYTES = 48,
    MOST_HELD_OUT = 50000,
    LEAST_BYTES = 20 * (CONTEXT + SAMPLE_BYTES),
    MOST_BYTES = 1 << 30
};

typedef struct corpus {
    unsigned char *text;
    int64_t length;
    int64_t training_length;
    size_t vocabulary;
    int token_of[256];
    unsigned char byte_of[256];
} corpus;

static bool read_corpus(corpus *self, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        return false;
    }
    self->length = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : 0;
    bool whole = self->length >= LEAST_BYTES && self->length <= MOST_BYTES &&
                 (self->text = malloc((size_t)self->length)) && fseek(file, 0, SEEK_SET) == 0 &&
                 fread(self->text, (size_t)self->length, 1, file) == 1;
    fclose(file);
    for (int byte = 0; whole && byte < 256; byte++) {
        if (memchr(self->text, byte, (size_t)self->length)) {
            self->token_of[byte] = (int)self->vocabulary;
            self->byte_of[self->vocabulary++] = (unsigned char)byte;
        }
    }
    self->training_length =
        self->length - (self->length / 10 < MOST_HELD_OUT ? self->length / 10 : MOST_HELD_OUT);
    return whole;
}

/* A row is CONTEXT bytes, one-hot, and its label is the byte after them. */
static void load_row(mlp *model, size_t row, const corpus *data, const unsigned char *context) {
    float *inputs = model->inputs + row * model->hidden.inputs;
    memset(inputs, 0, model->hidden.inputs * sizeof(float));
    for (size_t i = 0; i < CONTEXT; i++) {
        inputs[i * data->vocabulary + (size_t)data->token_of[context[i]]] = 1;
    }
    model->labels[row] = data->token_of[context[CONTEXT]];
}

static void train_step(th_run *run, mlp *model, const corpus *data, int64_t *indices) {
    size_t rows = th_batch(run, indices);
    for (size_t row = 0; row < rows; row++) {
        load_row(model, row, data, data->text + indices[row]);
    }
    th_log(run, "loss", mlp_forward(model, rows).cross_entropy / (double)rows);
    th_count(run, TH_UNSET, (int64_t)rows);
    mlp_backward(model, rows);
    mlp_update(model, (double)rows, 1e-4F, 0.002, th_step(run));
}

static void evaluate(th_run *run, mlp *model, const corpus *data) {
    int64_t next = data->training_length;
    th_eval_begin(run);
    while (next + CONTEXT < data->length && !th_stop_pending(run)) {
        size_t rows = 0;
        while (rows < BATCH && next + CONTEXT < data->length) {
            load_row(model, rows++, data, data->text + next++);
        }
        th_eval_add(run, "loss", mlp_forward(model, rows).cross_entropy / (double)rows,
                    (double)rows);
    }
    th_eval_end(run);
}

static void show_sample(th_run *run, mlp *model, const corpus *data) {
    int64_t room = data->length - data->training_length - CONTEXT - SAMPLE_BYTES;
    const unsigned char *start = data->text + data->training_length + th_step(run) % room;
    char prompt[CONTEXT + 1] = "";
    char target[SAMPLE_BYTES + 1] = "";
    unsigned char made[CONTEXT + SAMPLE_BYTES + 1] = "";
    memcpy(prompt, start, CONTEXT);
    memcpy(target, start + CONTEXT, SAMPLE_BYTES);
    memcpy(made, start, CONTEXT);
    th_samples_begin(run);
    for (size_t i = 0; i < SAMPLE_BYTES; i++) {
        load_row(model, 0, data, made + i);
        mlp_forward(model, 1);
        made[CONTEXT + i] = data->byte_of[mlp_prediction(model, 0)];
    }
    th_sample(run, prompt, target, (const char *)made + CONTEXT);
    th_samples_end(run);
}

static void train(th_run *run, mlp *model, const corpus *data, int64_t *indices) {
    keep_mlp(run, model);
    if (th_restore(run) && th_due(run, TH_EVAL)) {
        evaluate(run, model, data);
    }
    while (th_next(run)) {
        train_step(run, model, data, indices);
        if (th_due(run, TH_EVAL)) {
            evaluate(run, model, data);
        }
        if (th_due(run, TH_SAMPLES)) {
            show_sample(run, model, data);
        }
    }
}

static int run_on(const corpus *data) {
    th_run *run =
        th_open(&TH_OPTIONS(.dir = "runs/char-lm", .max_steps = 5000, .batch_size = BATCH,
                            .dataset_size = data->training_length - CONTEXT,
                            .eval_every = "500 steps", .samples_every = "1000 steps",
                            .console_metrics = "perplexity", .perplexity = true, .patience = 3),
                NULL);
    if (!run) {
        return TH_FAILED;
    }
    const th_options *options = th_get_options(run);
    size_t rows = options->batch_size > BATCH ? (size_t)options->batch_size : BATCH;
    int64_t *indices = calloc(rows, sizeof(int64_t));
    mlp model = {0};
    mlp_shape shape = {CONTEXT * data->vocabulary, HIDDEN, data->vocabulary, rows};
    if (options->dataset_size > data->training_length - CONTEXT) {
        th_fail(run, "dataset_size is larger than the text");
    } else if (indices && mlp_create(&model, shape, (uint64_t)options->seed)) {
        train(run, &model, data, indices);
    } else {
        th_fail(run, "no memory for the model");
    }
    mlp_free(&model);
    free(indices);
    return th_close(run, NULL);
}

int main(int count, char **arguments) {
    corpus data = {0};
    int code = TH_FAILED;
    if (count == 2 && read_corpus(&data, arguments[1])) {
        code = run_on(&data);
    } else {
        fprintf(stderr, "usage: char_lm TEXT_FILE, where the file has from %d bytes to 1 GiB\n",
                LEAST_BYTES);
    }
    free(data.text);
    return code;
}
