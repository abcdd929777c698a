"""What `run.keep` takes, as providers for the core."""

import contextlib
import ctypes
import gc
import json
import os
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Literal

from . import _core
from ._containers import KeptContainer, is_container
from ._forms import lent_array, lent_tensor
from ._kept import Kept, KeptObject, KeptTensor, Structure, holdings
from ._memory import Sharing
from ._metrics import Counts, KeptCounts, metrics_in
from ._modules import KeptModule, saved_forms
from ._optimizers import KeptLambdaScheduler, KeptOptimizer, faithful_optimizers
from ._tensors import Saved, SavedByName, address_of, code_of, copy_out
from ._tree import Decoder, Encoder, dump
from ._values import choose, is_array, is_tensor, loaded
from ._weights import Transfer

STRUCTURE = ".structure"
FROM_CHECKPOINT, FROM_WEIGHTS, FROM_PLAIN_WEIGHTS = range(3)  # th_origin


def kept_kind(value: object) -> type[Kept]:
    torch = loaded("torch")
    if is_tensor(value) or is_array(value):
        return KeptTensor
    if torch and isinstance(value, torch.nn.Module):
        return KeptModule
    if torch and isinstance(value, torch.optim.Optimizer):
        return KeptOptimizer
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


def split_saved(items: list[Any]) -> tuple[SavedByName, Structure]:
    saved = {item[0]: Saved(*item) for item in items}
    text = saved.pop(STRUCTURE, None)
    structure = json.loads(bytes(text.data)) if text else {}
    if isinstance(structure, list):  # an object's state alone, or a module's extras
        structure = {"state": structure[0]} if len(structure) == 1 else {"extras": structure}
    return saved, structure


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


class Keeper:
    """All that one run keeps. `listed` holds what must live while the core saves or restores, and
    the core empties it after each boundary."""

    def __init__(
        self,
        listed: dict[str, Any],
        caught: Callable[[BaseException], str],
        skips_weight: Callable[[str], bool],
    ) -> None:
        self.listed = listed
        self.caught = caught
        self.skips_weight = skips_weight
        self.kept: dict[str, Kept] = {}
        self.transfer: Transfer | None = None

    def sharing(self) -> Sharing:
        found: Sharing = self.listed.setdefault("", Sharing())  # nothing is kept under that name
        return found

    def provider(self, name: str, value: Any, kind: type[Kept] | None = None) -> "Provider":
        kept = (kind or kept_kind(value))(name, value, self.kept)
        kept.tensors_in(kept.get_state())  # what can't be stored is named now, not at a save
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

    def describe(self) -> list[tuple[str, str, tuple[int, ...], int]]:
        state = self.kept.get_state()
        if self.kept.origins is None:
            self.kept.note_origins(state, set())
        encoder = Encoder(self.kept.name, self.kept.origins or {}, self.keeper.sharing())
        structure = self.kept.encode(state, encoder)
        if self.kept.built:
            structure["built"] = self.kept.built
        parts = encoder.parts
        items = [
            (name, code_of(part), tuple(part.shape), address_of(part))
            for name, part in parts.items()
        ]
        if structure:
            text = dump(structure)
            parts[STRUCTURE] = ctypes.create_string_buffer(text)
            items.append((STRUCTURE, "U8", (len(text),), ctypes.addressof(parts[STRUCTURE])))
        self.keeper.listed[self.kept.name] = parts
        return items

    def judge(self, saved: SavedByName, structure: Structure, origin: int) -> None:
        keeper = self.keeper
        if origin == FROM_CHECKPOINT:
            self.kept.check(saved, structure)
            return
        if keeper.transfer is None:
            is_plain = origin == FROM_PLAIN_WEIGHTS
            keeper.transfer = Transfer(keeper.kept, keeper.skips_weight, is_plain)
        keeper.transfer.offer(self.kept, saved, structure)

    def load(self, saved: SavedByName, structure: Structure) -> None:
        keeper = self.keeper
        keeper.sharing().first_in_storage.clear()
        if keeper.transfer is None:
            self.kept.built_before = structure.get("built")
            self.kept.load(saved, structure, keeper.sharing())
            return
        keeper.transfer.take(self.kept, saved, structure)
        if not keeper.transfer.waiting:
            keeper.transfer = None

    def attempt(self, work: Callable[[], object]) -> object:
        try:
            with ordinary_mode(), without_collections():
                return work()
        except BaseException as error:
            # The frames of its traceback have tensors in memory that the core is about to free.
            traceback.clear_frames(error.__traceback__)
            return self.keeper.caught(error)

    def list(self) -> object:
        return self.attempt(self.describe)

    def copy(self, name: str, destination: memoryview) -> object:
        return self.attempt(lambda: copy_out(self.keeper.listed[self.kept.name][name], destination))

    def check(self, items: Any, origin: int) -> object:
        return self.attempt(lambda: self.judge(*split_saved(items), origin))

    def restore(self, items: Any) -> object:
        with faithful_optimizers():
            return self.attempt(lambda: self.load(*split_saved(items)))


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
    convert = choose("framework", framework, {"torch": lent_tensor, "numpy": lent_array})
    saved, structure = split_saved(_core.read_checkpoint(os.fsencode(path), name, best))
    decoder = Decoder(name, saved, {}, Sharing())
    if "state" in structure:
        return decoder.decode(structure["state"])
    # Here the memory is Python's own, so nothing is only lent.
    tensors = {
        key: convert(key, form, saved) for key, form in saved_forms(saved, structure).items()
    }
    return (
        tensors[""] if "" in tensors else tensors | (decoder.decode(structure.get("extras")) or {})
    )
