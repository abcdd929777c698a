"""A Keras script on TensorFlow: its argument is a JSON list of launches, which share this process
since TensorFlow takes long to start. Each that finishes prints its weights and history."""

import contextlib
import functools
import json
import os
import signal
import sys

import keras
import numpy
import tensorflow

import trainhooks.keras


class Death(keras.callbacks.Callback):
    def __init__(self, place):
        self.place = place

    def on_epoch_begin(self, epoch, logs=None):
        self.now = epoch

    def on_train_batch_end(self, batch, logs=None):
        if [self.now, batch] == self.place:
            os.kill(os.getpid(), signal.SIGKILL)


def launch(folder, kind, stop_at=None, dies_at=None):
    keras.utils.set_random_seed(1)
    layers = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)]
    model = keras.Sequential([*layers, keras.layers.Dense(1)])
    is_ordered = kind in ("ordered", "stock")  # so that Keras' own fit takes the same steps
    model.compile(keras.optimizers.Adam(0.01, use_ema=is_ordered), "mse", metrics=["mae"])
    x = numpy.random.rand(30, 3).astype("float32")
    y = x.sum(1, keepdims=True)
    data = (x, y)
    if kind == "dataset":
        data = (tensorflow.data.Dataset.from_tensor_slices(data).shuffle(30).batch(6),)
    if kind == "stray weights":
        with contextlib.suppress(trainhooks.Error):
            dataset = tensorflow.data.Dataset.from_tensor_slices(data).batch(6)
            trainhooks.keras.fit(model, dataset, sample_weight=y, dir=folder)
            sys.exit("sample_weight was ignored")
        return
    slower = keras.callbacks.ReduceLROnPlateau(patience=2, min_delta=100)
    callbacks = [slower, Death(dies_at), keras.callbacks.CSVLogger(f"{folder}.csv")]
    callbacks += [keras.callbacks.SwapEMAWeights()] if is_ordered else []
    own = {"dir": folder, "run_options": {"stop_at": stop_at, "checkpoint_every": 2}}
    fit = functools.partial(trainhooks.keras.fit, model, **own)
    with contextlib.suppress(SystemExit):
        history = (model.fit if kind == "stock" else fit)(
            *data,
            shuffle=not is_ordered,
            batch_size=6,
            epochs=4,
            validation_data=(x[:8], y[:8]),
            callbacks=callbacks,
            verbose=0,
        )
        print(json.dumps([[each.tolist() for each in model.get_weights()], history.history]))


for each in json.loads(sys.argv[1]):
    launch(*each)
