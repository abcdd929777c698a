"""Nested state as JSON and named tensors. Decoding builds only the types listed here, so a
checkpoint can't run code."""

import collections
import importlib
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._core import Error
from ._forms import (
    Form,
    describe,
    fill,
    lent_array,
    lent_tensor,
    new_array,
    new_tensor,
    take_apart,
    torch_constant,
    traits,
    usable_device,
)
from ._jax import from_numpy, is_frozen_tree, is_jax_array, leaves_of, to_numpy
from ._memory import Sharing, address
from ._reading import read
from ._records import Classes, decode_record, encode_record
from ._tensors import SavedByName, refuse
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
MOVED = {"moved": True}
PLAIN = (type(None), bool, int, float, str)


def full_name(owner: str, name: str) -> str:
    return f"{owner}/{name}" if name else owner


class Finder:
    """Walks a state, and raises for what can't be stored. `found` gets each tensor and array, under
    a name made from its place, and `parts` what is to be stored of them."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.found: dict[str, Any] = {}
        self.parts: dict[str, Any] = {}
        self.stand_ins: dict[int, Any] = {}  # what to store in place of an object, by its id

    def add(self, name: str, value: Any, with_traits: bool = False) -> Form:
        parts, form = take_apart(full_name(self.owner, name), value)
        self.found[name] = value
        for suffix, part in parts.items():
            self.parts[name + suffix] = part
        return form

    def free_name(self, path: str) -> str:
        name = path.replace("\0", "")[:500] or "value"
        while name in self.found or name in self.parts or name.startswith("."):
            name = f"_{name}"
        return name

    def encode_tensor(self, value: Any, path: str) -> Any:
        name = self.free_name(path)
        form = self.add(name, value, with_traits=True)
        if "class" in form:
            form["attributes"] = self.encode(vars(value), path)
        if is_array(value):
            return ["array", name, form]
        return ["tensor", name, form.pop("device", "cpu"), form]

    def encode(self, value: Any, path: str = "") -> Any:
        value = self.stand_ins.get(id(value), value)
        kind = type(value)
        label = type(value).__name__
        if kind in PLAIN:
            return value
        if is_tensor(value) or is_array(value):
            return self.encode_tensor(value, path)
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
            versions = getattr(value, "_metadata", None)  # a module loads by them
            return [label, pairs, self.encode(versions, path)] if versions else [label, pairs]
        return self.encode_rare(value, path)

    def encode_rare(self, value: Any, path: str) -> Any:
        numpy, torch = loaded("numpy"), loaded("torch")
        if type(value) is bytes:
            return ["bytes", value.hex()]
        if type(value) is collections.deque:
            return ["deque", self.encode(list(value), path), value.maxlen]
        if numpy and isinstance(value, numpy.generic):
            name = self.free_name(path)
            return ["scalar", name, self.add(name, numpy.array(value))]
        if is_jax_array(value):
            name = self.free_name(path)
            array, jax_traits = to_numpy(full_name(self.owner, name), value)
            form = self.add(name, array)
            self.found[name] = value
            return ["jax", name, form, jax_traits]
        if type(value) is complex:
            return ["complex", value.real, value.imag]
        if torch and isinstance(value, torch.Size):
            return ["Size", list(value)]
        if torch and isinstance(value, torch.dtype | torch.layout | torch.qscheme):
            return ["dtype", str(value)]
        if torch and isinstance(value, torch.device):
            return ["device", str(value)]
        if node := encode_record(value, lambda fields: self.encode(fields, path)):
            return node
        raise refuse(full_name(self.owner, path), f"a {type(value).__name__}")


class Encoder(Finder):
    """Also notes what a restore needs to know of each tensor's memory. `origins` has their
    addresses as of the launch's start."""

    def __init__(self, owner: str, origins: Mapping[str, object], sharing: Sharing) -> None:
        super().__init__(owner)
        self.origins = origins
        self.sharing = sharing

    def add(self, name: str, value: Any, with_traits: bool = False) -> Form:
        """A tensor that has stayed where it was may be held elsewhere too, so it will be filled in
        place. Any other is marked "moved", and made anew: the memory that it has left behind may
        be something else's."""
        form = super().add(name, value)
        shared = self.sharing.note(full_name(self.owner, name), value)
        if name in self.origins and self.origins[name] == address(value):
            return form | traits(value) if with_traits else form
        return {**form, **traits(value), **shared, **MOVED}


def dump(structure: Any) -> bytes:
    return json.dumps(structure, separators=(",", ":")).encode()


def leaves(node: Any) -> Iterator[tuple[str, str | None, Form]]:
    """The name, device and form of each tensor in an encoded tree. An array has no device."""
    children: Any = ()
    match node:
        case ["tensor", name, device, *form]:
            yield name, device, tensor_form(name, form)
            children = [each.get("attributes") for each in form]
        case ["array", name, *form]:
            yield name, None, form[0] if form else MOVED
        case ["scalar" | "jax", name, *form]:
            yield name, None, dict(*form[:1]) | MOVED
        case ["deque" | "defaultdict", items, _] | ["instance", _, _, items]:
            children = [items]
        case [kind, pairs, *_] if kind in MAPPINGS:
            children = [each for pair in pairs for each in pair]
        case [kind, items] if kind in SEQUENCES:
            children = items
    for child in children:
        if type(child) is list:
            yield from leaves(child)


