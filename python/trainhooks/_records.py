"""Dataclasses, named tuples, namespaces, enums, paths and times in a checkpoint's JSON.

A class is stored by its name, and found again among those that the program has. Nothing is
imported, and no constructor of the program's runs."""

import argparse
import dataclasses
import datetime
import enum
import pathlib
import types
from collections.abc import Callable, Mapping
from typing import Any

from ._core import Error

NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
PATHS = (pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)
# By name: the type, and its way to and from what JSON holds.
SIMPLE: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    **{kind.__name__: (kind, str, kind) for kind in PATHS},
    **{
        kind.__name__: (kind, kind.isoformat, kind.fromisoformat)
        for kind in (datetime.datetime, datetime.date, datetime.time)
    },
    "timedelta": (
        datetime.timedelta,
        lambda span: span // datetime.timedelta.resolution,
        lambda count: count * datetime.timedelta.resolution,
    ),
    "range": (range, lambda each: [each.start, each.stop, each.step], lambda each: range(*each)),
}


def is_record(kind: type) -> bool:
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return is_named_tuple or issubclass(kind, NAMESPACES) or dataclasses.is_dataclass(kind)


def fields_in(record: Any) -> dict[str, Any]:
    if isinstance(record, tuple):
        return dict(zip(getattr(record, "_fields", ()), record, strict=True))
    names = getattr(record, "__dataclass_fields__", ())  # with slots, `vars` lacks them
    if names:
        names = [each.name for each in dataclasses.fields(record) if hasattr(record, each.name)]
    return {name: getattr(record, name) for name in names} | getattr(record, "__dict__", {})


def record_of(kind: Any, fields: Mapping[str, Any]) -> Any:
    if issubclass(kind, tuple):
        if tuple(fields) != getattr(kind, "_fields", ()):
            raise Error(
                f"{kind.__name__} has the fields {', '.join(fields)} in the checkpoint, and others "
                "in the program; use the program that wrote it, or another dir"
            )
        return tuple.__new__(kind, fields.values())
    base: Any = types.SimpleNamespace if issubclass(kind, types.SimpleNamespace) else object
    record = base.__new__(kind)
    for name, each in fields.items():
        base.__setattr__(record, name, each)
    return record


class Classes:
    """The program's records and enums, which are searched for once in a restore."""

    def __init__(self) -> None:
        self.by_name: dict[str, list[type]] = {}

    def search(self) -> None:
        kinds: list[type] = [object]
        seen = set()
        for kind in kinds:
            if id(kind) not in seen:
                seen.add(id(kind))
                kinds += type.__subclasses__(kind)
                self.by_name.setdefault(kind.__qualname__, []).append(kind)

    def named(self, module: str, name: str) -> Any:
        """A script's module is __main__ only while it runs. Of a class that was defined twice, as
        in a notebook, the later one counts."""
        if not self.by_name:
            self.search()
        kinds = self.by_name.get(name, [])
        kinds = [each for each in kinds if is_record(each) or issubclass(each, enum.Enum)]
        kinds = [each for each in kinds if each.__module__ == module] or kinds
        if not kinds:
            raise Error(f"the checkpoint has a {module}.{name}; define that before the restore")
        return kinds[-1]


def encode_record(value: Any, encode: Callable[[Any], Any]) -> list[Any] | None:
    """The node for a value of one of this file's types. Otherwise None."""
    kind = type(value)
    if kind.__name__ in SIMPLE and SIMPLE[kind.__name__][0] is kind:
        return ["simple", kind.__name__, SIMPLE[kind.__name__][1](value)]
    if isinstance(value, enum.Enum):
        key = value.value if isinstance(value, enum.Flag) else value.name
        return ["instance", kind.__module__, kind.__qualname__, key]
    if is_record(kind):
        return ["instance", kind.__module__, kind.__qualname__, encode(fields_in(value))]
    return None


def decode_record(node: list[Any], decode: Callable[[Any], Any], classes: Classes) -> Any:
    if node[0] == "simple":
        return SIMPLE[node[1]][2](node[2])
    kind, content = classes.named(node[1], node[2]), decode(node[3])
    try:
        if issubclass(kind, enum.Enum):
            return kind(content) if issubclass(kind, enum.Flag) else kind[content]
        return record_of(kind, content)
    except (AttributeError, KeyError, ValueError) as error:
        raise Error(
            f"the checkpoint has a {kind.__name__} that doesn't fit the program's ({error}); use "
            "the program that wrote it, or another dir"
        ) from None
