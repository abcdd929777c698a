"""A stream's own `state_dict`, as a shortcut past a replay. Many lose a buffer or a generator, so a
shortcut counts only if it leads to the very batch that the checkpoint expects."""

import copy
import multiprocessing
import time
from collections.abc import Callable
from typing import Any

from ._batches import mark_of
from ._core import Error
from ._generators import global_generators, is_hugging_face
from ._tree import Finder
from ._values import loaded

MOST_SHARE_OF_TIME = 0.02
FREE_SECONDS = 0.1


def has_state(value: object) -> bool:
    """That of a Hugging Face dataset is known to lose its shuffle buffer."""
    has_calls = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
    return has_calls and not is_hugging_face(value)


def has_workers(source: Any) -> bool:
    data = loaded("torch.utils.data")
    return bool(data) and isinstance(source, data.DataLoader) and source.num_workers > 0


def random_mark() -> str:
    return mark_of([each.get() for each in global_generators().values()])


class DrawWatch:
    """No loader's state holds its workers' global generators, so they must not have been used."""

    def __init__(self, loader: Any) -> None:
        self.own_start: Callable[[int], object] | None = loader.worker_init_fn
        self.own_collate: Callable[[Any], Any] = loader.collate_fn
        self.drew = multiprocessing.RawValue("b", 0)
        self.first_mark = ""

    def start(self, worker: int) -> None:
        if self.own_start:
            self.own_start(worker)
        self.first_mark = random_mark()

    def collate(self, samples: Any) -> Any:
        batch = self.own_collate(samples)
        if not self.drew.value and random_mark() != self.first_mark:
            self.drew.value = 1
        return batch


def repeatable(source: Any) -> Any:
    """Workers that persist take along what no checkpoint sees, so each pass gets new ones."""
    if not has_workers(source):
        return source
    loader = copy.copy(source)
    vars(loader).update(persistent_workers=False, in_order=True, _iterator=None)
    if hasattr(loader, "next_iter_state"):
        loader.load_state_dict({})  # torchdata's way to start from the beginning
    return loader


class Shortcuts:
    """Takes the state before each batch, or less often where that would slow the loop. A resume
    then replays the few batches since."""

    def __init__(self, source: Any) -> None:
        data = loaded("torch.utils.data")
        stream = source.dataset if data and isinstance(source, data.DataLoader) else source
        holder = source if has_workers(source) else stream
        self.holder = holder if has_state(holder) and has_state(stream) else None
        self.watch = None
        if self.holder is not None and has_workers(source):
            self.watch = DrawWatch(source)
            source.worker_init_fn, source.collate_fn = self.watch.start, self.watch.collate
        self.latest: dict[str, Any] | None = None
        self.began, self.spent = time.monotonic(), 0.0

    def state(self) -> Any:
        return copy.deepcopy(self.holder.state_dict())  # type: ignore[union-attr]

    def load(self, state: Any) -> None:
        self.holder.load_state_dict(copy.deepcopy(state))  # type: ignore[union-attr]

    def note(self, batches: int, random: Any) -> None:
        if self.holder is None:
            return
        now = time.monotonic()
        if self.spent <= FREE_SECONDS + MOST_SHARE_OF_TIME * (now - self.began):
            self.latest = {"batches": batches, "random": random, "state": self.state()}
            self.spent += time.monotonic() - now

    def for_checkpoint(self) -> dict[str, Any] | None:
        if self.watch and self.watch.drew.value:
            return None
        try:
            Finder("").encode(self.latest)
        except Error:
            return None
        return self.latest