def tensor_form(name: str, stored: list[Form]) -> Form:
    """With none stored, only an optimiser's settings are known to have stayed in place."""
    return stored[0] if stored else {"moved": not name.startswith("param_groups/")}


def device_for(live: Any, device: str) -> Any:
    place = usable_device(device)
    return live.device if is_tensor(live) and live.device.type == place.type else place


def fits(values: Any, own: Any) -> bool:
    is_writable = is_tensor(own) if is_tensor(values) else is_array(own) and own.flags.writeable
    return is_writable and describe(own) == describe(values)


class Decoder:
    """What it returns owns its memory, or is one of `live`, the program's tensors by their names.
    `moved` has the names of those that were made anew."""

    def __init__(
        self, owner: str, saved: SavedByName, live: Mapping[str, Any], sharing: Sharing
    ) -> None:
        self.owner = owner
        self.saved = saved
        self.live = live
        self.sharing = sharing
        self.moved: set[str] = set()
        self.filled: dict[str, Any] = {}
        self.classes = Classes()

    def fill_in_place(self, name: str, form: Form, lent: Callable[..., Any]) -> Any:
        """Returns the program's tensor, or None if that is not the one to take the values."""
        is_new = name in self.saved and self.saved[name].is_new
        if form.get("moved") and not (name in self.saved and self.saved[name].is_left_out):
            self.moved.add(name)
        elif (
            not is_new
            and name in self.live
            and fits(values := lent(name, form, self.saved), self.live[name])
        ):
            fill(self.live[name], values)
            self.filled[name] = values
            return self.live[name]
        return None

    def fill_again(self) -> None:
        """A `load_state_dict` that clears its tensors first has cleared what it was given."""
        for name, values in self.filled.items():
            if not fits(values, self.live[name]):
                continue
            if name in self.saved and self.saved[name].values is not None:
                read(self.saved[name].source, [self.saved[name]])
            fill(self.live[name], values)

    def make_tensor(self, name: str, form: Form, device: str) -> Any:
        place = device_for(self.live.get(name), device)
        value = None
        if "within" in form:
            value = self.sharing.find(form, lent_tensor(name, form, self.saved))
        if value is None:
            value = new_tensor(name, form, self.saved, place)
        self.sharing.restored[full_name(self.owner, name)] = value
        return value

    def tensor(self, name: str, device: str, form: Form) -> Any:
        value = self.fill_in_place(name, form, lent_tensor)
        value = self.make_tensor(name, form, device) if value is None else value
        self.sharing.restored[full_name(self.owner, name)] = value
        if "attributes" in form:
            vars(value).update(self.decode(form["attributes"]))
        return value

    def array(self, name: str, form: Form) -> Any:
        value = self.fill_in_place(name, form, lent_array)
        return new_array(name, form, self.saved) if value is None else value

    def decode(self, node: Any) -> Any:
        match node:
            case ["tensor", name, device, *form]:
                return self.tensor(name, device, tensor_form(name, form))
            case ["array", name, *form]:
                return self.array(name, form[0] if form else MOVED)
            case ["scalar", name, *form]:
                return self.array(name, dict(*form) | MOVED)[()]
            case ["jax", name, form, jax_traits]:
                return from_numpy(self.array(name, form | MOVED), jax_traits, self.live.get(name))
            case ["simple" | "instance", *_]:
                return decode_record(node, self.decode, self.classes)
            case ["bytes", digits]:
                return bytes.fromhex(digits)
            case ["complex", real, imaginary]:
                return complex(real, imaginary)
            case ["deque", items, length]:
                return collections.deque(self.decode(items), length)
            case ["defaultdict", items, factory]:
                return collections.defaultdict(FACTORIES[factory], self.decode(items))
            case ["OrderedDict", pairs, versions]:
                state = self.decode(["OrderedDict", pairs])
                state._metadata = self.decode(versions)
                return state
            case ["Size", sizes]:
                return importlib.import_module("torch").Size(sizes)
            case ["device", name]:
                return importlib.import_module("torch").device(name)
            case ["dtype", name]:
                return torch_constant(name)
            case [kind, items] if kind in SEQUENCES:
                return SEQUENCES[kind](map(self.decode, items))
            case [kind, pairs]:
                return MAPPINGS[kind]({self.decode(key): self.decode(item) for key, item in pairs})
        return node


def outline(value: Any, path: str) -> Iterator[tuple[str, str | None]]:
    """Each place in a state, with its form in words, or with None for a number or the like."""
    if is_tensor(value) or is_array(value):
        yield path, describe(value)
    elif is_frozen_tree(value):
        yield from outline(leaves_of(value), path)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from outline(item, f"{path}/{key}")
    elif isinstance(value, list | tuple | collections.deque | set | frozenset):
        yield path, f"of length {len(value)}"
        for i, item in enumerate(() if isinstance(value, set | frozenset) else value):
            if type(item) not in PLAIN:
                yield from outline(item, f"{path}/{i}")
    elif value is not None:
        yield path, None


def check_left(given: Mapping[str, str | None], left: Mapping[str, str | None]) -> None:
    """Compares the outlines of what `load_state_dict` was given, and of what it left."""
    for path, form in given.items():
        if path not in left:
            raise Error(f'load_state_dict dropped "{path}"; make it take all that state_dict gives')
        if form and left[path] != form:
            raise Error(
                f'"{path}" is {form} in the checkpoint, and load_state_dict left it '
                f"{left[path] or 'a plain value'}; make it keep what it is given"
            )
