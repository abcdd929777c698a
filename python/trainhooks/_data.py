"""The core's data order, for a DataLoader."""

import contextlib
import importlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from . import _core, _random
from ._core import Error
from ._session import Session
from ._values import loaded


class Batch(list[int]):
    """Sample indices, and the seed for whatever is random in loading them."""

    seed = 0


class BatchSampler:
    """This rank's sample indices for each step, from the step that comes next to the run's last.

    It has no cursor, so a loader can work ahead, and a resumed run goes on in mid-epoch.
    """

    def __init__(self, run: Session) -> None:
        options = run.options
        self.run = run
        self.seed: int = options["seed"]
        size, batch_size, drop_last = (
            options["dataset_size"],
            options["batch_size"],
            options["drop_last"],
        )
        if not size or not batch_size:
            raise Error("the data's order needs the options dataset_size and batch_size")
        if not drop_last and 0 < size % (batch_size * run.ranks) < run.ranks:
            raise Error(
                f"the last step of an epoch has {size % (batch_size * run.ranks)} samples for "
                f"{run.ranks} ranks, so some would get none; set drop_last=True"
            )
        self.order = (size, batch_size, self.seed, run.rank, run.ranks, drop_last)
        run._count_batches()

    def __getitem__(self, step: int) -> Batch:
        batch = Batch(memoryview(_core.batch(*self.order, step)).cast("q"))
        batch.seed = _random.mix(self.seed, self.order[3], step)
        return batch

    def __iter__(self) -> Iterator[Batch]:
        first = self.run.restore() + (not self.run._in_step())
        last = self.run.last_step
        return map(
            self.__getitem__, itertools.count(first) if last is None else range(first, last + 1)
        )


class Seeded(NamedTuple):
    """A dataset whose randomness depends on the step, not on which worker loads it or when."""

    dataset: Any

    def __getitems__(self, batch: Batch) -> Any:
        in_worker = importlib.import_module("torch").utils.data.get_worker_info() is not None
        with contextlib.nullcontext() if in_worker else _random.borrowed():
            _random.seed_host(batch.seed)
            if getattr(self.dataset, "__getitems__", None):
                return self.dataset.__getitems__(batch)
            return [self.dataset[index] for index in batch]


class WorkerStart(NamedTuple):
    """Shows a worker the program's own dataset. Batches still come through `Seeded`."""

    own: Callable[[int], object] | None

    def __call__(self, worker: int) -> None:
        information = loaded("torch.utils.data").get_worker_info()
        object.__setattr__(information, "dataset", information.dataset.dataset)  # it is frozen
        if self.own:
            self.own(worker)


def start_loader(batches: Iterable[Any]) -> Iterator[Any]:
    """`iter`, which keeps a DataLoader from disturbing a resume."""
    data = loaded("torch.utils.data")
    is_loader = data and isinstance(batches, data.DataLoader)
    # Each start draws a seed, and an abandoned evaluation or a resume would be one draw more.
    with _random.borrowed() if is_loader else contextlib.nullcontext():
        return iter(batches)


class Loader:
    def __init__(self, sampler: BatchSampler, dataset: Any, settings: dict[str, Any]) -> None:
        torch = importlib.import_module("torch")
        if hasattr(dataset, "__len__") and len(dataset) < sampler.order[0]:
            raise Error(
                f"dataset_size is {sampler.order[0]}, and the dataset has {len(dataset)} samples"
            )
        # Workers' first seeds then don't depend on the step at which they start.
        settings.setdefault("generator", torch.Generator().manual_seed(sampler.seed))
        settings["worker_init_fn"] = WorkerStart(settings.get("worker_init_fn"))
        self.run = sampler.run
        self.loader = torch.utils.data.DataLoader(
            Seeded(dataset), batch_sampler=sampler, **settings
        )

    def __iter__(self) -> Iterator[Any]:
        self.run.restore()
        return self.timed(start_loader(self.loader))

    def timed(self, batches: Iterator[Any]) -> Iterator[Any]:
        end = object()
        while True:
            self.run._span_begin("data")
            try:
                batch = next(batches, end)
            finally:
                self.run._span_end()
            if batch is end:
                return
            yield batch
