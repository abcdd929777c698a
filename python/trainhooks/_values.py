"""Python's numbers, tensors and text, in the forms that the core takes."""

import array
import os
import sys
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

Choice = TypeVar("Choice")


loaded: Callable[[str], Any] = sys.modules.get
"""The module if the program has imported it. We never import one to look at a value."""


def is_tensor(value: object) -> bool:
    torch = loaded("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    numpy = loaded("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def is_on_device(value: object) -> bool:
    return getattr(getattr(value, "device", None), "type", "cpu") != "cpu"


def unsharded(value: Any) -> Any:
    """Joining a DTensor is a collective, and the other ranks need not be logging."""
    if not (is_tensor(value) and hasattr(value, "placements")):
        return value
    if not all(each.is_replicate() for each in value.placements):
        raise TypeError(
            "this rank has only a part of that DTensor; call its full_tensor() on every rank, and "
            "give the result"
        )
    return value.to_local()


def plain(value: Any) -> Any:
    """Tensors and arrays as numbers or lists. This waits for a device."""
    return unsharded(value).tolist() if hasattr(value, "tolist") else value


def number(name: str, value: Any) -> float:
    content = plain(value)
    while isinstance(content, list) and len(content) == 1:
        content = content[0]
    if not hasattr(content, "__float__") or isinstance(content, complex):
        raise TypeError(f"{name!r} was given a {type(value).__name__}; it must be one number")
    return float(content)


def floats(values: Any) -> bytes:
    if is_tensor(values):
        flat = unsharded(values).detach().to("cpu", loaded("torch").float32).contiguous()
        return flat.numpy().tobytes() if loaded("numpy") else floats(flat.flatten().tolist())
    if is_array(values):
        return bytes(values.astype("=f4").tobytes())
    return array.array("f", values).tobytes()


def utf8(text: object) -> bytes:
    """Models write anything, and a stray zero must not cut the text short."""
    return str(text).replace("\0", "\ufffd").encode(errors="replace")


def option_text(value: object) -> bytes:
    if isinstance(value, timedelta):
        value = f"{value.total_seconds()}s"
    elif isinstance(value, set | frozenset):
        value = ",".join(sorted(map(str, value)))
    elif isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    return os.fsencode(value if isinstance(value, os.PathLike | bytes) else str(value))


def cadence(value: object) -> str | None:
    return None if value is None else option_text(value).decode()


def choose(what: str, word: object, choices: Mapping[str, Choice]) -> Choice:
    try:
        return choices[str(word).strip().lower()]
    except KeyError:
        raise ValueError(f"{word!r} is no {what}; use one of {', '.join(choices)}") from None
