"""What kept optimisers and schedulers were built with, and which of that is a hyperparameter."""

import collections
import contextlib
import functools
import math
import types
import weakref
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from ._kept import Kept, holdings
from ._values import loaded, plain
from ._zero import is_zero

# One optimiser or scheduler at one time, in numbers, text and containers. It has a "type". An
# optimiser has "groups" and "defaults", and a scheduler "values" and its functions' "arguments".
Snapshot = dict[str, Any]

# These choose a kernel, and with it the form of the saved state.
NO_SETTINGS = {"params", "param_names", "foreach", "fused", "capturable", "differentiable"}
# A scheduler's progress, and what it derives from other settings.
PROGRESS = {
    *("last_epoch", "_step_count", "_last_lr", "_get_lr_called_within_step", "_is_initial"),
    *("T_cur", "T_i", "best", "num_bad_epochs", "cooldown_counter", "mode_worse"),
    *("base_lrs", "base_values", "default_min_lr", "use_beta1", "verbose"),
}
BY_GROUP = {"min_lrs", "max_lrs", "base_momentums", "max_momentums"}
MOST_NAMED_GROUPS = 256

# By an object's id: as it was built, and as the last run of this process left it.
earlier: dict[int, tuple[Snapshot, Snapshot]] = {}


def is_optimizer(value: object) -> bool:
    return isinstance(value, loaded("torch").optim.Optimizer)


def is_torch_scheduler(value: object) -> bool:
    return isinstance(value, loaded("torch").optim.lr_scheduler.LRScheduler)


def is_scheduler(value: object) -> bool:
    """Other libraries' are told from a trainer, which also holds an optimiser, by their names."""
    is_named_so = any("schedule" in kind.__name__.lower() for kind in type(value).__mro__)
    return is_named_so and is_optimizer(getattr(value, "optimizer", None))


def functions_of(scheduler: Any) -> list[Any]:
    """Its callable objects, whose attributes its `load_state_dict` overwrites."""
    given = [*getattr(scheduler, "lr_lambdas", ()), getattr(scheduler, "_scale_fn_custom", None)]
    bare = (types.FunctionType, types.MethodType, functools.partial)
    return [each for each in given if hasattr(each, "__dict__") and not isinstance(each, bare)]


def find_parts(all_kept: Iterable[Kept]) -> dict[str, tuple[Kept, Any]]:
    """Each optimiser, scheduler and callable object of one, once, with what keeps it. It has the
    name that reaches it most directly."""
    if not loaded("torch"):
        return {}
    places = [(path, kept, each) for kept in all_kept for path, each in holdings(kept.value)]
    found: dict[int, tuple[str, Kept, Any]] = {}
    for path, kept, each in sorted(places, key=lambda place: bool(place[0]) + place[0].count(".")):
        name = f"{kept.name}.{path}".removesuffix(".").replace("._schedulers.", ".")
        if is_optimizer(each) or is_scheduler(each):
            found.setdefault(id(each), (name, kept, each))
        for index, function in enumerate(functions_of(each) if is_scheduler(each) else ()):
            found.setdefault(id(function), (f"{name}.function{index or ''}", kept, function))
    return {name: (kept, each) for name, kept, each in found.values()}


def plain_copy(value: Any) -> Any:
    """Raises TypeError for what is no number, text or container of those."""
    if hasattr(type(value), "tolist") and math.prod(getattr(value, "shape", (0,))) == 1:
        value = plain(value.reshape(()))
    if type(value) in (type(None), bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(plain_copy, value))
    if type(value) in (dict, collections.Counter):
        return type(value)({plain_copy(key): plain_copy(each) for key, each in value.items()})
    raise TypeError


def plain_entries(entries: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for key, each in entries.items():
        with contextlib.suppress(TypeError):
            if key not in NO_SETTINGS:
                found[key] = plain_copy(each)
    return found


def snapshot(part: Any) -> Snapshot:
    kind = type(part.optim if is_zero(part) else part).__name__
    if is_optimizer(part):
        groups = list(map(plain_entries, part.param_groups))
        return {"type": kind, "groups": groups, "defaults": plain_entries(part.defaults)}
    arguments: dict[str, Any] = {}
    for function in getattr(part, "lr_lambdas", ()):
        arguments = plain_entries(getattr(function, "keywords", {})) | arguments
    return {"type": kind, "values": plain_entries(vars(part)), "arguments": arguments}


def with_edits(built: Any, left: Any, now: Any) -> Any:
    """`built`, with what has been set since a run left the object."""
    if now == left:
        return built
    if type(built) is type(left) is type(now) is dict:
        return built | {
            key: with_edits(built.get(key, each), left[key], each) if key in left else each
            for key, each in now.items()
        }
    if type(built) is type(left) is type(now) is list and len(built) == len(left) == len(now):
        return list(map(with_edits, built, left, now))
    return now


def as_built(part: Any) -> Snapshot:
    """A notebook can give a run the objects that an earlier run has trained with."""
    now = snapshot(part)
    built: Snapshot = with_edits(*earlier[id(part)], now) if id(part) in earlier else now
    return built


def remember(part: Any, built: Snapshot) -> None:
    with contextlib.suppress(TypeError):  # it takes no weak reference
        if id(part) not in earlier:
            weakref.finalize(part, earlier.pop, id(part), None)
        earlier[id(part)] = built, snapshot(part)


def ratio(top: float, bottom: float) -> float:
    """Rounded, so that it is the setting that both were made with."""
    return float(f"{top / bottom:.12g}") if bottom else math.inf


def group_settings(group: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(group)
    if "initial_lr" in settings:
        settings["lr"] = settings.pop("initial_lr")
    if group.keys() >= {"initial_lr", "max_lr", "min_lr"}:  # OneCycleLR derives all from its peak
        settings["lr"] = group["max_lr"]
        settings["div_factor"] = ratio(group["max_lr"], group["initial_lr"])
        settings["final_div_factor"] = ratio(group["initial_lr"], settings.pop("min_lr"))
    return settings


def by_group(key: str, values: list[Any]) -> dict[str, Any]:
    """The bare name is always there, so that groups which begin to differ are a change."""
    if all(each == values[0] for each in values):
        return {key: values[0]} if values else {}
    if len(values) > MOST_NAMED_GROUPS:
        return {key: f"by group, checksum {zlib.crc32(repr(values).encode()):08x}"}
    return {key: "by group"} | {f"{index}.{key}": each for index, each in enumerate(values)}


def hyperparameters(built: Snapshot) -> dict[str, Any]:
    found = {"type": built["type"], **built.get("arguments", {})}
    groups = list(map(group_settings, built.get("groups", ())))
    for key in dict.fromkeys(key for group in groups for key in group):
        found |= by_group(key, [group.get(key) for group in groups])
    for key, each in built.get("values", {}).items():
        if key in BY_GROUP and isinstance(each, list):
            found |= by_group(key.removesuffix("s"), each)
        elif key == "_schedule_phases":
            found["pct_start"] = ratio(each[0]["end_step"] + 1, built["values"]["total_steps"])
            found["three_phase"] = len(each) == 3
        elif key not in PROGRESS:
            is_counter = isinstance(each, collections.Counter)
            found[key.lstrip("_")] = sorted(each.elements()) if is_counter else each
    return found
