"""The core's data order, for a DataLoader."""

import contextlib
import importlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _random
from ._core import Error
from ._loading import Loading
from ._session import Session
from ._values import loaded


class BatchSampler:
    """This rank's sample indices for each step, from the step that comes next to the run's last.

    It has no cursor, so a loader can work ahead, and a resumed run goes on in mid-epoch.
    """

    def __init__(self, run: Session) -> None:
        options = run.options
        self.run = run
        size, batch_size = options["dataset_size"], options["batch_size"]
        if not size or not batch_size:
            raise Error("the data's order needs the options dataset_size and batch_size")
        last = size % (options["global_batch_size"] or batch_size * run.ranks)
        if not options["drop_last"] and 0 < last < run.ranks:
            raise Error(
                f"the last step of an epoch has {last} samples for {run.ranks} ranks, so some "
                "would get none; set drop_last=True"
            )
        run._count_batches()

    def __getitem__(self, step: int) -> list[int]:
        return memoryview(self.run._batch(step)).cast("q").tolist()

    def steps(self) -> Iterable[int]:
        first = self.run.restore() + (not self.run._in_step())
        last = self.run.last_step
        return itertools.count(first) if last is None else range(first, last + 1)

    def __iter__(self) -> Iterator[list[int]]:
        return map(self.__getitem__, self.steps())


def start_loader(batches: Iterable[Any]) -> Iterator[Any]:
    """`iter`, which keeps a DataLoader from disturbing a resume."""
    data = loaded("torch.utils.data")
    is_loader = data and isinstance(batches, data.DataLoader)
    # Each start draws a seed, and an abandoned evaluation or a resume would be one draw more.
    with _random.borrowed() if is_loader else contextlib.nullcontext():
        return iter(batches)


class Loader:
    """One batch for each step, in the core's order."""

    def __init__(
        self,
        sampler: BatchSampler,
        dataset: Any,
        settings: dict[str, Any],
        loading_for: Callable[[Any], Loading],
    ) -> None:
        size = sampler.run.options["dataset_size"]
        if hasattr(dataset, "__len__") and len(dataset) < size:
            raise Error(f"dataset_size is {size}, and the dataset has {len(dataset)} samples")
        data = importlib.import_module("torch").utils.data
        self.loader = data.DataLoader(dataset, batch_sampler=sampler, **settings)
        self.batch_sampler, self.loading_for = sampler, loading_for

    def __iter__(self) -> Iterator[Any]:
        sampler, run = self.batch_sampler, self.batch_sampler.run
        tickets = ((sampler[step], step) for step in sampler.steps())
        loading = self.loading_for(self.loader)
        return timed(run, loading.batches(tickets, run.options["seed"], run.rank))


def timed(run: Session, batches: Iterator[Any]) -> Iterator[Any]:
    end = object()
    while True:
        run._span_begin("data")
        try:
            batch = next(batches, end)
        finally:
            run._span_end()
        if batch is end:
            return
        yield batch
