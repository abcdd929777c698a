"""Loads batches of an indexed dataset, with randomness that depends on the batch alone: not on the
worker that loads it, nor on what was loaded before."""

import array
import functools
import importlib
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ._generators import Generator, generators_in, global_generators
from ._random import mix
from ._values import loaded

# A batch's indices, and its number.
Ticket = tuple[Any, int]
FIRST_PROBES = 8
PROBE_EVERY = 256
WORKER_SETTINGS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


class Recipe:
    """How a DataLoader makes a batch of indices. To its workers, this is the dataset."""

    def __init__(self, loader: Any) -> None:
        self.dataset, self.collate = loader.dataset, loader.collate_fn
        self.is_batched = loader.batch_sampler is not None
        self.takes_lists = bool(getattr(self.dataset, "__getitems__", None))

    @functools.cached_property
    def generators(self) -> dict[str, Generator]:
        return global_generators() | generators_in([self.dataset, self.collate])

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "generators"}

    def load(self, indices: Any) -> Any:
        dataset = self.dataset
        if not self.is_batched:
            return self.collate(dataset[indices])
        if self.takes_lists:
            return self.collate(dataset.__getitems__(indices))
        return self.collate([dataset[index] for index in indices])

    def seed(self, name: str, seed: int) -> None:
        is_global = not name.startswith(".")
        self.generators[name].seed(seed if is_global else mix(seed, *name.encode()))

    def __getitem__(self, order: tuple[Any, int]) -> Any:
        indices, seed = order
        for name in self.generators:
            self.seed(name, seed)
        return self.load(indices)


class WorkerStart(NamedTuple):
    """Shows a worker the program's own dataset. Batches still come through the recipe."""

    own: Callable[[int], object] | None

    def __call__(self, worker: int) -> None:
        information = loaded("torch.utils.data").get_worker_info()
        object.__setattr__(information, "dataset", information.dataset.dataset)  # it is frozen
        if self.own:
            self.own(worker)


def bit_of(name: str) -> int:
    return 2 << zlib.crc32(name.encode()) % 63


def as_it_is(batch: Any) -> Any:
    return batch


class Orders:
    """The sampler of the workers' loader. That asks for an iterator more than once in a pass."""

    current: Iterator[tuple[Any, int]] = iter(())

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        return self.current


class Loading:
    """Stands in for a DataLoader, apart from its sampler.

    Without workers, seeding a generator and putting it back takes as long as loading a small batch.
    So some batches are probes, and the others seed only the generators that a probe saw in use.
    `probes` holds one number, with their bits and a 1. A draw that no probe saw takes the global
    generator's next number. That resumes exactly too, since checkpoints hold both that generator
    and `probes`. With None for it, all generators are always seeded."""

    def __init__(self, loader: Any, probes: "array.array[int] | None") -> None:
        torch = importlib.import_module("torch")
        self.recipe, self.probes = Recipe(loader), probes
        self.orders = Orders()
        self.workers: Any = None
        if loader.num_workers > 0:
            self.workers = torch.utils.data.DataLoader(
                self.recipe,
                batch_size=None,
                sampler=self.orders,
                collate_fn=as_it_is,
                worker_init_fn=WorkerStart(loader.worker_init_fn),
                generator=torch.Generator(),
                **{name: getattr(loader, name) for name in WORKER_SETTINGS},
            )
        self.pins = loader.pin_memory and torch.cuda.is_available()

    def batches(self, tickets: Iterator[Ticket], *seeds: int) -> Iterator[Any]:
        """`seeds` and a batch's number make its seed."""
        if self.workers is not None:
            self.orders.current = ((indices, mix(*seeds, number)) for indices, number in tickets)
            self.workers.generator.manual_seed(mix(*seeds))
            batches: Iterator[Any] = iter(self.workers)
            return batches
        batches = self.load_here(tickets, seeds)
        if self.pins:
            return map(loaded("torch.utils.data._utils.pin_memory").pin_memory, batches)
        return batches

    def load_here(self, tickets: Iterator[Ticket], seeds: tuple[int, ...]) -> Iterator[Any]:
        probes, load, names = self.probes, self.recipe.load, list(self.recipe.generators)
        in_use = [name for name in names if probes is None or probes[0] & bit_of(name)]
        for indices, number in tickets:
            if probes and (number <= FIRST_PROBES or number % PROBE_EVERY == 0 or not probes[0]):
                batch = self.probe(indices, mix(*seeds, number), probes)
                in_use = [name for name in names if probes[0] & bit_of(name)]
                yield batch
            elif in_use:
                yield self.load_seeded(indices, mix(*seeds, number), in_use)
            else:
                yield load(indices)

    def load_seeded(
        self, indices: Any, seed: int, names: list[str], after: Callable[[], None] | None = None
    ) -> Any:
        generators = self.recipe.generators
        states = {name: generators[name].get() for name in names}
        try:
            for name in states:
                self.recipe.seed(name, seed)
            batch = self.recipe.load(indices)
            if after:
                after()
            return batch
        finally:
            for name, state in states.items():
                generators[name].set(state)

    def probe(self, indices: Any, seed: int, probes: "array.array[int]") -> Any:
        generators = self.recipe.generators

        def note_use() -> None:
            probes[0] |= 1
            for name, generator in generators.items():
                next_number = generator.draw()
                self.recipe.seed(name, seed)
                probes[0] |= bit_of(name) if generator.draw() != next_number else 0

        return self.load_seeded(indices, seed, list(generators), note_use)
