/* Names an mlp's weights and its optimiser's state as training state. */
#ifndef KEEP_MLP_H
#define KEEP_MLP_H

#include <trainhooks.h>

#include "mlp.h"

static inline void keep_layer(th_run *run, const char *weights, const char *biases,
                              const mlp_layer *layer) {
    th_keep(run, &TH_TENSOR(.name = weights, .dtype = TH_F32, .ndim = 2,
                            .shape = {layer->inputs, layer->outputs}, .data = layer->weights));
    th_keep(run, &TH_TENSOR(.name = biases, .dtype = TH_F32, .ndim = 1, .shape = {layer->outputs},
                            .data = layer->biases));
}

static inline void keep_moments(th_run *run, const char *name, float *moments, size_t count) {
    th_keep(run, &TH_TENSOR(.name = name, .dtype = TH_F32, .ndim = 1, .shape = {count},
                            .data = moments, .training_only = true));
}

static inline void keep_mlp(th_run *run, const mlp *model) {
    keep_layer(run, "hidden.weights", "hidden.biases", &model->hidden);
    keep_layer(run, "output.weights", "output.biases", &model->output);
    keep_moments(run, "adam.first", model->first_moments, model->count);
    keep_moments(run, "adam.second", model->second_moments, model->count);
}

#endif
