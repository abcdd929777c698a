"""What `run.keep` takes, as providers for the core."""

import contextlib
import ctypes
import gc
import json
import os
import re
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Literal

from . import _core
from ._containers import KeptContainer, is_container
from ._devices import Courier
from ._forms import lent_array, lent_tensor
from ._kept import (
    FROM_OTHER_RANKS,
    FROM_PLAIN_WEIGHTS,
    FROM_WEIGHTS,
    TAKES_ALL_RANKS,
    Kept,
    KeptObject,
    KeptTensor,
    Structure,
    holdings,
)
from ._late import Guard
from ._memory import Sharing
from ._metrics import Counts, KeptCounts, metrics_in
from ._modules import KeptModule, saved_forms
from ._optimizers import KeptLambdaScheduler, KeptOptimizer, faithful_optimizers
from ._reading import read
from ._shards import Shard, local_of
from ._tensors import Saved, SavedByName, address_of, code_of
from ._tree import Decoder, Encoder, dump
from ._values import choose, is_array, is_tensor, loaded
from ._weights import Transfer
from ._zero import KeptZero, is_zero

STRUCTURE = ".structure"
OTHER_RANK = re.compile(r"rank-(\d+)/(.*)", re.DOTALL)


def kept_kind(value: object) -> type[Kept]:
    torch = loaded("torch")
    if is_tensor(value) or is_array(value):
        return KeptTensor
    if torch and isinstance(value, torch.nn.Module):
        return KeptModule
    if torch and isinstance(value, torch.optim.Optimizer):
        return KeptZero if is_zero(value) else KeptOptimizer
    if is_container(value):
        return KeptContainer
    return KeptLambdaScheduler if hasattr(value, "lr_lambdas") else KeptObject


def has_loss_scaler(value: Any) -> bool:
    """Whether it is an enabled GradScaler, or holds one."""
    torch = loaded("torch")
    if not torch:
        return False
    parts = [*getattr(value, "__dict__", {}).values(), *(each for _, each in holdings(value))]
    return any(isinstance(each, torch.amp.GradScaler) and each.is_enabled() for each in parts)


def split_saved(saved: SavedByName) -> tuple[SavedByName, Structure]:
    text = saved.pop(STRUCTURE, None)
    structure = json.loads(bytes(text.data)) if text else {}
    if isinstance(structure, list):  # an object's state alone, or a module's extras
        structure = {"state": structure[0]} if len(structure) == 1 else {"extras": structure}
    return saved, structure


def by_name(items: list[Any]) -> SavedByName:
    return {item[0]: Saved(*item) for item in items}


def take_other_ranks(saved: SavedByName) -> list[tuple[SavedByName, Structure]]:
    """Takes the tensors of other ranks out of `saved`. A rank that had none has an empty place."""
    ranks: dict[int, SavedByName] = {}
    for name in list(saved):
        if found := OTHER_RANK.fullmatch(name):
            ranks.setdefault(int(found[1]), {})[found[2]] = saved.pop(name)
    return [split_saved(ranks.get(rank, {})) for rank in range(1, max(ranks, default=0) + 1)]


