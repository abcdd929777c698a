/* A classifier with one hidden layer, trained by Adam. It knows nothing of trainhooks. */
#ifndef MLP_H
#define MLP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct mlp_layer {
    size_t inputs;
    size_t outputs;
    float *weights; /* inputs x outputs */
    float *biases;
} mlp_layer;

typedef struct mlp {
    mlp_layer hidden;
    mlp_layer output;

    /* Each of these has `count` values. The layers point into the first. */
    size_t count;
    float *parameters;
    float *gradients;
    float *first_moments;
    float *second_moments;

    /* Room for one batch. The caller fills the first two. */
    float *inputs;
    int *labels;
    float *activations;
    float *probabilities;
    float *errors;
} mlp;

typedef struct mlp_shape {
    size_t inputs;
    size_t hidden;
    size_t classes;
    size_t most_rows;
} mlp_shape;

bool mlp_create(mlp *model, mlp_shape shape, uint64_t seed);
void mlp_free(mlp *model);

/* Totals over the rows of a batch. */
typedef struct mlp_score {
    double cross_entropy;
    double correct;
} mlp_score;

mlp_score mlp_forward(mlp *model, size_t rows);

/* After mlp_forward: the likeliest class of a row. */
int mlp_prediction(const mlp *model, size_t row);

/* After mlp_forward: sets the gradients to those of the total cross-entropy. */
void mlp_backward(mlp *model, size_t rows);

/* Takes a step down the mean cross-entropy of `rows`, plus l2 / 2 times the squared parameters.
 * Returns that second part of the loss. `step` counts from 1. */
double mlp_update(mlp *model, double rows, float l2, double learning_rate, int64_t step);

#endif
