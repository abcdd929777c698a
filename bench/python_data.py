"""What run.batches and run.loader add to a bare DataLoader, and what a resume in an epoch takes."""

import contextlib
import gc
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
from measure import Table
from torch.utils.data import DataLoader, Dataset

import trainhooks

ROUNDS = 7
RESUMED_STEP = 100_000


class Rows(Dataset[Any]):
    """About the cheapest samples that a loader can have."""

    def __init__(self, size: int, is_noisy: bool = False) -> None:
        self.inputs, self.labels = torch.rand(size, 16), torch.arange(size)
        self.is_noisy = is_noisy

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Any:
        inputs = self.inputs[index]
        return inputs + torch.rand(16) if self.is_noisy else inputs, self.labels[index]


def seconds_a_batch(batches: Iterable[Any]) -> float:
    """From the first batch to the last."""
    gc.collect()  # or the same side would pay for a full collection in every round
    times = [time.perf_counter() for _ in batches]
    return (times[-1] - times[0]) / (len(times) - 1)


def in_run(loop: Callable[[trainhooks.Run], Iterable[Any]], **options: Any) -> float:
    with (
        tempfile.TemporaryDirectory(dir=".") as folder,
        trainhooks.Run(folder, max_epochs=1, quiet=True, **options) as run,
    ):
        return seconds_a_batch(loop(run))


def compare_loops(table: Table, size: int, data: Rows, label: str) -> None:
    def zipped(run: trainhooks.Run) -> Iterable[Any]:
        return zip(run, run.loader(data), strict=False)

    loader = DataLoader(data, size, shuffle=True)
    bare, batches, own_order = [], [], []
    for _ in range(ROUNDS):
        bare.append(1e6 * seconds_a_batch(loader))
        batches.append(1e6 * in_run(lambda run: run.batches(loader)))
        own_order.append(1e6 * in_run(zipped, dataset_size=len(data), batch_size=size))
    table.compare(f"run.batches, {size} {label} / DataLoader", "us", batches, bare, 1.1)
    table.compare(f"run.loader, {size} {label} / DataLoader", "us", own_order, bare, 1.1)


def seconds_to_resume(folder: str, loader: Iterable[Any], stop_at: int) -> float:
    """From the opening of the run to its first batch."""
    start, first = time.perf_counter(), None
    with (
        contextlib.suppress(SystemExit),
        trainhooks.Run(folder, max_epochs=1, stop_at=stop_at, quiet=True) as run,
    ):
        run.keep(weight=torch.zeros(1))
        for _ in run.epochs():
            for _ in run.batches(loader):
                first = first or time.perf_counter()
    return (first or 0) - start


def compare_resume(table: Table) -> None:
    loader = DataLoader(Rows(8 * (RESUMED_STEP + 100)), 8, shuffle=True)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        seconds_to_resume(folder, loader, RESUMED_STEP)
        ours = [seconds_to_resume(folder, loader, RESUMED_STEP + 1 + i) for i in range(3)]
    loading = RESUMED_STEP * seconds_a_batch(itertools.islice(loader, RESUMED_STEP))
    table.compare("A resume at step 100,000 / loading its batches", "s", ours, [loading] * 3, 0.05)


def main() -> int:
    torch.set_num_threads(1)
    table = Table()
    compare_loops(table, 8, Rows(8 * 4000), "samples")
    compare_loops(table, 256, Rows(256 * 500), "samples")
    compare_loops(table, 8, Rows(8 * 3000, is_noisy=True), "noisy samples")
    compare_resume(table)
    return table.missed


if __name__ == "__main__":
    sys.exit(main())