@contextlib.contextmanager
def ordinary_mode() -> Iterator[None]:
    """A restore can come inside an evaluation, and what it makes must be fit for training."""
    torch = loaded("torch")
    if not torch:
        yield
        return
    with torch.inference_mode(False), torch.no_grad():
        yield
    torch.clear_autocast_cache()  # it has casts of the weights as they were


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """A large state takes many short-lived containers. They would set off the garbage collector,
    and one full pass over torch's objects takes longer than the rest of a save."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Held(dict[str, Any]):
    """A dict that can have a weak reference."""


class Keeper:
    """All that one run keeps. `listed` holds what must live while the core saves or restores, and
    the core empties it after each boundary."""

    def __init__(
        self,
        listed: dict[str, Any],
        caught: Callable[[BaseException], str],
        skips_weight: Callable[[str], bool],
        guard: Guard,
    ) -> None:
        self.guard = guard
        self.courier = Courier()
        self.listed = listed
        self.caught = caught
        self.skips_weight = skips_weight
        self.kept: dict[str, Kept] = {}
        self.transfer: Transfer | None = None

    def sharing(self) -> Sharing:
        found: Sharing = self.listed.setdefault("", Sharing())  # nothing is kept under that name
        return found

    def late(self) -> list[Any]:
        """The listed tensors that may be copied late."""
        found: list[Any] = self.listed.setdefault("/", [])  # nor under that one
        return found

    def guard_late_tensors(self) -> None:
        self.guard.stand(self.late(), dict(self.listed))

    def provider(self, name: str, value: Any, kind: type[Kept] | None = None) -> "Provider":
        kept = (kind or kept_kind(value))(name, value, self.kept)
        kept.tensors_in(kept.get_state())  # what can't be stored is named now, not at a save
        if isinstance(kept, KeptOptimizer):
            self.guard.watch(value)
        self.kept[name] = kept
        return Provider(kept, self)

    def counts_provider(self, name: str, value: Any) -> "Provider | None":
        """For the metrics in a kept value, if it has any."""
        if is_container(value) or not metrics_in(value):  # a container's are kept by themselves
            return None
        return self.provider(f"trainhooks.metrics/{name}", Counts(value), KeptCounts)


class Provider:
    """The core calls these. Each returns a message in place of raising."""

    def __init__(self, kept: Kept, keeper: Keeper) -> None:
        self.kept = kept
        self.keeper = keeper
        self.uncopied: Any = None  # the listed tensors that the core can't reach, while they live
        self.offered: tuple[SavedByName, Structure] = {}, {}  # from `check` until `restore`

    def describe(self) -> list[tuple[Any, ...]]:
        kept, keeper = self.kept, self.keeper
        keeper.guard.fence()
        state = kept.get_state()
        if kept.origins is None:
            kept.note_origins(state, set())
        encoder = Encoder(kept.name, kept.origins or {}, keeper.sharing())
        structure = kept.encode(state, encoder)
        if kept.built:
            structure["built"] = kept.built
        frozen, late = kept.frozen_names(), kept.late_tensors(encoder.found, keeper.guard)
        keeper.late().extend(late.values())
        items: list[tuple[Any, ...]] = []
        uncopied = Held()
        for name, part in encoder.parts.items():
            local, whole, offset = part if isinstance(part, Shard) else (part, (), ())
            address, shape = address_of(local), tuple(local.shape)
            is_late = name in late and local is local_of(late[name])
            items.append(
                (name, code_of(local), shape, whole, offset, address, name in frozen, is_late)
            )
            if not address:  # an alias, which no guard watches
                uncopied[name] = local.detach() if is_late else local
        if structure:
            text = encoder.parts[STRUCTURE] = ctypes.create_string_buffer(dump(structure))
            items.append((STRUCTURE, "U8", (len(text) - 1,), (), (), ctypes.addressof(text)))
        keeper.courier.expect(list(uncopied.values()))
        keeper.listed[kept.name] = encoder.parts, uncopied
        self.uncopied = weakref.proxy(uncopied)
        return items

    def judge(self, items: Any, origin: int) -> None:
        kept, keeper, saved = self.kept, self.keeper, by_name(items)
        is_of_all = origin == FROM_OTHER_RANKS and kept.rescaling == TAKES_ALL_RANKS
        kept.origin, kept.of_other_ranks = origin, take_other_ranks(saved) if is_of_all else []
        self.offered = split_saved(saved)
        if origin not in (FROM_WEIGHTS, FROM_PLAIN_WEIGHTS):
            keeper.transfer = None
            kept.check(*self.offered)
            return
        if keeper.transfer is None or kept.name in keeper.transfer.waiting:  # or an older one's
            is_plain = origin == FROM_PLAIN_WEIGHTS
            keeper.transfer = Transfer(keeper.kept, keeper.skips_weight, is_plain)
        keeper.transfer.offer(kept, *self.offered)

    def fetch(self, source: object) -> None:
        kept, transfer = self.kept, self.keeper.transfer
        needed = transfer.place(kept, self.offered[0]) if transfer else kept.place(*self.offered)
        others = [each for saved, _ in kept.of_other_ranks for each in saved.values()]
        read(source, [*needed.values(), *others])

    def load(self) -> None:
        kept, keeper, (saved, structure) = self.kept, self.keeper, self.offered
        self.offered = {}, {}
        keeper.sharing().first_in_storage.clear()
        if keeper.transfer is None:
            kept.built_before = structure.get("built")
            kept.load(saved, structure, keeper.sharing())
            kept.of_other_ranks = []
            return
        keeper.transfer.take(kept, saved, structure)
        if not keeper.transfer.waiting:
            keeper.transfer = None

    def attempt(self, work: Callable[[], object]) -> object:
        try:
            with ordinary_mode(), without_collections():
                return work()
        except BaseException as error:
            # The frames of its traceback may have tensors in memory that the core is about to free.
            traceback.clear_frames(error.__traceback__)
            return self.keeper.caught(error)

    def list(self) -> object:
        return self.attempt(self.describe)

    def copy(self, name: str, destination: memoryview) -> object:
        """For a late tensor this runs on another thread, beside the step."""
        try:
            self.keeper.courier.copy(self.uncopied[name], destination)
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)
            return self.keeper.caught(error)
        return None

    def check(self, items: Any, origin: int) -> object:
        return self.attempt(lambda: self.judge(items, origin))

    def read(self, source: object) -> object:
        return self.attempt(lambda: self.fetch(source))

    def restore(self) -> object:
        with faithful_optimizers():
            return self.attempt(self.load)


def is_address(path: str | os.PathLike[str]) -> bool:
    """Whether a run takes this for a place in a bucket, and not for a local folder."""
    return _core.is_address(os.fsencode(path))


def load_weights(
    path: str | os.PathLike[str],
    name: str = "model",
    *,
    best: bool = False,
    framework: Literal["torch", "numpy"] = "torch",
) -> Any:
    """What was kept under `name`, verified, for use without a run.

    `path` is a checkpoint's folder, or a run's for its newest or `best` checkpoint, on a disk or
    in a bucket. A module gives a dict for its `load_state_dict`, on the CPU, with shards joined.
    """
    convert = choose("framework", framework, {"torch": lent_tensor, "numpy": lent_array})

    def take(items: list[Any], source: object) -> Any:
        saved, structure = split_saved(by_name(items))
        for each in saved.values():
            each.data = each.data and bytearray(each.data)  # a note's is only lent
        read(source, saved.values())
        decoder = Decoder(name, saved, {}, Sharing())
        if "state" in structure:
            return decoder.decode(structure["state"])
        tensors = {
            key: convert(key, form, saved)
            for key, form in saved_forms(saved, structure).items()
            if not (key in saved and saved[key].is_left_out)
        }
        extras = decoder.decode(structure.get("extras")) or {}
        return tensors[""] if "" in tensors else tensors | extras

    with without_collections():
        return _core.read_checkpoint(os.fsencode(path), name, best, take)
