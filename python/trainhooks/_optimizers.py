"""Kept torch optimisers and schedulers. Their `load_state_dict` alone loses too much."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._core import Error
from ._forms import is_dense
from ._kept import NEEDS_SAME_RANKS, Kept, KeptObject, Structure
from ._late import Guard, is_unshared
from ._shards import sharded_as
from ._tensors import SavedByName
from ._tree import Finder, full_name
from ._values import is_tensor, loaded


def weights_of(groups: Any) -> list[Any]:
    return [weight for group in groups for weight in group["params"]]


class KeptOptimizer(KeptObject):
    """If it was given weights after `keep`, its structure names those of each group."""

    rescaling = NEEDS_SAME_RANKS  # if it differed between the ranks, each had only a part

    def __init__(self, name: str, value: Any, others: Mapping[str, Kept]) -> None:
        super().__init__(name, value, others)
        self.first_weights = {id(each): each for each in weights_of(value.param_groups)}

    def kept_parameters(self) -> dict[str, Any]:
        return {
            full_name(kept.name, name): each
            for kept in self.others.values()
            for name, each in kept.parameters().items()
        }

    def encode(self, state: Any, encoder: Finder) -> Structure:
        structure = super().encode(state, encoder)
        weights = weights_of(self.value.param_groups)
        if any(id(each) not in self.first_weights for each in weights):
            names = {id(each): name for name, each in self.kept_parameters().items()}
            structure["weights"] = [
                [names.get(id(each)) for each in group["params"]]
                for group in self.value.param_groups
            ]
        return structure

    def late_tensors(self, found: Mapping[str, Any], guard: Guard) -> dict[str, Any]:
        if not guard.can_fence(self.value):
            return {}
        return {
            name: each
            for name, each in found.items()
            if name.startswith("state/") and is_tensor(each) and is_unshared(each)
        }

    def place(self, saved: SavedByName, structure: Structure) -> SavedByName:
        self.weights = weights_of(self.value.param_groups)
        if "weights" in structure:
            parameters, own = self.kept_parameters(), iter(self.weights)
            names = [name for group in structure["weights"] for name in group]
            self.weights = [parameters.get(name or "", next(own, None)) for name in names]
        return super().place(saved, structure)

    def model_for(self, name: str) -> Any:
        """A moment is named state/INDEX/KEY, by its weight's place among all groups."""
        match name.split("/"):
            case ["state", index, *_] if index.isdigit() and int(index) < len(self.weights):
                return self.weights[int(index)]
        return None

    def regroup(self, names: list[list[str | None]]) -> None:
        """Gives it the weights that it had, where training has changed them."""
        groups, parameters = self.value.param_groups, self.kept_parameters()
        restored = []
        for index, wanted in enumerate(names):
            own = groups[index]["params"] if index < len(groups) else []
            own = [*own, *[None] * len(wanted)]
            weights = [parameters.get(name or "", own[i]) for i, name in enumerate(wanted)]
            if any(each is None for each in weights):
                raise Error(
                    f'group {index} of "{self.name}" has weights that are in no kept module or '
                    "tensor; keep their module before the optimiser, or add that group to the "
                    "optimiser before the restore"
                )
            if index < len(groups):
                groups[index]["params"][:] = weights
            else:
                groups.append(self.value.defaults | {"params": weights})
                restored.append(weights)
        if restored:
            excuse_repeats(self.value, restored)

    def set_state(self, state: Any, structure: Structure) -> None:
        if "weights" in structure:
            self.regroup(structure["weights"])
        super().set_state(state, structure)


@contextlib.contextmanager
def faithful_optimizers() -> Iterator[None]:
    """Mends torch's own `load_state_dict` during a restore. That reaches the optimisers which a
    kept object holds, and loads by itself."""
    if not loaded("torch"):
        yield
        return
    base = loaded("torch").optim.Optimizer
    load = base.load_state_dict
    base.load_state_dict = lambda self, state_dict: load_faithfully(load, self, state_dict)
    try:
        yield
    finally:
        base.load_state_dict = load


def load_faithfully(load: Callable[[Any, Any], None], optimizer: Any, state: Any) -> None:
    """Schedulers, wrappers and the program hold the groups and the tensors in them, so those stay
    the same objects."""
    groups, moments = optimizer.param_groups, optimizer.state
    load(optimizer, state)
    saved_groups = state.get("param_groups", ())
    for group, new, saved in zip(groups, optimizer.param_groups, saved_groups, strict=False):
        settings = {key: uncopied(each, saved.get(key)) for key, each in new.items()}
        group.clear()
        group.update(settings)
        for weight, index in zip(group["params"], saved["params"], strict=False):
            if index in state["state"] and weight in optimizer.state:
                undo_casts(optimizer.state[weight], state["state"][index], weight, group)
    if saved_groups and optimizer.state is not moments:
        moments.clear()
        moments.update(optimizer.state)
        vars(optimizer).update(state=moments, param_groups=groups)


def undo_casts(moments: Any, given: Any, weight: Any, group: Any) -> None:
    """`load_state_dict` gives every tensor its weight's type, and garbles text."""
    for key, saved in given.items() if isinstance(given, dict) else ():
        cast = moments.get(key)
        if is_tensor(saved) and is_tensor(cast) and saved.shape == cast.shape:
            moment = sharded_as(weight, saved.to(cast.device))
            moments[key] = laid_out_as(weight, moment) if group.get("fused") else moment
        elif key in moments and not is_tensor(cast):
            moments[key] = saved


def uncopied(copy: Any, given: Any) -> Any:
    """A group's setting, with the tensors that `load_state_dict` was given, not its copies."""
    if type(copy) is type(given) is tuple and len(copy) == len(given):
        return tuple(map(uncopied, copy, given))
    return given if is_tensor(copy) and is_tensor(given) else copy


def laid_out_as(weight: Any, moment: Any) -> Any:
    """A fused step takes a moment's strides to be its weight's, whatever they are."""
    if not is_dense(moment) or moment.shape != weight.shape or moment.stride() == weight.stride():
        return moment
    return (
        loaded("torch").empty_like(weight, dtype=moment.dtype, device=moment.device).copy_(moment)
    )


def excuse_repeats(optimizer: Any, restored: list[list[Any]]) -> None:
    """A program that doesn't know of the restore may add such a group again. It is there already,
    with the settings that it has come to, so that call does nothing."""
    add = optimizer.add_param_group
    expected = [set(map(id, weights)) for weights in restored]

    def add_param_group(param_group: dict[str, Any]) -> None:
        given = param_group["params"]
        items = [given] if is_tensor(given) else list(given)
        weights = {id(each[1] if isinstance(each, tuple) else each) for each in items}
        if weights in expected:
            expected.remove(weights)
        else:
            add(param_group | {"params": items})

    optimizer.add_param_group = add_param_group


class KeptLambdaScheduler(KeptObject):
    """It has a function for each group, which can't be stored. An added group's is found again if
    an earlier group has the same."""

    def encode(self, state: Any, encoder: Finder) -> Structure:
        functions = self.value.lr_lambdas
        return super().encode(state, encoder) | {"functions": list(map(functions.index, functions))}

    def set_state(self, state: Any, structure: Structure) -> None:
        functions = self.value.lr_lambdas
        for first in structure.get("functions", [])[len(functions) :]:
            if first >= len(functions):
                raise Error(
                    f'"{self.name}" had a function for group {len(functions)}, which can\'t be '
                    "stored; append it to lr_lambdas before the restore"
                )
            functions.append(functions[first])
        super().set_state(state, structure)
