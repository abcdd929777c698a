"""Random generators of every kind behind one face, and the search for them in a loader."""

import random
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ._core import Core
from ._values import loaded

MOST_OBJECTS = 2000
MOST_MEMBERS = 64  # a longer list is data
NO_HOLDERS = (type, types.ModuleType, types.FunctionType, types.MethodType, Core)


class Generator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    seed: Callable[[int], object]
    draw: Callable[[], object]


def of_python(source: Any) -> Generator:
    return Generator(source.getstate, source.setstate, source.seed, source.random)


def of_old_numpy(source: Any) -> Generator:
    return Generator(
        lambda: source.get_state(legacy=False),
        source.set_state,
        lambda seed: source.seed(seed if seed < 2**32 else [seed % 2**32, seed >> 32]),
        source.random_sample,
    )


def of_numpy(source: Any) -> Generator:
    bits = source.bit_generator
    return Generator(
        lambda: bits.state,
        lambda state: setattr(bits, "state", state),
        lambda seed: setattr(bits, "state", type(bits)(seed).state),
        source.random,
    )


def of_torch(source: Any) -> Generator:
    def draw() -> object:
        torch = loaded("torch")
        return torch.randint(2**62, (), generator=source, device=source.device).item()

    return Generator(source.get_state, source.set_state, source.manual_seed, draw)


def global_generators() -> dict[str, Generator]:
    """The host's, of the modules that the program has imported."""
    found = {"random": of_python(random)}
    if numpy := loaded("numpy"):
        found["numpy"] = of_old_numpy(numpy.random)
    if torch := loaded("torch"):
        found["torch"] = of_torch(torch.default_generator)
    return found


def as_generator(value: Any) -> Generator | None:
    numpy, torch = loaded("numpy"), loaded("torch")
    if type(value) is random.Random:
        return of_python(value)
    if numpy and isinstance(value, numpy.random.RandomState):
        return None if value is numpy.random.mtrand._rand else of_old_numpy(value)
    if numpy and isinstance(value, numpy.random.Generator):
        return of_numpy(value)
    if torch and isinstance(value, torch.Generator) and value is not torch.default_generator:
        return of_torch(value)
    return None


def is_hugging_face(value: object) -> bool:
    return any(kind.__module__.startswith("datasets.") for kind in type(value).__mro__)


def members_of(holder: Any) -> list[tuple[Any, Any]]:
    if isinstance(holder, list | tuple | dict):
        pairs = holder.items() if isinstance(holder, dict) else enumerate(holder)
        return list(pairs) if len(holder) <= MOST_MEMBERS else []
    # A pass over a Hugging Face dataset depends on nothing but its seed and its epoch.
    if isinstance(holder, NO_HOLDERS) or is_hugging_face(holder):
        return []
    return [pair for pair in getattr(holder, "__dict__", {}).items() if pair[0] != "_iterator"]


def walk(root: Any, left_out: Any = None) -> Iterator[tuple[str, Any, Any, Any]]:
    """Each value that `root` holds, the nearest first: its path, its holder, its key and itself."""
    holders, seen = [("", root)], {id(root), id(left_out)}
    for path, holder in holders:
        for key, value in members_of(holder):
            if isinstance(value, int | float | str | None):
                yield f"{path}.{key}", holder, key, value
            elif id(value) not in seen and len(seen) < MOST_OBJECTS:
                seen.add(id(value))
                holders.append((f"{path}.{key}", value))
                yield f"{path}.{key}", holder, key, value


def generators_in(root: Any) -> dict[str, Generator]:
    return {path: each for path, *_, value in walk(root) if (each := as_generator(value))}


class PrivateRandom:
    """In its `with` blocks, the global generators follow a course of their own. What is drawn there
    then does not depend on what training draws in between, so it can be replayed."""

    def __init__(self) -> None:
        self.generators = list(global_generators().values())
        self.states = [each.get() for each in self.generators]
        with self:
            for each in self.generators:
                each.seed(hash(each.draw()))

    def swap(self, *_: object) -> None:
        current = [each.get() for each in self.generators]
        for each, state in zip(self.generators, self.states, strict=False):
            each.set(state)
        self.states = current

    __enter__ = __exit__ = swap
