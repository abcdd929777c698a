"""Copies that a program has made of its weights: averages, target networks, master weights.

They are known by their values, so they are looked for before the weights change."""

import collections
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ._core import Error
from ._forms import is_dense
from ._values import is_array, loaded


class Weight(NamedTuple):
    name: str
    tensor: Any
    is_parameter: bool


def comparable(value: Any) -> Any:
    """A tensor in the memory of a tensor or an array of real numbers. Otherwise None. In a program
    without torch it is the array itself."""
    if is_array(value):
        is_real = value.dtype in ("float16", "float32", "float64")
        if not (is_real and value.size and value.flags.writeable) or min((0, *value.strides)) < 0:
            return None
        return loaded("torch").from_numpy(value) if loaded("torch") else value
    is_real = is_dense(value) and value.is_floating_point() and value.itemsize > 1
    return value.detach() if is_real and value.numel() else None


def is_copy(left: Any, right: Any) -> bool:
    """Whether they are equal in the coarser of their types."""
    if is_array(left):
        coarser = min(left.dtype, right.dtype)
        return bool((left.astype(coarser) == right.astype(coarser)).all())
    coarser = max(left.dtype, right.dtype, key=lambda each: loaded("torch").finfo(each).eps)
    first = (0,) * left.ndim
    if left[first].to(coarser).item() != right[first].to(coarser).item():
        return False
    return bool(left.to(coarser).equal(right.to(left.device, coarser)))


def is_varied(tensor: Any) -> bool:
    return bool(tensor.min() != tensor.max())


def is_telling(tensor: Any) -> bool:
    """Zeros and ones are equal to much that is no copy of them."""
    return is_varied(tensor) or tensor.min().item() not in (0, 1)


def shared_ending(left: str, right: str) -> int:
    """The length of `right`, in parts, if `left` ends with them, however they are joined."""
    own, wanted = (re.findall(r"[^\W_]+", each) for each in (left, right))
    return len(wanted) if wanted and own[-len(wanted) :] == wanted else 0


def by_name(name: str, equals: list[Weight]) -> Weight | None:
    best = max(equals, key=lambda weight: shared_ending(name, weight.name))
    return best if shared_ending(name, best.name) else None


def by_order(where: str, count: int, equals: list[Weight]) -> list[Weight]:
    """Of several weights with one value, the ones that `count` nameless copies stand for."""
    parameters = [each for each in equals if each.is_parameter]
    trained = [each for each in parameters if getattr(each.tensor, "requires_grad", True)]
    for choice in (equals, parameters, trained):
        if len(choice) == count:
            return choice
    if len(equals) == 1 and is_telling(comparable(equals[0].tensor)):
        return equals * count
    raise Error(
        f'"{where}" belongs to a copy of the weights that weights_from replaces, and it is not '
        "clear of which one; load the weights with load_state_dict before you make the copy"
    )


class Originals:
    def __init__(self, weights: Iterable[Weight]) -> None:
        self.by_shape = collections.defaultdict(list)
        for weight in weights:
            if comparable(weight.tensor) is not None:
                self.by_shape[tuple(weight.tensor.shape)].append(weight)

    def equal_to(self, tensor: Any) -> list[Weight]:
        alike = self.by_shape.get(tuple(tensor.shape), ())
        return [each for each in alike if is_copy(tensor, comparable(each.tensor))]

    def is_copied(self, equals: Mapping[str, list[Weight]], has_names: bool) -> bool:
        """Two models that were built apart agree in their constants and their fixed buffers. So it
        takes a parameter with varied values to prove a copy, or else all of the parameters."""
        matched = {id(each): each for found in equals.values() for each in found}
        parameters = [
            each for alike in self.by_shape.values() for each in alike if each.is_parameter
        ]
        if any(id(each) in matched and is_varied(each.tensor) for each in parameters):
            return True
        has_all = bool(parameters) and all(id(each) in matched for each in parameters)
        return has_all and (has_names or any(is_telling(each.tensor) for each in parameters))

    def copied_in(self, holder: str, values: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        """Pairs of a copy among `values` and its original."""
        tensors = {name: t for name, each in values.items() if (t := comparable(each)) is not None}
        equals = {name: found for name, each in tensors.items() if (found := self.equal_to(each))}
        named = {name: match for name in equals if (match := by_name(name, equals[name]))}
        if not self.is_copied(equals, bool(named)):
            return []
        nameless = collections.defaultdict(list)
        for name in equals:
            if name not in named:
                nameless[id(equals[name][0])].append(name)
        for names in nameless.values():
            where = f"{holder}/{names[0]}".rstrip("/")
            named.update(zip(names, by_order(where, len(names), equals[names[0]]), strict=True))
        return [(tensors[name], weight.tensor) for name, weight in named.items()]

    def flattened_in(
        self, values: Mapping[str, Any], parameters: list[Any]
    ) -> list[tuple[Any, Any]]:
        """The same, for a copy of all `parameters` in one vector."""
        ends = [0, *itertools.accumulate(math.prod(each.shape) for each in parameters)]
        for vector in map(comparable, values.values()):
            if vector is not None and vector.shape == (ends[-1],) and is_telling(vector):
                pairs = [
                    (vector[ends[i] : ends[i + 1]].reshape(each.shape), each)
                    for i, each in enumerate(parameters)
                ]
                if all(is_copy(piece, comparable(each)) for piece, each in pairs):
                    return pairs
        return []
