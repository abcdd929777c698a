"""What `run.keep` takes, as providers for the core."""

import ctypes
import json
import os
import random
from collections.abc import Callable
from typing import Any, Literal

from . import _core
from ._core import Error
from ._tensors import Saved, address_of, code_of, copy_in, copy_out
from ._tree import Encoder, decode, dump
from ._values import choose, is_array, is_tensor, loaded

STRUCTURE = ".structure"
SavedByName = dict[str, Saved]


class Kept:
    """One kept object. `split` gives its tensors, and JSON for the rest if there is any."""

    is_weights = True

    def __init__(self, name: str, value: Any, may_skip: Callable[[str], bool]) -> None:
        self.name = name
        self.value = value
        self.may_skip = may_skip

    def split(self) -> tuple[dict[str, Any], Any]:
        return {"": self.value}, None

    def load(self, saved: SavedByName, structure: Any) -> None:
        if set(saved) != {""}:
            raise Error(
                f'"{self.name}" is a single tensor in the program, and not in the checkpoint'
            )
        saved[""].check_fits(self.name, self.value)
        copy_in(saved[""], self.value)


def without_wrappers(module: Any) -> Any:
    parallel = loaded("torch").nn.parallel
    while True:
        if isinstance(module, parallel.DistributedDataParallel | parallel.DataParallel):
            module = module.module
        elif hasattr(module, "_orig_mod"):
            module = module._orig_mod
        else:
            return module


class KeptModule(Kept):
    """Its tensors have the names of the bare module's, however it is wrapped or compiled."""

    def entries(self) -> tuple[Any, dict[str, str]]:
        state = without_wrappers(self.value).state_dict()
        return state, {key.replace("_orig_mod.", ""): key for key in state}

    def split(self) -> tuple[dict[str, Any], Any]:
        state, keys = self.entries()
        encoder = Encoder(self.name)
        encoder.tensors = {name: state[key] for name, key in keys.items() if is_tensor(state[key])}
        extras = {name: state[key] for name, key in keys.items() if name not in encoder.tensors}
        return encoder.tensors, encoder.encode(extras) if extras else None

    def load(self, saved: SavedByName, structure: Any) -> None:
        state, keys = self.entries()
        extras = decode(structure, saved) if structure else {}
        for name, key in keys.items():
            where = f"{self.name}/{name}"
            if name in extras:
                state[key] = extras[name]
            elif name in saved:
                saved[name].check_fits(where, state[key])
                state[key] = saved.pop(name).as_tensor()
            elif not self.may_skip(where):
                raise Error(f'the checkpoint has no tensor "{where}"')
        if saved:
            raise Error(f'the module has no tensor "{self.name}/{next(iter(saved))}"')
        without_wrappers(self.value).load_state_dict(state)


class KeptObject(Kept):
    """Anything whose state is nested containers."""

    is_weights = False

    def accessors(self) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
        value, numpy, torch = self.value, loaded("numpy"), loaded("torch")
        if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
            return value.state_dict, value.load_state_dict
        if isinstance(value, random.Random):
            return value.getstate, value.setstate
        if torch and isinstance(value, torch.Generator):
            return value.get_state, value.set_state
        if numpy and isinstance(value, numpy.random.RandomState):
            return lambda: value.get_state(legacy=False), value.set_state
        if numpy and isinstance(value, numpy.random.Generator | numpy.random.BitGenerator):
            bits = getattr(value, "bit_generator", value)
            return lambda: bits.state, lambda state: setattr(bits, "state", state)
        raise Error(
            f'"{self.name}" is a {type(value).__name__}, which can\'t be restored in place; '
            "keep a tensor, an array, a generator, or an object with state_dict and load_state_dict"
        )

    def split(self) -> tuple[dict[str, Any], Any]:
        encoder = Encoder(self.name)
        return encoder.tensors, [encoder.encode(self.accessors()[0]())]

    def load(self, saved: SavedByName, structure: Any) -> None:
        if not structure:
            raise Error(f'"{self.name}" was another kind of object when the checkpoint was written')
        self.accessors()[1](decode(structure[0], saved))


def kept_kind(value: object) -> type[Kept]:
    if is_tensor(value) or is_array(value):
        return Kept
    is_module = loaded("torch") and isinstance(value, loaded("torch").nn.Module)
    return KeptModule if is_module else KeptObject


def split_saved(items: list[Any]) -> tuple[dict[str, Saved], Any]:
    saved = {item[0]: Saved(*item) for item in items}
    text = saved.pop(STRUCTURE, None)
    return saved, json.loads(bytes(text.data)) if text else None


class Provider:
    """The core calls these. Each returns a message in place of raising."""

    def __init__(
        self, kept: Kept, listed: dict[str, Any], caught: Callable[[BaseException], str]
    ) -> None:
        self.kept = kept
        self.listed = listed
        self.caught = caught

    def describe(self) -> list[tuple[str, str, tuple[int, ...], int]]:
        tensors, structure = self.kept.split()
        items = [
            (
                name,
                code_of(f"{self.kept.name}/{name}".rstrip("/"), value),
                tuple(value.shape),
                address_of(value),
            )
            for name, value in tensors.items()
        ]
        if structure is not None:
            text = dump(structure)
            tensors[STRUCTURE] = ctypes.create_string_buffer(text)
            items.append((STRUCTURE, "U8", (len(text),), ctypes.addressof(tensors[STRUCTURE])))
        self.listed[self.kept.name] = tensors
        return items

    def attempt(self, work: Callable[[], object]) -> object:
        try:
            return work()
        except BaseException as error:
            return self.caught(error)

    def list(self) -> object:
        return self.attempt(self.describe)

    def copy(self, name: str, destination: memoryview) -> object:
        return self.attempt(lambda: copy_out(self.listed[self.kept.name][name], destination))

    def restore(self, items: Any) -> object:
        return self.attempt(lambda: self.kept.load(*split_saved(items)))


def load_weights(
    path: str | os.PathLike[str],
    name: str = "model",
    *,
    best: bool = False,
    framework: Literal["torch", "numpy"] = "torch",
) -> Any:
    """What was kept under `name`, verified, for use without a run.

    `path` is a checkpoint's folder, or a run's for its newest or `best` checkpoint. A module gives
    a dict for its `load_state_dict`, on the CPU.
    """
    convert = choose("framework", framework, {"torch": Saved.as_tensor, "numpy": Saved.as_array})
    saved, structure = split_saved(_core.read_checkpoint(os.fsencode(path), name, best))
    if "" in saved:
        return convert(saved[""])
    if structure and len(structure) == 1:
        return decode(structure[0], saved)
    extras = decode(structure, saved) if structure else {}
    return {key: convert(each) for key, each in saved.items()} | extras
