"""A kept ZeroRedundancyOptimizer. It is stored as the plain optimiser would be, and each rank
writes and reads only the state of its own weights."""

from collections.abc import Mapping
from typing import Any

from ._core import Error
from ._forms import part_names
from ._kept import Kept, Structure
from ._optimizers import KeptOptimizer, weights_of
from ._shards import whole_shard
from ._tensors import SavedByName
from ._tree import Encoder, Finder, leaves
from ._values import loaded


def is_zero(value: Any) -> bool:
    module = loaded("torch.distributed.optim.zero_redundancy_optimizer")
    return module is not None and isinstance(value, module.ZeroRedundancyOptimizer)


def pairs_of_state(structure: Structure) -> list[Any]:
    """The encoded [index, state] of each weight, as a list that can be changed in place."""
    pairs: list[Any] = dict(structure["state"][1])["state"][1]
    return pairs


def settings_of(group: Mapping[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in group.items() if key not in ("params", "param_names")}


class KeptZero(KeptOptimizer):
    def __init__(self, name: str, value: Any, others: Mapping[str, Kept]) -> None:
        super().__init__(name, value, others)
        if getattr(value, "_overlap_with_ddp", False):
            raise Error(
                f'"{name}" has overlap_with_ddp=True, so its state can\'t be kept; leave that out'
            )

    def own_indices(self) -> dict[int, Any]:
        """This rank's weights, in its own optimiser's order, by their places among all."""
        places = {id(each): i for i, each in enumerate(weights_of(self.value.param_groups))}
        return {places[id(each)]: each for each in weights_of(self.value.optim.param_groups)}

    def get_state(self) -> Any:
        state = loaded("torch").optim.Optimizer.state_dict(self.value)  # its own is a collective
        moments = self.value.optim.state
        own = sorted(self.own_indices().items())
        return state | {"state": {i: moments[each] for i, each in own if each in moments}}

    def encode(self, state: Any, encoder: Finder) -> Structure:
        if not isinstance(encoder, Encoder):
            return super().encode(state, encoder)
        dist, group = loaded("torch.distributed"), self.value.process_group
        pairs: list[Any] = []
        everyone = [pairs] * dist.get_world_size(group)
        try:
            structure = super().encode(state, encoder)
            pairs = pairs_of_state(structure)
        finally:  # the other ranks wait here
            dist.all_gather_object(everyone, pairs, group)
        pairs[:] = sorted((pair for own in everyone for pair in own), key=lambda pair: pair[0])
        for name, part in encoder.parts.items():
            if name.startswith("state/"):
                encoder.parts[name] = whole_shard(part)
        return structure

    def place(self, saved: SavedByName, structure: Structure) -> SavedByName:
        pairs, own = pairs_of_state(structure), self.own_indices()
        pairs[:] = [pair for pair in pairs if pair[0] in own]
        super().place(saved, structure)
        return {
            part: saved[part]
            for name, _, form in leaves(structure["state"])
            for part in part_names(name, form)
        }

    def set_state(self, state: Any, structure: Structure) -> None:
        groups, inner = self.value.param_groups, self.value.optim
        sizes = [
            [len(group["params"]) for group in each] for each in (state["param_groups"], groups)
        ]
        if sizes[0] != sizes[1]:
            raise Error(
                f'"{self.name}" has groups of {sizes[0]} weights in the checkpoint, and of '
                f"{sizes[1]} in the program; give it the same groups before the restore"
            )
        for group, saved in zip(groups, state["param_groups"], strict=True):
            group.update(settings_of(saved))
        own_groups = zip(inner.state_dict()["param_groups"], groups, strict=True)
        moments = [state["state"].get(index) for index in self.own_indices()]
        inner.load_state_dict(
            {
                "state": {i: each for i, each in enumerate(moments) if each is not None},
                "param_groups": [own | settings_of(group) for own, group in own_groups],
            }
        )
