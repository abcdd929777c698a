"""Gradients that no optimiser step has used yet, as between the updates of an accumulation."""

import contextlib
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from ._core import Error
from ._forms import describe, is_dense, is_lazy
from ._kept import (
    FROM_BROADCAST,
    FROM_OTHER_RANKS,
    TAKES_ALL_RANKS,
    Kept,
    Structure,
    check_fits,
    holdings,
)
from ._memory import Sharing
from ._optimizers import weights_of
from ._placing import place_tree
from ._settings import is_optimizer
from ._shards import is_sharded, local_of
from ._state import Keeper, Provider, has_loss_scaler
from ._tensors import SavedByName
from ._tree import Decoder, Finder, full_name
from ._unreduced import give_unreduced, groups_in, unreduced_in
from ._values import is_tensor, loaded

NAME = "trainhooks.gradients"
# An attribute of a gradient: its version when a step used it. Any write gives it a later version.
USED = "_trainhooks_used"

# By the weights' names. None stands for zeros, which an optimiser treats unlike no gradient.
Gradients = dict[str, Any]


def named_weights(all_kept: Iterable[Kept]) -> dict[str, Any]:
    """Each weight once. One that only an optimiser holds is named by its place there."""
    module_type = loaded("torch").nn.Module
    named, numbered = [], []
    for kept in all_kept:
        named += [(full_name(kept.name, key), each) for key, each in kept.parameters().items()]
        for path, holder in () if kept.is_weights else holdings(kept.value):
            place = full_name(kept.name, path)
            if isinstance(holder, module_type):
                named += holder.named_parameters(place)
            elif is_optimizer(holder):
                weights = enumerate(weights_of(holder.param_groups))
                numbered += [(f"{place}/{index}", each) for index, each in weights]
    found: dict[int, tuple[str, Any]] = {}
    for name, each in named + numbered:
        if is_tensor(each) and each.is_leaf:
            found.setdefault(id(each), (name, each))
    return dict(found.values())


def version_of(gradient: Any) -> object:
    """FSDP adds to a DTensor's local tensor, which counts its writes by itself."""
    return gradient._version, local_of(gradient)._version


def is_unused(gradient: Any) -> bool:
    if gradient is None or gradient.is_inference():
        return False
    return bool(getattr(gradient, USED, None) != version_of(gradient))


def mark_used(weights: Iterable[Any]) -> None:
    for weight in weights:
        gradient = weight.grad
        if gradient is not None and not gradient.is_inference():
            setattr(gradient, USED, version_of(gradient))


def pending_in(weights: Mapping[str, Any]) -> Gradients:
    unused = {name: each.grad for name, each in weights.items() if is_unused(each.grad)}
    return {
        name: None if is_dense(each) and not each.any() else each.detach()
        for name, each in unused.items()
    }


def give(name: str, weight: Any, saved: Any) -> None:
    """A gradient that the weight has is filled, since it may be a view of a flat buffer."""
    saved = loaded("torch").zeros_like(weight) if saved is None else saved
    if saved.shape != weight.shape:
        check_fits(f"{NAME}/{name}", saved, weight)
    if is_dense(weight.grad) and describe(weight.grad) == describe(saved):
        weight.grad.copy_(saved)
    else:
        weight.grad = saved.to(weight.device)


def mean_of(shares: list[Gradients], ranks: int) -> Gradients:
    """What each of another number of ranks takes, so that their average stays the same."""
    means: Gradients = {}
    for name in dict.fromkeys(name for share in shares for name in share):
        parts = [share[name] for share in shares if share.get(name) is not None]
        means[name] = sum(parts[1:], parts[0]) / ranks if parts else None
    return means


