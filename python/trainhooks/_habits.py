"""What a loader carries from one pass to the next: a sampler's generator, its count of epochs, a
list that it shuffles in place. Each such value is found by watching what a pass changes.

A value is held as the text of a Python literal, which is quick to compare and safe to read."""

import ast
import contextlib
import functools
import gc
import inspect
import weakref
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from ._generators import as_generator, walk
from ._values import is_array, is_tensor, loaded

MOST_LETTERS = 1 << 24  # a longer value is the data itself
FEW_LETTERS = 1 << 16


def is_literal(value: Any) -> bool:
    """By a container's first member."""
    if type(value) in (list, tuple, dict):
        first = next(iter(value.items() if type(value) is dict else value), None)
        parts = first if type(value) is dict and first else (first,)
        return all(map(is_literal, parts)) and len(value) * len(repr(first)) < MOST_LETTERS
    return type(value) in (bool, int, float, str, type(None))


def is_index_array(value: Any) -> bool:
    is_kind = (is_array(value) or is_tensor(value)) and "int" in str(value.dtype)
    return is_kind and value.ndim == 1 and 8 * len(value) < MOST_LETTERS


def as_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: as_lists(each) for key, each in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def like(model: Any, value: Any) -> Any:
    """`value`, with arrays where `model` has them."""
    if isinstance(model, dict):
        return {key: like(model.get(key), each) for key, each in value.items()}
    if is_tensor(model):
        return model.new_tensor(value)
    return loaded("numpy").array(value, model.dtype) if is_array(model) else value


def read_attribute(holder: Any, key: str) -> str | None:
    value = vars(holder).get(key)
    if is_index_array(value):
        return repr(value.tolist())
    return repr(value) if is_literal(value) else None


def write_attribute(holder: Any, key: str, value: Any) -> None:
    """In place where it can be, since another object may hold the same list."""
    own = vars(holder).get(key)
    if type(own) is type(value) is list:
        own[:] = value
    elif is_index_array(own) and len(own) == len(value):
        own[:] = like(own, value)
    else:
        vars(holder)[key] = like(own, value) if is_index_array(own) else value


class Infinities(ast.NodeTransformer):
    """`repr` writes them, and NaN, as names."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(float(node.id))


def parsed(text: str) -> Any:
    tree = ast.parse(text, mode="eval")
    return ast.literal_eval(Infinities().visit(tree) if "inf" in text or "nan" in text else tree)


class Slot(NamedTuple):
    read: Callable[[], str | None]
    write: Callable[[Any], object]
    owner: Any
    """The generator, or the object that has the attribute."""


def slot_for(holder: Any, key: Any, value: Any) -> Slot | None:
    if generator := as_generator(value):
        return Slot(
            lambda: repr(as_lists(generator.get())),
            lambda state: generator.set(like(generator.get(), state)),
            value,
        )
    if isinstance(holder, list | tuple | dict):
        return None
    read = functools.partial(read_attribute, holder, key)
    return Slot(read, functools.partial(write_attribute, holder, key), holder)


def reference_to(value: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value


def living_objects(kinds: set[str]) -> list[Any]:
    """Of the types with these names. The collector lists neither all types, nor running frames."""
    found = gc.get_objects()
    found += gc.get_referents(*found)
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        found += frame.f_locals.values()
    return [each for each in found if type(each).__name__ in kinds]


def checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


class Memory:
    """What passes over one source have changed. Checkpoints hold `values`.

    For each path, that has a checksum of what the value was at "first", how the "last" pass left
    it, the "kind" of its owner, and whether the program lets it "carry" over, as opposed to
    building or seeding it anew. That is None until a second pass has shown it."""

    def __init__(self, values: dict[str, dict[str, Any]]) -> None:
        self.values = values
        self.owners: dict[str, Callable[[], Any]] = {}  # in this launch's latest pass

    def kinds_in_doubt(self) -> set[str]:
        return {each["kind"] for each in self.values.values() if each["carry"] is None}


class Habits:
    """Those of one pass."""

    def __init__(self, source: Any, left_out: Any, memory: Memory) -> None:
        self.memory, self.owners = memory.values, memory.owners
        found = ((path, slot_for(*place)) for path, *place in walk(source, left_out))
        self.slots = {path: slot for path, slot in found if slot}
        self.start = {path: text for path, slot in self.slots.items() if (text := slot.read())}

    def put(self, values: dict[str, str]) -> None:
        """One that fails was no literal, or the program has changed. A wrong batch will show it."""
        for path, text in values.items():
            with contextlib.suppress(KeyError, ValueError, SyntaxError):
                if self.slots[path].read() != text:
                    self.slots[path].write(parsed(text))

    def has_same_kind(self, path: str) -> bool:
        """A sampler may make its generator only in its first pass."""
        if path not in self.slots:
            return False
        kind = type(self.slots[path].owner).__name__
        return bool(self.memory.get(path, {"kind": kind})["kind"] == kind)

    def known(self) -> list[str]:
        return list(filter(self.has_same_kind, self.memory))

    def take(self, values: dict[str, str]) -> None:
        """Makes the pass start from these."""
        values = {path: text for path, text in values.items() if self.has_same_kind(path)}
        self.put(values)
        self.start |= values

    def carry_over(self, older: list[Any]) -> None:
        """For a launch's first pass over a source: goes on from where an earlier launch left it. In
        doubt, that is right for the objects that are `older` than the epoch."""
        for path, each in self.memory.items():
            if each["last"] and checksum(self.start.get(path, "")) == each["first"]:
                is_older = any(self.slots[path].owner is other for other in older)
                if each["carry"] or (each["carry"] is None and is_older):
                    self.take({path: each["last"]})

    def note_start(self) -> None:
        for path, owner in self.owners.items():
            is_same = path in self.slots and owner() is self.slots[path].owner
            each = self.memory[path]
            each["carry"] = is_same and each["last"] == self.start.get(path)

    def note_changes(self, most_letters: int = MOST_LETTERS) -> None:
        for path, text in self.start.items():
            slot = self.slots[path]
            if path not in self.memory and len(text) <= most_letters and slot.read() != text:
                kind = type(slot.owner).__name__
                self.memory[path] = {
                    "first": checksum(text),
                    "last": None,
                    "kind": kind,
                    "carry": None,
                }

    def note_end(self) -> None:
        self.note_changes()
        for path in self.known():
            self.memory[path]["last"] = self.slots[path].read()
            self.owners[path] = reference_to(self.slots[path].owner)

    def at_start(self) -> dict[str, str]:
        self.note_changes(FEW_LETTERS)
        return {path: self.start[path] for path in self.known() if path in self.start}

    def by_now(self) -> dict[str, str]:
        """The training may have changed them too, as it does a generator that it shares."""
        small = (path for path in self.known() if 0 < len(self.start.get(path, "")) <= FEW_LETTERS)
        return {path: text for path in small if (text := self.slots[path].read())}
