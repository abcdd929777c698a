"""Any Python value as flat hyperparameters, which are the same on each launch of a script."""

import argparse
import dataclasses
import functools
import math
import numbers
import os
import re
import types
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from ._values import plain

ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]+")
MOST_ELEMENTS = 1024  # of a tensor or an array that is written out


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a configuration, or None if the value is none."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type) or hasattr(type(value), "shape"):  # a table also has to_dict
        return None
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    for method in ("_asdict", "model_dump", "to_dict"):  # named tuples, pydantic, Hugging Face
        if hasattr(type(value), method) and isinstance(found := getattr(value, method)(), Mapping):
            return found
    return None


def is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray | range)


def unwrapped(value: Any) -> Any:
    """Paths as text, and small tensors and arrays as numbers and lists."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if not hasattr(type(value), "tolist") or not hasattr(value, "shape"):
        return value
    return plain(value) if math.prod(value.shape) <= MOST_ELEMENTS else value


def text_of(value: Any, within: tuple[int, ...] = ()) -> str:
    """As `str`, without what differs between processes: addresses and the order of sets."""
    if id(value) in within:
        return "..."
    inner, value = (*within, id(value)), unwrapped(value)
    if isinstance(value, str):
        return repr(str(value)) if within else value
    if isinstance(value, functools.partial):
        named = [f"{key}={text_of(each, inner)}" for key, each in sorted(value.keywords.items())]
        given = [text_of(each, inner) for each in value.args]
        return f"{text_of(value.func)}({', '.join(given + named)})"
    if isinstance(value, type | types.FunctionType | types.MethodType | types.BuiltinFunctionType):
        return str(value.__qualname__)
    if (fields := fields_of(value)) is not None:
        pairs = (f"{text_of(key, inner)}: {text_of(each, inner)}" for key, each in fields.items())
        return "{" + ", ".join(sorted(pairs)) + "}"
    if isinstance(value, Set):
        return "{" + ", ".join(sorted(text_of(each, inner) for each in value)) + "}"
    if is_sequence(value):
        return "[" + ", ".join(text_of(each, inner) for each in value) + "]"
    if str(value) == object.__repr__(value):
        return type(value).__qualname__
    return ADDRESS.sub("...", str(value))


def named_parts(configurations: Sequence[object]) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    for each in configurations:
        fields = fields_of(each)
        if fields is None:
            raise TypeError(
                f"parameters was given a {type(each).__name__} without a name; give it a dict, a "
                "Namespace or a dataclass, or a name as in parameters(width=256)"
            )
        parts |= {text_of(key): value for key, value in fields.items()}
    return parts


def flattened(
    name: str, value: Any, within: tuple[int, ...] = ()
) -> Iterator[tuple[str, float | str]]:
    """Dotted names, each with a number, or with text where a double would lose digits."""
    if id(value) in within:
        yield name, "..."
        return
    inner, value = (*within, id(value)), unwrapped(value)
    fields = fields_of(value)
    if fields is None and is_sequence(value) and any(map(fields_of, value)):
        fields = dict(enumerate(value))
    if fields:
        for key, each in fields.items():
            yield from flattened(f"{name}.{text_of(key)}", each, inner)
    elif isinstance(value, numbers.Integral) and not isinstance(value, bool):
        yield name, float(value) if abs(int(value)) <= 2**53 else str(int(value))
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        yield name, float(value)
    else:
        yield name, text_of(value)