class KeptGradients(Kept):
    """Its state is a list of one rank's, or in format 1 of every rank's. Where none is pending it
    adds nothing to a checkpoint."""

    rescaling = TAKES_ALL_RANKS

    def weights(self) -> dict[str, Any]:
        return named_weights(kept for kept in self.others.values() if kept is not self)

    def get_state(self) -> list[Gradients]:
        return [pending_in(self.weights())]

    def encode(self, state: Any, encoder: Finder) -> Structure:
        structure = {"state": encoder.encode(state), "ranks": self.ranks} if any(state) else {}
        if unreduced := unreduced_in(groups_in(self.others.values())):
            structure["unreduced"] = encoder.encode(unreduced, "unreduced")
        return structure

    def note_origins(self, state: Any, moved: set[str]) -> None:
        self.origins = {}

    def check(self, saved: SavedByName, structure: Structure) -> None:
        """The weights' own checks say what doesn't fit."""
        is_tied = "unreduced" in structure or any(map(is_sharded, self.weights().values()))
        if self.origin == FROM_OTHER_RANKS and is_tied:
            raise Error(
                "the checkpoint was saved between two updates, with gradients that differ between "
                "its ranks; resume on as many ranks, until a save that follows an update"
            )

    def place(self, saved: SavedByName, structure: Structure) -> SavedByName:
        weights = self.weights()

        def model_for(name: str) -> Any:
            return weights.get(name.partition("/")[2])

        if self.origin == FROM_BROADCAST:
            return {}
        place_tree(structure.get("state"), saved, {}, model_for)
        return saved

    def own_share(self, saved: SavedByName, structure: Structure) -> Gradients:
        everyone = [(saved, structure), *self.of_other_ranks]
        shares = [
            share
            for own, tree in everyone
            for share in Decoder(self.name, own, {}, Sharing()).decode(tree.get("state")) or [{}]
        ]
        if self.origin == FROM_OTHER_RANKS:
            return mean_of(shares, max(tree.get("ranks", len(shares)) for _, tree in everyone))
        if len(shares) in (1, self.ranks):
            return dict(shares[self.rank % len(shares)])
        return mean_of(shares, len(shares))

    def load(self, saved: SavedByName, structure: Structure, sharing: Sharing) -> None:
        if self.origin == FROM_BROADCAST:
            return
        unreduced = Decoder(self.name, saved, {}, Sharing()).decode(structure.get("unreduced"))
        give_unreduced(groups_in(self.others.values()), unreduced or {})
        own = self.own_share(saved, structure)
        for name, weight in self.weights().items():
            if name in own and not is_lazy(weight):
                give(name, weight, own[name])
            elif is_unused(weight.grad):  # of a trial pass before the loop, and long since used
                weight.grad = weight.grad.zero_() if weight.grad._is_view() else None


class GradientsHook:
    """Keeps the gradients after all else, and watches which of them optimiser steps use."""

    def __init__(self, keeper: Keeper, undo: contextlib.ExitStack) -> None:
        self.keeper, self.undo = keeper, undo
        self.has_begun = False
        self.claimed: set[int] = set()
        self.counts: dict[int, int] = {}
        self.strays: list[Any] = []

    def begin(self, run: Any) -> None:
        self.has_begun = True
        kept = self.keeper.kept
        if NAME in kept or run.options["read_only"] or not loaded("torch"):
            return
        has_weights = named_weights(each for each in kept.values() if not each.per_rank)
        if has_weights or named_weights(kept.values()):
            gradients = kept[NAME] = KeptGradients(NAME, None, kept)
            run._provide(Provider(gradients, self.keeper), per_rank=not has_weights)

    def ready(self, run: Any) -> None:
        if NAME not in self.keeper.kept:
            return
        torch, values = loaded("torch"), [kept.value for kept in self.keeper.kept.values()]
        for _, holder in (place for value in values for place in holdings(value)):
            if is_optimizer(holder):
                self.claimed.update(map(id, weights_of(holder.param_groups)))
        note = self.note_step
        if loaded("torch._dynamo"):  # a compiled step must not trace it
            note = torch.compiler.disable(note)
        hook = loaded("torch.optim.optimizer").register_optimizer_step_post_hook(note)
        self.undo.callback(hook.remove)
        if any(map(has_loss_scaler, values)):
            self.watch_scalers(torch.amp.GradScaler)

    def watch_scalers(self, kind: Any) -> None:
        """A scaler that finds an overflow is done with the gradients, and takes no step."""
        step = kind.step

        @functools.wraps(step)
        def watched(scaler: Any, optimizer: Any, *arguments: Any, **named: Any) -> Any:
            result = step(scaler, optimizer, *arguments, **named)
            self.note_step(optimizer)
            return result

        kind.step = watched
        self.undo.callback(setattr, kind, "step", step)

    def note_step(self, optimizer: Any, *_: object) -> None:
        """Any step also ends the wait of weights that no optimiser has. Either their gradients were
        copied to master weights, or nothing will ever use them."""
        weights = weights_of(optimizer.param_groups)
        if self.counts.get(id(optimizer)) != len(weights):
            self.counts[id(optimizer)] = len(weights)
            self.claimed.update(map(id, weights))
            everyone = named_weights(self.keeper.kept.values()).values()
            self.strays = [each for each in everyone if id(each) not in self.claimed]
        mark_used(weights + self.strays)
