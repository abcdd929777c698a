"""A kept tensor, and a kept object with a state of nested containers."""

import random
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from ._core import Error
from ._forms import (
    Form,
    describe,
    fill,
    has_left_layout,
    is_lazy,
    is_plain,
    lent_array,
    lent_tensor,
    part_names,
    take_layout,
)
from ._late import Guard
from ._memory import Sharing, address
from ._placing import can_take, place_tree
from ._random import GlobalRandom
from ._shards import is_sharded
from ._tensors import SavedByName
from ._tree import Decoder, Finder, check_left, outline
from ._values import is_tensor, loaded

# The JSON beside a kept object's tensors. "state" is an object's tree. A module has "extras", the
# tree of its entries that are no tensors, and "forms" for those tensors that need one. "built" has
# the first settings of the optimisers and schedulers in it.
Structure = dict[str, Any]
NEEDS_SAME_RANKS, TAKES_FIRST_RANK, TAKES_ALL_RANKS = range(3)  # th_rescaling
FROM_CHECKPOINT, FROM_WEIGHTS, FROM_PLAIN_WEIGHTS, FROM_OTHER_RANKS, FROM_BROADCAST = range(5)
RESUME_REMEDY = "use the program that wrote it, or another dir"


def check_fits(where: str, saved: Any, own: Any, remedy: str = RESUME_REMEDY) -> None:
    """`saved` is None for a tensor whose form is known only once it is read."""
    if saved is not None and describe(saved) != describe(own):
        raise Error(
            f'tensor "{where}" is {describe(saved)} in the checkpoint, '
            f"and {describe(own)} in the program; {remedy}"
        )


