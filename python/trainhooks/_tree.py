"""Nested state as JSON and named tensors. Decoding builds only the types listed here, so a
checkpoint can't run code."""

import collections
import importlib
import json
from collections.abc import Callable
from typing import Any

from ._tensors import Saved, code_of, refuse
from ._values import is_array, is_tensor, loaded

SEQUENCES: dict[str, Callable[[Any], Any]] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
}
MAPPINGS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "Counter": collections.Counter,
}
FACTORIES = {kind.__name__: kind for kind in (bool, int, float, str, list, dict, set)}
PLAIN = (type(None), bool, int, float, str)


class Encoder:
    """`tensors` gets each tensor and array, under a name made from its place."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.tensors: dict[str, Any] = {}

    def add_tensor(self, path: str, value: Any) -> str:
        code_of(f"{self.owner}/{path}", value)
        name = path.replace("\0", "")[:500] or "value"
        while name in self.tensors or name.startswith("."):
            name = f"_{name}"
        self.tensors[name] = value
        return name

    def encode(self, value: Any, path: str = "") -> Any:
        kind = type(value)
        label = type(value).__name__
        if kind in PLAIN:
            return value
        if is_tensor(value):
            return ["tensor", self.add_tensor(path, value), value.device.type]
        if is_array(value):
            return ["array", self.add_tensor(path, value)]
        below = f"{path}/" if path else ""
        if SEQUENCES.get(label) is kind:
            return [
                label,
                [self.encode(item, f"{below}{i}") for i, item in enumerate(value)],
            ]
        if kind is collections.defaultdict and value.default_factory in FACTORIES.values():
            return [label, self.encode(dict(value), path), value.default_factory.__name__]
        if MAPPINGS.get(label) is kind:
            pairs = [
                [self.encode(key, path), self.encode(item, f"{below}{key}")]
                for key, item in value.items()
            ]
            return [label, pairs]
        return self.encode_rare(value, path)

    def encode_rare(self, value: Any, path: str) -> Any:
        numpy, torch = loaded("numpy"), loaded("torch")
        if type(value) is bytes:
            return ["bytes", value.hex()]
        if type(value) is collections.deque:
            return ["deque", self.encode(list(value), path), value.maxlen]
        if numpy and isinstance(value, numpy.generic):
            return ["scalar", self.add_tensor(path, numpy.array(value))]
        if torch and isinstance(value, torch.Size):
            return self.encode(tuple(value), path)
        if torch and isinstance(value, torch.dtype | torch.device):
            return [type(value).__name__, str(value)]
        raise refuse(f"{self.owner}/{path}".rstrip("/"), f"a {type(value).__name__}")


def dump(structure: Any) -> bytes:
    return json.dumps(structure, separators=(",", ":")).encode()


def decode_tensor(saved: Saved, device: str) -> Any:
    torch = importlib.import_module("torch")
    has_device = device == "cuda" and torch.cuda.is_available()
    return saved.as_tensor().to(device if has_device else "cpu", copy=True)


def decode(node: Any, saved: dict[str, Saved]) -> Any:
    """Takes the tensors that it uses out of `saved`."""
    match node:
        case ["tensor", name, device]:
            return decode_tensor(saved.pop(name), device)
        case ["array", name]:
            return saved.pop(name).as_array().copy()
        case ["scalar", name]:
            return saved.pop(name).as_array().copy()[()]
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["deque", items, length]:
            return collections.deque(decode(items, saved), length)
        case ["defaultdict", items, factory]:
            return collections.defaultdict(FACTORIES[factory], decode(items, saved))
        case ["device", name]:
            return importlib.import_module("torch").device(name)
        case ["dtype", name]:
            torch = importlib.import_module("torch")
            return {
                str(each): each for each in vars(torch).values() if isinstance(each, torch.dtype)
            }[name]
        case [kind, items] if kind in SEQUENCES:
            return SEQUENCES[kind](decode(item, saved) for item in items)
        case [kind, pairs]:
            return MAPPINGS[kind]({decode(key, saved): decode(item, saved) for key, item in pairs})
    return node
