"""Gradients that no optimiser step has used yet, as between the updates of an accumulation."""

import contextlib
import functools
import io
from collections.abc import Iterable, Mapping
from typing import Any

from ._forms import describe, is_dense, is_lazy
from ._kept import Kept, Structure, check_fits, holdings
from ._memory import Sharing
from ._optimizers import weights_of
from ._ranks import Comm
from ._settings import is_optimizer
from ._state import Keeper, Provider, has_loss_scaler
from ._tensors import SavedByName
from ._tree import Decoder, Finder, full_name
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
        if is_tensor(each) and each.is_leaf and not hasattr(each, "device_mesh"):
            found.setdefault(id(each), (name, each))
    return dict(found.values())


def is_unused(gradient: Any) -> bool:
    if gradient is None or gradient.is_inference():
        return False
    return bool(getattr(gradient, USED, None) != gradient._version)


def mark_used(weights: Iterable[Any]) -> None:
    for weight in weights:
        gradient = weight.grad
        if gradient is not None and not gradient.is_inference():
            setattr(gradient, USED, gradient._version)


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


def mean_of(shares: list[Gradients]) -> Gradients:
    """What each of another number of ranks takes, so that their average stays the same."""
    means: Gradients = {}
    for name in dict.fromkeys(name for share in shares for name in share):
        parts = [share[name] for share in shares if share.get(name) is not None]
        means[name] = sum(parts[1:], parts[0]) / len(shares) if parts else None
    return means


class KeptGradients(Kept):
    """This rank's, or with a communicator as its value, every rank's in the shared file. Where none
    is pending it adds nothing to a checkpoint."""

    def weights(self) -> dict[str, Any]:
        return named_weights(kept for kept in self.others.values() if kept is not self)

    def get_state(self) -> list[Gradients]:
        torch, own = loaded("torch"), pending_in(self.weights())
        if self.value is None:
            return [own]
        message = io.BytesIO()
        if own:
            torch.save(
                {key: each if each is None else each.cpu() for key, each in own.items()}, message
            )
        return [
            torch.load(io.BytesIO(part), weights_only=True) if part else {}
            for part in self.value.gathered(message.getvalue())
        ]

    def encode(self, state: Any, encoder: Finder) -> Structure:
        return {"state": encoder.encode(state)} if any(state) else {}

    def note_origins(self, state: Any, moved: set[str]) -> None:
        self.origins = {}

    def check(self, saved: SavedByName, structure: Structure) -> None:
        """The weights' own checks say what doesn't fit."""

    def load(self, saved: SavedByName, structure: Structure, sharing: Sharing) -> None:
        shares = Decoder(self.name, saved, {}, Sharing()).decode(structure.get("state")) or [{}]
        rank, ranks = (self.value.rank, self.value.ranks) if self.value else (0, 1)
        own = shares[rank] if len(shares) == ranks else mean_of(shares)
        for name, weight in self.weights().items():
            if name in own and not is_lazy(weight):
                give(name, weight, own[name])
            elif is_unused(weight.grad):  # of a trial pass before the loop, and long since used
                weight.grad = weight.grad.zero_() if weight.grad._is_view() else None


class GradientsHook:
    """Keeps the gradients after all else, and watches which of them optimiser steps use.

    A run without per-rank state can resume on any number of ranks, and must not lose that. So
    unless it has some anyway, rank 0 gathers the gradients."""

    def __init__(
        self, keeper: Keeper, comm: Comm | None, per_rank: bool, undo: contextlib.ExitStack
    ) -> None:
        self.keeper, self.per_rank, self.undo = keeper, per_rank, undo
        self.comm = comm if comm and comm.ranks > 1 and not per_rank else None
        self.has_begun = False
        self.claimed: set[int] = set()
        self.counts: dict[int, int] = {}
        self.strays: list[Any] = []

    def begin(self, run: Any) -> None:
        self.has_begun = True
        kept = self.keeper.kept
        if NAME in kept or run.options["read_only"] or not loaded("torch"):
            return
        if named_weights(each for each in kept.values() if self.per_rank or not each.per_rank):
            gradients = kept[NAME] = KeptGradients(NAME, self.comm, kept)
            run._provide(Provider(gradients, self.keeper), self.per_rank)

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