def members(value: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(value, dict):
        return [(key, each) for key, each in value.items() if isinstance(key, str | int)]
    if isinstance(value, list | tuple):
        return enumerate(value)
    return getattr(value, "__dict__", {}).items()


def holdings(value: Any) -> Iterator[tuple[str, Any]]:
    """A kept value, and all with a `state_dict` that it holds in attributes and containers, by
    their paths. What is inside a module or an optimiser is for that to tell."""
    torch = loaded("torch")
    found, seen = [("", value)], {id(value)}
    for path, holder in found:
        yield path, holder
        if isinstance(holder, torch.nn.Module | torch.optim.Optimizer):
            continue
        for key, each in members(holder):
            can_hold = isinstance(each, dict | list | tuple) or hasattr(type(each), "state_dict")
            if can_hold and id(each) not in seen:
                seen.add(id(each))
                found.append((f"{path}.{key}".removeprefix("."), each))


class Kept:
    """One kept object. Each method asks it for its state equally often on every rank, whatever
    that rank finds, since asking may be a collective."""

    is_weights = False
    per_rank = False
    rank, ranks = 0, 1
    rescaling = TAKES_FIRST_RANK

    def __init__(self, name: str, value: Any, others: Mapping[str, "Kept"]) -> None:
        self.name = name
        self.value = value
        self.others = others
        self.origins: dict[str, object] | None = None
        # What its optimisers and schedulers were built with, encoded: now, and in the checkpoint.
        self.built: Any = None
        self.built_before: Any = None
        self.origin = FROM_CHECKPOINT  # of what is being restored
        self.of_other_ranks: list[tuple[SavedByName, Structure]] = []  # with TAKES_ALL_RANKS

    def get_state(self) -> Any:
        raise NotImplementedError

    def encode(self, state: Any, encoder: Finder) -> Structure:
        raise NotImplementedError

    def check(self, saved: SavedByName, structure: Structure) -> None:
        """Raises if `load` would refuse. Changes nothing."""
        raise NotImplementedError

    def place(self, saved: SavedByName, structure: Structure) -> SavedByName:
        """Sets where tensors are to be read to, and returns all that this rank needs. It changes
        nothing, since an older checkpoint may be tried after this one."""
        return saved

    def load(self, saved: SavedByName, structure: Structure, sharing: Sharing) -> None:
        raise NotImplementedError

    def frozen_names(self) -> Container[str]:
        """Those of its tensors that training is not expected to change."""
        return ()

    def late_tensors(self, found: Mapping[str, Any], guard: Guard) -> dict[str, Any]:
        """Those of its tensors that may be copied while the next step runs."""
        return {}

    def parameters(self) -> dict[str, Any]:
        """The tensors that an optimiser might be given, by name."""
        return {}

    def tensors_in(self, state: Any) -> dict[str, Any]:
        finder = Finder(self.name)
        self.encode(state, finder)
        return finder.found

    def note_origins(self, state: Any, moved: set[str]) -> None:
        """Notes where its tensors are, as the launch's training begins."""
        found = self.tensors_in(state)
        self.origins = {name: address(each) for name, each in found.items() if name not in moved}


class KeptTensor(Kept):
    """A tensor or an array."""

    is_weights = True

    def __init__(self, name: str, value: Any, others: Mapping[str, Kept]) -> None:
        super().__init__(name, value, others)
        self.required_grad = getattr(value, "requires_grad", False)

    def get_state(self) -> Any:
        return self.value

    def parameters(self) -> dict[str, Any]:
        return {"": self.value}

    def frozen_names(self) -> Container[str]:
        torch = loaded("torch")
        is_parameter = torch and isinstance(self.value, torch.nn.Parameter)
        return [""] if is_parameter and not self.value.requires_grad else []

    def place(self, saved: SavedByName, structure: Structure) -> SavedByName:
        form = structure.get("forms", {}).get("", {})
        if is_plain(form) and can_take(self.value, saved[""]):
            saved[""].values = None if has_left_layout(self.value, form) else self.value
        return saved

    def encode(self, state: Any, encoder: Finder) -> Structure:
        form = encoder.add("", state)
        structure: Structure = {"forms": {"": form}} if form else {}
        if getattr(state, "requires_grad", False) != self.required_grad:
            structure["requires_grad"] = {"": state.requires_grad}
        return structure

    def lent(self, saved: SavedByName, structure: Structure) -> tuple[Any, Form]:
        form = structure.get("forms", {}).get("", {})
        if set(saved) != set(part_names("", form)):
            raise Error(
                f'"{self.name}" is a single tensor in the program, and not in the checkpoint; '
                + RESUME_REMEDY
            )
        return (lent_tensor if is_tensor(self.value) else lent_array)("", form, saved), form

    def may_change_form(self, form: Form) -> bool:
        if not is_tensor(self.value) or is_sharded(self.value):
            return False
        is_parameter = isinstance(self.value, loaded("torch").nn.Parameter)
        return is_lazy(self.value) or ("moved" in form and "kind" not in form and not is_parameter)

    def check(self, saved: SavedByName, structure: Structure) -> None:
        values, form = self.lent(saved, structure)
        if not self.may_change_form(form):
            check_fits(self.name, values, self.value)

    def load(self, saved: SavedByName, structure: Structure, sharing: Sharing) -> None:
        self.check(saved, structure)
        values, form = self.lent(saved, structure)
        if is_lazy(values):
            return
        if is_lazy(self.value):
            self.value.materialize(values.shape)
        if describe(values) == describe(self.value) and not has_left_layout(self.value, form):
            fill(self.value, values)
        else:
            take_layout(self.value, "", form, saved)
        for requires_grad in structure.get("requires_grad", {}).values():
            self.value.requires_grad_(requires_grad)
        sharing.restored[self.name] = self.value
        self.note_origins(self.value, {""} if "moved" in form else set())


class KeptObject(Kept):
    """Anything whose state is nested containers."""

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
        bits = getattr(value, "bit_generator", value)  # `keep` has refused all else
        return lambda: bits.state, lambda state: setattr(bits, "state", state)

    def get_state(self) -> Any:
        return self.accessors()[0]()

    def set_state(self, state: Any, structure: Structure) -> None:
        self.accessors()[1](state)
        if isinstance(self.value, GlobalRandom):
            self.value.is_of_other_ranks = self.origin == FROM_OTHER_RANKS

    def encode(self, state: Any, encoder: Finder) -> Structure:
        return {"state": encoder.encode(state)}

    def check(self, saved: SavedByName, structure: Structure) -> None:
        if not saved and not structure:
            raise Error(f'the checkpoint has nothing named "{self.name}"; {RESUME_REMEDY}')
        if "state" not in structure:
            raise Error(
                f'"{self.name}" was another kind of object when the checkpoint was written; '
                + RESUME_REMEDY
            )

    def model_for(self, name: str) -> Any:
        """For a tensor that it has yet to make: the weight that it is sharded like, if known."""
        return None

    def place(self, saved: SavedByName, structure: Structure) -> SavedByName:
        live = self.tensors_in(self.get_state())
        weights = (each for kept in self.others.values() for each in kept.parameters().values())
        place_tree(structure.get("state"), saved, live, self.model_for, weights)
        return saved

    def load(self, saved: SavedByName, structure: Structure, sharing: Sharing) -> None:
        live = self.tensors_in(self.get_state())
        try:
            decoder = Decoder(self.name, saved, live, sharing)
            state = decoder.decode(structure["state"])
            given = dict(outline(state, self.name))
            self.set_state(state, structure)
            decoder.fill_again()
        finally:
            left = self.get_state()
        if not isinstance(self.value, GlobalRandom):  # which takes only the devices that it finds
            check_left(given, dict(outline(left, self.name)))
        self.note_origins(left, decoder.moved)
