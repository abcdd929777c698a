"""One pass over a DataLoader of an indexed dataset, or over any other iterable.

A reader looks one batch ahead, so that an epoch's last step is known before its boundary. It starts
as a plain `for` would, on the global generators. From its second batch on, it has private ones."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from ._batches import samples_in
from ._generators import PrivateRandom
from ._loading import Loading, Ticket
from ._shortcuts import Shortcuts, repeatable
from ._values import is_array, is_tensor, loaded

END: Any = object()
NOTHING: Any = object()
CHUNK = 256  # batches of indices, drawn at once


class Reader(Protocol):
    ahead: Any
    """What stands for the next batch: END, or NOTHING before `look_ahead`."""
    left: int | None
    """The batches that are expected from where it started."""
    is_left_exact: bool

    def look_ahead(self) -> bool: ...

    def take(self) -> tuple[Any, int]:
        """The next batch, and its samples."""


def is_loader(source: Any) -> bool:
    data = loaded("torch.utils.data")
    return bool(data) and isinstance(source, data.DataLoader)


def is_of_torch(value: object) -> bool:
    return type(value).__module__.startswith(("torch.", "torchdata."))


def is_indexed(source: Any) -> bool:
    """A subclass that iterates in its own way is a stream like any other."""
    if not is_loader(source) or isinstance(
        source.dataset, loaded("torch").utils.data.IterableDataset
    ):
        return False
    calls = (type(source).__iter__, type(source)._get_iterator)
    return all(call.__module__.startswith(("torch.", "torchdata.")) for call in calls)


def length_of(source: Any) -> int | None:
    try:
        return len(source)
    except (TypeError, NotImplementedError):
        return None


def draw_base_seed(loader: Any, is_new: bool) -> int:
    """As the loader would: it draws one whenever it starts workers, or might."""
    torch = loaded("torch")
    generator = loader.generator or torch.default_generator
    before = generator.get_state()
    seed = int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))
    if loader.persistent_workers and not is_new:
        generator.set_state(before)
    return seed


def with_one_split(batches: Iterable[list[Any]], index: int) -> Iterator[list[Any]]:
    for number, batch in enumerate(batches):
        yield from (batch[:-1], batch[-1:]) if number == index else (batch,)


class IndexedReader:
    """Goes to its place by drawing indices, and loads no sample on the way."""

    def __init__(self, loader: Any) -> None:
        self.loader, self.ahead = loader, NOTHING
        self.is_batched = loader.batch_sampler is not None
        self.sampler = loader.batch_sampler if self.is_batched else loader.sampler
        self.is_regular = self.is_batched and is_of_torch(self.sampler)
        inner = self.sampler.sampler if self.is_regular else self.sampler
        self.is_left_exact = is_of_torch(inner) or type(inner) in (list, tuple, range)
        self.left: int | None = None

    def regroup(self, samples: int, is_short: bool) -> int:
        """Returns the batches to skip. Those of another size may have ended inside one of ours."""
        inner, size = self.sampler.sampler, self.sampler.batch_size
        drop_last, length = self.sampler.drop_last, length_of(inner)
        if samples % size:
            rest = itertools.islice(inner, samples % size, None)
            self.sampler = loaded("torch.utils.data").BatchSampler(rest, size, drop_last)
        if length is not None:
            self.left = max(length - samples + (0 if drop_last else size - 1), 0) // size
            # Where another rank's extra sample takes a batch of its own, this one needs one too.
            if is_short and size > 1 and not drop_last and 0 < length - samples == self.left * size:
                self.sampler = with_one_split(self.sampler, samples // size + self.left - 1)
                self.left += 1
        return int(samples // size)

    def chunks(self, skipped: int) -> Iterator[list[Any]]:
        """A sampler of the program's own may follow the training, so it is not run ahead."""
        size = CHUNK if self.is_left_exact else 1
        indices = iter(self.sampler)
        if self.is_batched and not self.is_regular:  # it may fill one list again and again
            indices = (each.copy() if type(each) is list else each for each in indices)
        first = list(itertools.islice(indices, 1))
        private = PrivateRandom()
        yield first[skipped:]
        whole, part = divmod(max(skipped - 1, 0), size)
        with private:
            next(itertools.islice(indices, whole * size, whole * size), None)
        while True:
            with private:
                chunk = list(itertools.islice(indices, size))
            if not chunk:
                return
            yield chunk[part:]
            part = 0

    def start(
        self, loading: Loading, batches: int, samples: int, is_short: bool, seeds: Iterable[int]
    ) -> None:
        """`is_short` says that some rank has one more sample left than this one."""
        skipped = self.regroup(samples, is_short) if self.is_regular else batches
        if not self.is_regular and (length := length_of(self.sampler)) is not None:
            self.left = max(length - skipped, 0)
        indices = itertools.chain.from_iterable(self.chunks(skipped))
        self.tickets: Iterator[Ticket]
        self.tickets, orders = itertools.tee(zip(indices, itertools.count(batches)))
        self.look_ahead()
        self.batches = loading.batches(orders, *seeds)

    def look_ahead(self) -> bool:
        if self.ahead is NOTHING:
            self.ahead = next(self.tickets, (END,))[0]
        return self.ahead is not END

    def take(self) -> tuple[Any, int]:
        indices, self.ahead = self.ahead, NOTHING
        batch = next(self.batches)
        return batch, len(indices) if self.is_batched else samples_in(batch)


class StreamReader:
    """Goes to its place by a shortcut, or else by taking batches."""

    def __init__(self, source: Any) -> None:
        self.source, self.ahead = repeatable(source), NOTHING
        self.shortcuts = Shortcuts(self.source)
        self.left = length_of(source)
        is_stored = type(source) in (list, tuple, range) or is_tensor(source) or is_array(source)
        self.is_left_exact = is_stored
        self.draws_here = not is_stored and not (is_loader(source) and source.num_workers > 0)
        self.private: PrivateRandom | None = None
        self.taken = 0

    def start(self) -> None:
        self.batches = iter(self.source)
        self.ahead, self.taken = next(self.batches, END), 0
        self.private = PrivateRandom() if self.draws_here else None

    def jump(self, shortcut: dict[str, Any]) -> None:
        self.shortcuts.load(shortcut["state"])
        self.batches = iter(self.source)
        self.ahead, self.taken = NOTHING, shortcut["batches"]
        if self.draws_here:
            self.private = PrivateRandom()
            self.private.states = shortcut["random"] or self.private.states

    def look_ahead(self) -> bool:
        if self.ahead is NOTHING:
            self.shortcuts.note(self.taken, self.private.states if self.private else None)
            with self.private or contextlib.nullcontext():
                self.ahead = next(self.batches, END)
        return self.ahead is not END

    def take(self) -> tuple[Any, int]:
        batch, self.ahead = self.ahead, NOTHING
        self.taken += 1
        return batch, samples_in(batch)
