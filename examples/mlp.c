#include "mlp.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static float *floats(size_t count) {
    return calloc(count, sizeof(float));
}

static float *place_layer(mlp_layer *layer, float *next, uint64_t *random) {
    float bound = sqrtf(6 / (float)(layer->inputs + layer->outputs));
    layer->weights = next;
    layer->biases = next + layer->inputs * layer->outputs;
    for (float *weight = layer->weights; weight < layer->biases; weight++) {
        *random = *random * 6364136223846793005U + 1442695040888963407U;
        *weight = bound * ((float)(*random >> 40) / (1 << 23) - 1);
    }
    return layer->biases + layer->outputs;
}

bool mlp_create(mlp *model, mlp_shape shape, uint64_t seed) {
    /* Sums must be taken in one order for a resumed run to match to the bit, on any host. */
    openblas_set_num_threads(1);
    size_t count = (shape.inputs + 1) * shape.hidden + (shape.hidden + 1) * shape.classes;
    *model = (mlp){.hidden = {.inputs = shape.inputs, .outputs = shape.hidden},
                   .output = {.inputs = shape.hidden, .outputs = shape.classes},
                   .count = count,
                   .parameters = floats(count),
                   .gradients = floats(count),
                   .first_moments = floats(count),
                   .second_moments = floats(count),
                   .inputs = floats(shape.most_rows * shape.inputs),
                   .labels = calloc(shape.most_rows, sizeof(int)),
                   .activations = floats(shape.most_rows * shape.hidden),
                   .probabilities = floats(shape.most_rows * shape.classes),
                   .errors = floats(shape.most_rows * shape.hidden)};
    if (!model->parameters || !model->gradients || !model->first_moments ||
        !model->second_moments || !model->inputs || !model->labels || !model->activations ||
        !model->probabilities || !model->errors) {
        return false;
    }
    place_layer(&model->output, place_layer(&model->hidden, model->parameters, &seed), &seed);
    return true;
}

void mlp_free(mlp *model) {
    free(model->parameters);
    free(model->gradients);
    free(model->first_moments);
    free(model->second_moments);
    free(model->inputs);
    free(model->labels);
    free(model->activations);
    free(model->probabilities);
    free(model->errors);
}

static void apply_layer(const mlp_layer *layer, const float *inputs, float *outputs, size_t rows) {
    int width = (int)layer->outputs;
    for (size_t row = 0; row < rows; row++) {
        memcpy(outputs + row * layer->outputs, layer->biases, layer->outputs * sizeof(float));
    }
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)rows, width, (int)layer->inputs, 1,
                inputs, (int)layer->inputs, layer->weights, width, 1, outputs, width);
}

int mlp_prediction(const mlp *model, size_t row) {
    const float *values = model->probabilities + row * model->output.outputs;
    size_t best = 0;
    for (size_t i = 1; i < model->output.outputs; i++) {
        best = values[i] > values[best] ? i : best;
    }
    return (int)best;
}

/* Turns a row of logits into probabilities, and returns its cross-entropy. */
static double softmax(float *values, size_t count, float largest, int label) {
    float own = values[label] - largest;
    float total = 0;
    for (size_t i = 0; i < count; i++) {
        values[i] = expf(values[i] - largest);
        total += values[i];
    }
    for (size_t i = 0; i < count; i++) {
        values[i] /= total;
    }
    return logf(total) - own;
}

mlp_score mlp_forward(mlp *model, size_t rows) {
    apply_layer(&model->hidden, model->inputs, model->activations, rows);
    for (size_t i = 0; i < rows * model->hidden.outputs; i++) {
        model->activations[i] = model->activations[i] < 0 ? 0 : model->activations[i];
    }
    apply_layer(&model->output, model->activations, model->probabilities, rows);
    mlp_score score = {0, 0};
    for (size_t row = 0; row < rows; row++) {
        float *values = model->probabilities + row * model->output.outputs;
        int best = mlp_prediction(model, row);
        score.correct += best == model->labels[row];
        score.cross_entropy +=
            softmax(values, model->output.outputs, values[best], model->labels[row]);
    }
    return score;
}

static void set_gradients(mlp *model, const mlp_layer *layer, const float *inputs,
                          const float *errors, size_t rows) {
    int width = (int)layer->outputs;
    float *weights = model->gradients + (layer->weights - model->parameters);
    float *biases = model->gradients + (layer->biases - model->parameters);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, (int)layer->inputs, width, (int)rows, 1,
                inputs, (int)layer->inputs, errors, width, 0, weights, width);
    memset(biases, 0, layer->outputs * sizeof(float));
    for (size_t row = 0; row < rows; row++) {
        cblas_saxpy(width, 1, errors + row * layer->outputs, 1, biases, 1);
    }
}

void mlp_backward(mlp *model, size_t rows) {
    int hidden = (int)model->output.inputs;
    int classes = (int)model->output.outputs;
    float *output_errors = model->probabilities;
    for (size_t row = 0; row < rows; row++) {
        output_errors[row * (size_t)classes + (size_t)model->labels[row]] -= 1;
    }
    set_gradients(model, &model->output, model->activations, output_errors, rows);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)rows, hidden, classes, 1,
                output_errors, classes, model->output.weights, classes, 0, model->errors, hidden);
    for (size_t i = 0; i < rows * (size_t)hidden; i++) {
        model->errors[i] = model->activations[i] > 0 ? model->errors[i] : 0;
    }
    set_gradients(model, &model->hidden, model->inputs, model->errors, rows);
}

/* Arithmetic on numbers that are too small for a normal float is many times slower. */
static float flush_tiny(float value) {
    return fabsf(value) < 1e-12F ? 0 : value;
}

double mlp_update(mlp *model, double rows, float l2, double learning_rate, int64_t step) {
    const float first_decay = 0.9F;
    const float second_decay = 0.999F;
    float squares = cblas_sdot((int)model->count, model->parameters, 1, model->parameters, 1);
    float scale = (float)(1 / rows);
    float rate = (float)(learning_rate * sqrt(1 - pow(second_decay, (double)step)) /
                         (1 - pow(first_decay, (double)step)));
    for (size_t i = 0; i < model->count; i++) {
        float gradient = flush_tiny(scale * model->gradients[i] + l2 * model->parameters[i]);
        float first = first_decay * model->first_moments[i] + (1 - first_decay) * gradient;
        float second =
            second_decay * model->second_moments[i] + (1 - second_decay) * gradient * gradient;
        model->first_moments[i] = flush_tiny(first);
        model->second_moments[i] = second < 1e-30F ? 0 : second;
        model->parameters[i] =
            flush_tiny(model->parameters[i] - rate * first / (sqrtf(second) + 1e-8F));
    }
    return l2 / 2 * squares;
}
