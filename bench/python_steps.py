"""What a step costs a Python loop, beside other loggers and engines. Each gives seconds a step."""

import logging
import random
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import lightning
import tensorboardX
import torch
from ignite.engine import Engine, Events
from measure import Table, seconds_for
from torch.utils.tensorboard import SummaryWriter

import trainhooks

ROUNDS = 5
VALUES = {name: random.random() for name in ("loss", "accuracy", "rate", "norm", "l2")}


def time_steps(step: Callable[[int], object], count: int, pause: float) -> float:
    if not pause:
        return seconds_for(lambda: [step(number) for number in range(count)]) / count
    total = 0.0
    for number in range(count):
        time.sleep(pause)
        total += seconds_for(step, number)
    return total / count


def open_run(folder: str, steps: int, log_every: int = 1) -> trainhooks.Run:
    options: dict[str, Any] = {"batch_size": 128, "dataset_size": 1_280_000, "quiet": True}
    return trainhooks.Run(folder, max_steps=steps, log_every=log_every, **options)


def our_values(count: int, pause: float) -> float:
    with tempfile.TemporaryDirectory(dir=".") as folder, open_run(folder, count + 2) as run:

        def step(_: int) -> None:
            run.log(**VALUES)
            next(run)

        next(run)
        step(0)
        seconds = time_steps(step, count, pause)
        run.log(**VALUES)
        return seconds


def writer_values(kind: Any, count: int, pause: float) -> float:
    with tempfile.TemporaryDirectory(dir=".") as folder, kind(folder) as writer:

        def step(number: int) -> None:
            for name, value in VALUES.items():
                writer.add_scalar(name, value, number)

        step(0)
        return time_steps(step, count, pause)


def our_idle(count: int, log_every: int) -> float:
    with tempfile.TemporaryDirectory(dir=".") as folder, open_run(folder, count, log_every) as run:
        run.restore()
        start = time.perf_counter()
        for _ in run:
            pass
        return (time.perf_counter() - start) / count


def ignite_idle(count: int) -> float:
    engine = Engine(lambda *_: None)
    for _ in range(5):
        engine.add_event_handler(Events.ITERATION_COMPLETED, lambda _: None)
    return seconds_for(engine.run, range(count)) / count


class Idle(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.times: list[float] = []

    def training_step(self, *_: Any) -> None:
        self.times.append(time.perf_counter())

    def configure_optimizers(self) -> None: ...


def lightning_idle(count: int) -> float:
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True)
    trainer.fit(module := Idle(), range(count))
    return (module.times[-1] - module.times[0]) / (count - 1)


def main() -> int:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    table = Table()

    def rounds(measure: Callable[..., float], *arguments: object) -> list[float]:
        return [measure(*arguments) * 1e6 for _ in range(ROUNDS)]

    for label, pause, own_count, count in [
        ("", 0.0, 100_000, 1000),
        (", 5 ms apart", 0.005, 150, 150),
    ]:
        ours = rounds(our_values, own_count, pause)
        theirs = rounds(writer_values, SummaryWriter, count, pause)
        table.compare(
            f"Python, five values{label} / SummaryWriter",
            "us",
            ours,
            theirs,
            None if pause else 0.01,
        )
        theirs = rounds(writer_values, tensorboardX.SummaryWriter, count, pause)
        table.compare(f"Python, five values{label} / tensorboardX", "us", ours, theirs)
    ours, ignite = rounds(our_idle, 10**6, 10**6), rounds(ignite_idle, 20_000)
    table.compare("Python, idle step / Ignite with five handlers", "us", ours, ignite, 1 / 30)
    table.compare(
        "Python, idle step / Lightning, barebones", "us", ours, rounds(lightning_idle, 2000)
    )
    table.compare(
        "Python, a step that logs its speed / the same Ignite",
        "us",
        rounds(our_idle, 10**6, 1),
        ignite,
    )
    return table.missed


if __name__ == "__main__":
    sys.exit(main())
