"""Saving and restoring 1 GiB of weights and Adam state, from a PyTorch loop."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from measure import Table, seconds_for
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint.state_dict_saver import async_save

import trainhooks

ROUNDS = 5
LAYERS, WIDTH = 43, 1440
Times = tuple[float, float]  # what the loop loses, and the time until the save is durable


def build() -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    return model, torch.optim.AdamW(model.parameters(), fused=True)


class Training:
    def __init__(self, run: trainhooks.Run) -> None:
        self.run = run
        self.model, self.optimizer = build()
        self.fenced = 0.0
        self.optimizer.register_step_pre_hook(self.before_fence)
        run.keep(model=self.model, optimizer=self.optimizer)
        self.optimizer.register_step_pre_hook(self.after_fence)

    def before_fence(self, *_: object) -> None:
        self.fenced = -time.perf_counter()

    def after_fence(self, *_: object) -> None:
        self.fenced += time.perf_counter()

    def step(self) -> None:
        self.model(torch.ones(16, WIDTH)).sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def state(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def ours(self, folder: Path) -> Times:
        manifest = folder / f"checkpoints/step-{self.run.step:010}/manifest.json"
        start = time.perf_counter()
        self.run.checkpoint()
        next(self.run)
        pause = time.perf_counter() - start
        self.step()
        while not manifest.exists():
            time.sleep(0.001)
        return pause + self.fenced, time.perf_counter() - start

    def in_background(self, path: Path) -> Times:
        start = time.perf_counter()
        future: Any = async_save(self.state(), checkpoint_id=path, no_dist=True)
        pause = time.perf_counter() - start
        self.step()
        future.result()  # it syncs its files
        return pause, time.perf_counter() - start

    def in_foreground(self, path: Path) -> Times:
        start = time.perf_counter()
        torch.save(self.state(), path)
        pause = time.perf_counter() - start
        with path.open() as file:
            os.fsync(file.fileno())
        return pause, time.perf_counter() - start

    def copier(self) -> Callable[[], Times]:
        moments = [each for state in self.optimizer.state.values() for each in state.values()]
        tensors = [*self.model.state_dict().values(), *moments]
        copies = [each.clone() for each in tensors]
        return lambda: (seconds_for(lambda: list(map(torch.Tensor.copy_, copies, tensors))), 0)


def measure_saves(table: Table, scratch: Path) -> None:
    other = scratch / "other"
    with trainhooks.Run(scratch / "run", quiet=True, keep_last=1, checkpoint_every="end") as run:
        training = Training(run)
        next(run)
        training.step()
        ways: dict[str, Callable[[], Times]] = {
            "ours": lambda: training.ours(scratch / "run"),
            "one copy of the state": training.copier(),
            "async_save": lambda: training.in_background(other / "saved"),
            "torch.save": lambda: training.in_foreground(other / "saved"),
        }
        times: dict[str, list[Times]] = {name: [] for name in ways}
        for _ in range(ROUNDS):
            for name, way in ways.items():
                other.mkdir()
                times[name].append(way())
                shutil.rmtree(other)
                os.sync()
                time.sleep(0.3)
        torch.save(training.state(), scratch / "state.pt")
        save_file(training.model.state_dict(), scratch / "model.safetensors")
    for name, part, target in [
        ("one copy of the state", 0, 0.5),
        ("async_save", 0, 0.2),
        ("async_save", 1, 1),
        ("torch.save", 0, None),
        ("torch.save", 1, None),
    ]:
        title = f"Python, 1 GiB, {['added to the loop', 'until durable'][part]} / {name}"
        own, theirs = ([each[part] * 1000 for each in times[way]] for way in ("ours", name))
        table.compare(title, "ms", own, theirs, target)


def mebibytes(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def restore(way: str, scratch: Path) -> None:
    """In a process of its own. Prints the seconds, and the most MiB beyond the state itself."""
    model, optimizer = build()
    before = mebibytes("VmRSS") + 2 * LAYERS * WIDTH * (WIDTH + 1) * 4 / 2**20
    start = time.perf_counter()
    if way == "ours":
        with trainhooks.Run(scratch / "run", quiet=True, read_only=True) as run:
            run.keep(model=model, optimizer=optimizer)
            run.restore()
            seconds = time.perf_counter() - start
    else:
        state = torch.load(scratch / "state.pt")
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        seconds = time.perf_counter() - start
    print(seconds, mebibytes("VmHWM") - before)


def measure_restores(table: Table, scratch: Path) -> None:
    figures: dict[str, list[list[float]]] = {"ours": [], "torch.load": []}
    for _ in range(ROUNDS + 1):  # the first round brings the files into the page cache
        for way, rounds in figures.items():
            output = subprocess.check_output([sys.executable, __file__, way, scratch], text=True)
            rounds.append([float(word) for word in output.split()])
    own, theirs = (rounds[1:] for rounds in figures.values())
    title = "Python, 1 GiB, restore / torch.load and load_state_dict"
    table.compare(
        title, "ms", [each[0] * 1000 for each in own], [each[0] * 1000 for each in theirs], 0.5
    )
    title = "Python, 1 GiB, restore's memory beyond the state / its limit"
    table.compare(title, "MiB", [each[1] for each in own], [128] * ROUNDS, 1)


def measure_weights(table: Table, scratch: Path) -> None:
    """safetensors only maps its file. It reads the values when they are first used."""
    model, _ = build()
    folder, file = scratch / "run", scratch / "model.safetensors"
    pairs: dict[str, tuple[Callable[[], object], Callable[[], object], float | None]] = {
        "into memory of their own": (
            lambda: trainhooks.load_weights(folder),
            lambda: {name: each.clone() for name, each in load_file(file).items()},
            1.1,
        ),
        "into a model": (
            lambda: model.load_state_dict(trainhooks.load_weights(folder)),
            lambda: model.load_state_dict(load_file(file)),
            1.1,
        ),
    }
    for name, (ours, theirs, target) in pairs.items():
        rounds = [(seconds_for(ours), seconds_for(theirs)) for _ in range(ROUNDS + 1)][1:]
        own, other = ([each[side] * 1000 for each in rounds] for side in (0, 1))
        table.compare(
            f"Python, 340 MiB, load_weights / safetensors, {name}", "ms", own, other, target
        )


def main() -> int:
    warnings.simplefilter("ignore")
    if sys.argv[1:]:
        restore(sys.argv[1], Path(sys.argv[2]))
        return 0
    table = Table()
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        for measure in (measure_saves, measure_restores, measure_weights):
            measure(table, Path(scratch))
    return table.missed


if __name__ == "__main__":
    sys.exit(main())
