"""Keras 3's `fit`, with a run: `trainhooks.keras.fit(model, x, y, dir="runs/a", epochs=5)`.

Keras' own `fit` can't begin in the middle of an epoch, so this one takes the model's steps itself.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy

from . import Error, Run

__all__ = ["fit"]

# What Keras' callbacks remember between epochs.
MEMORY = ["wait", "best", "best_epoch", "best_weights", "stopped_epoch", "cooldown_counter"]
MEMORY += ["history", "epoch"]


class Variables:
    """By their places, since the names that Keras makes up depend on what was built before."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self.named = {str(i): each for i, each in enumerate(variables)}

    def state_dict(self) -> dict[str, Any]:
        return {name: numpy.asarray(each.numpy()) for name, each in self.named.items()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if saved.keys() != self.named.keys():
            raise Error(
                f"the checkpoint has {len(saved)} variables, and the program {len(self.named)}; "
                "use the program that wrote it, or another dir"
            )
        for name, each in self.named.items():
            each.assign(saved[name])


class Memory:
    def __init__(self, callbacks: Sequence[Any]) -> None:
        self.named = {f"{type(each).__name__}.{i}": each for i, each in enumerate(callbacks)}

    def state_dict(self) -> dict[str, Any]:
        return {
            key: {name: vars(each)[name] for name in MEMORY if name in vars(each)}
            for key, each in self.named.items()
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for key, each in self.named.items():
            vars(each).update(saved.get(key, {}))


class Arrays:
    """Batches of arrays, in an order that the seed and the epoch decide."""

    def __init__(self, arrays: Any, batch_size: int, seed: int | None) -> None:
        self.arrays = keras.tree.map_structure(numpy.asarray, arrays)
        self.rows = len(keras.tree.flatten(self.arrays)[0])
        self.batch_size, self.seed = batch_size, seed

    def first_batch(self) -> Any:
        return next(iter(self.of_epoch(0)))

    def of_epoch(self, epoch: int) -> "Batches":
        order = numpy.arange(self.rows)
        if self.seed is not None:
            numpy.random.default_rng([self.seed, epoch]).shuffle(order)
        return Batches(
            self.arrays, numpy.split(order, range(self.batch_size, self.rows, self.batch_size))
        )


class Batches:
    def __init__(self, arrays: Any, groups: list[Any]) -> None:
        self.arrays, self.groups = arrays, groups

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Any]:
        for rows in self.groups:
            yield keras.tree.map_structure(lambda each, rows=rows: each[rows], self.arrays)


class Stream:
    """A tf.data.Dataset reshuffles each time that it is begun, so earlier epochs are begun too."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.begun = dataset, 0

    def first_batch(self) -> Any:
        return next(self.dataset.as_numpy_iterator())

    def of_epoch(self, epoch: int) -> Any:
        for _ in range(self.begun, epoch):
            self.first_batch()
        self.begun = epoch + 1
        return self.dataset.as_numpy_iterator()


def data_of(x: Any, y: Any, sample_weight: Any, batch_size: int, seed: int | None) -> Any:
    if hasattr(x, "as_numpy_iterator"):
        if y is not None or sample_weight is not None:
            raise Error("fit can't honour y or sample_weight beside a dataset; put them in it")
        return Stream(x)
    if not all(hasattr(each, "shape") for each in keras.tree.flatten(x)):
        raise Error(f"fit can't resume a {type(x).__name__}; give arrays or a tf.data.Dataset")
    return Arrays(keras.utils.pack_x_y_sample_weight(x, y, sample_weight), batch_size, seed)


def build(model: Any, batch: Any) -> None:
    """The variables of the model, its metrics and its optimiser must be there for the restore."""
    model.test_on_batch(*keras.utils.unpack_x_y_sample_weight(batch))
    model.reset_metrics()
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)


def take_step(model: Any, batch: Any) -> Any:
    """`train_on_batch` would reset the metrics, which are means over the epoch."""
    vars(model)["reset_metrics"] = lambda: None
    try:
        return model.train_on_batch(*keras.utils.unpack_x_y_sample_weight(batch), return_dict=True)
    finally:
        del vars(model)["reset_metrics"]


def rewrite_tables(callbacks: Sequence[Any], past: Any) -> None:
    """A CSVLogger empties its file at each launch, so it is given the earlier epochs again."""
    for each in callbacks:
        if isinstance(each, keras.callbacks.CSVLogger) and not each.append:
            for i, epoch in enumerate(past.epoch):
                row = {name: values[i] for name, values in past.history.items() if i < len(values)}
                each.on_epoch_end(epoch, row)


def validate(run: Run, model: Any, data: Any, batch_size: int, events: Any) -> dict[str, Any]:
    parts = data if isinstance(data, tuple | list) else (data,)
    x, y, weights = keras.utils.unpack_x_y_sample_weight(tuple(parts))
    with run.evaluation() as evaluation:
        size = None if hasattr(x, "as_numpy_iterator") else batch_size
        scores = model.evaluate(
            x, y, size, verbose=0, sample_weight=weights, callbacks=events, return_dict=True
        )
        for name, value in scores.items():
            evaluation.set(name, value)
    return {f"val_{name}": value for name, value in scores.items()}


def fit(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    dir: str | os.PathLike[str] | None = None,
    batch_size: int = 32,
    epochs: int = 1,
    callbacks: Sequence[Any] | None = None,
    validation_data: Any = None,
    shuffle: bool = True,
    sample_weight: Any = None,
    verbose: object = True,
    run_options: Mapping[str, Any] | None = None,
) -> Any:
    """As `model.fit`. It resumes by itself, and exits with 75 when the job is stopped."""
    options = {"max_epochs": epochs, "quiet": not verbose, **(run_options or {})}
    with Run(dir, **options) as run:
        data = data_of(x, y, sample_weight, batch_size, run.options["seed"] if shuffle else None)
        build(model, data.first_batch())
        events = keras.callbacks.CallbackList(
            list(callbacks or ()), add_history=True, model=model, epochs=epochs, verbose=0
        )
        model.stop_training, logs = False, {}
        events.on_train_begin()
        run.keep(model=Variables(model.variables), optimizer=Variables(model.optimizer.variables))
        run.keep(metrics=Variables(model.metrics_variables), callbacks=Memory(events.callbacks))
        run.restore()
        rewrite_tables(events.callbacks, model.history)
        for epoch in run.epochs():
            model.reset_metrics()
            events.on_epoch_begin(epoch)
            for index, batch in enumerate(run.batches(data.of_epoch(epoch))):
                events.on_train_batch_begin(index)
                logs = take_step(model, batch)
                run.log(logs)
                events.on_train_batch_end(index, logs)
                if model.stop_training:
                    break
            if validation_data is not None:
                logs |= validate(run, model, validation_data, batch_size, events)
            events.on_epoch_end(epoch, logs)
            if model.stop_training:
                run.finish("a callback stopped the training")
    model.optimizer.finalize_variable_values(model.trainable_weights)  # for use_ema
    events.on_train_end(logs)
    return model.history
