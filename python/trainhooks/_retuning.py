"""Gives a restored optimiser and its schedulers the settings that this launch built them with.

Most schedulers derive each rate from the one before, so a new setting can't just be written in.
The schedule is run up to its present place twice, on stand-ins: as it was built before, and as it
is built now. Whatever comes out differently is changed, and the rest stays as it was restored."""

import contextlib
import copy
import types
import warnings
from collections.abc import Mapping
from typing import Any

from ._settings import Snapshot, is_optimizer, is_torch_scheduler, plain_entries, snapshot
from ._values import is_tensor, loaded

Snapshots = Mapping[str, Snapshot]

# A loop or a plateau may have moved these from the schedule, and they then keep that proportion.
SCALED = ("lr", "weight_decay")
# What a setting needs in each weight's state once it is on, which only the first step would make.
NEEDED = {"amsgrad": "max_exp_avg_sq", "centered": "grad_avg", "momentum": "momentum_buffer"}


def stand_ins(parts: Mapping[str, Any], built: Snapshots) -> dict[str, Any]:
    """Copies as they were built, which refer to each other, and have no weights."""
    copies: dict[int, Any] = {}
    for name, part in parts.items():
        start = copy.deepcopy(built[name])
        if is_optimizer(part):
            copies[id(part)] = types.SimpleNamespace(
                param_groups=start["groups"], defaults=start["defaults"], step=None
            )
        else:
            copies[id(part)] = copy.copy(part)
            vars(copies[id(part)]).update(start["values"])
    for each in copies.values():
        for key, held in vars(each).items():
            if type(held) in (list, tuple):
                vars(each)[key] = type(held)(copies.get(id(item), item) for item in held)
            else:
                vars(each)[key] = copies.get(id(held), held)
        refresh(each)
    return {name: copies[id(part)] for name, part in parts.items()}


def refresh(scheduler: Any) -> None:
    if hasattr(scheduler, "_init_scale_fn"):  # CyclicLR binds its settings into a function
        scheduler._init_scale_fn()


def stepped_schedulers(parts: Mapping[str, Any]) -> list[str]:
    """Those that the loop steps, and whose steps depend on nothing but their count."""
    inner = {id(each) for part in parts.values() for each in getattr(part, "_schedulers", ())}
    plateau = loaded("torch").optim.lr_scheduler.ReduceLROnPlateau
    return [
        name
        for name, part in parts.items()
        if is_torch_scheduler(part) and id(part) not in inner and not isinstance(part, plateau)
    ]


def place_of(name: str, values_of: Mapping[str, Any]) -> int:
    """ChainedScheduler counts no steps, and its first scheduler does."""
    values = values_of[name]["values"]
    return int(values["last_epoch"]) if "last_epoch" in values else place_of(f"{name}.0", values_of)


def replayed(parts: Mapping[str, Any], built: Snapshots, now: Snapshots) -> Snapshots:
    copies = stand_ins(parts, built)
    steps = {
        name: place_of(name, now) - place_of(name, built) for name in stepped_schedulers(parts)
    }
    with warnings.catch_warnings(action="ignore"):  # of an optimiser that takes no steps
        for done in range(max(steps.values(), default=0)):
            for name, count in steps.items():
                if done < count:
                    copies[name].step()
    return {
        name: built[name] | {"groups": list(map(plain_entries, copies[name].param_groups))}
        if is_optimizer(part)
        else snapshot(copies[name])
        for name, part in parts.items()
    }


def at_base_rates(built: Snapshots) -> Snapshots:
    """For a schedule that can't be run, whose first rate may say nothing of the later ones."""
    based = copy.deepcopy(built)
    for group in (group for each in based.values() for group in each.get("groups", ())):
        if "initial_lr" in group:
            group["lr"] = group["initial_lr"]
    return based


def written_into(own: Any, value: Any) -> Any:
    """The program and compiled steps hold a setting that is a tensor, so that is filled."""
    if is_tensor(own) and isinstance(value, int | float):
        own.detach().fill_(value)
        return own
    if isinstance(own, list | tuple) and isinstance(value, list | tuple) and len(own) == len(value):
        return type(value)(map(written_into, own, value))
    return value


def retuned(key: str, restored: Any, old: Any, new: Any) -> Any:
    are_numbers = all(isinstance(each, int | float) for each in (restored, old, new))
    if key in SCALED and are_numbers and old and restored != old:
        return new * (restored / old)
    return new


def add_needed_state(optimizer: Any, group: Mapping[str, Any]) -> None:
    for state in (optimizer.state.get(weight, {}) for weight in group["params"]):
        squares = state.get("exp_avg_sq", state.get("square_avg"))
        for setting, key in NEEDED.items():
            is_missing = group.get(setting) and key not in state and is_tensor(squares)
            if is_missing and (setting == "amsgrad") == ("exp_avg_sq" in state):
                state[key] = loaded("torch").zeros_like(squares)


def retune_groups(
    optimizer: Any, now: Snapshot, old: Snapshot, new: Snapshot, follows_schedule: bool
) -> None:
    for index, (group, restored) in enumerate(
        zip(optimizer.param_groups, now["groups"], strict=True)
    ):
        if index < min(len(old["groups"]), len(new["groups"])):
            before, after = old["groups"][index], new["groups"][index]
        else:  # training added it, and it follows the defaults that it took
            before = old["defaults"]
            after = {
                key: each
                for key, each in new["defaults"].items()
                if restored.get(key) == before.get(key)
            }
        for key, each in after.items():
            if key == "lr" and follows_schedule:
                group[key] = written_into(group[key], each)
            elif key not in group or each != before.get(key):
                value = retuned(key, restored.get(key), before.get(key), each)
                group[key] = written_into(group.get(key), value)
        if "initial_lr" in restored and "initial_lr" not in after and "lr" in after:
            base = retuned("lr", restored["initial_lr"], before.get("lr"), after["lr"])
            group["initial_lr"] = written_into(group["initial_lr"], base)  # for a later scheduler
        add_needed_state(optimizer, group)


def retune_scheduler(scheduler: Any, now: Snapshot, old: Snapshot, new: Snapshot) -> None:
    own = vars(scheduler)
    for key, each in new["values"].items():
        before, restored = old["values"].get(key), now["values"].get(key)
        if each != before:
            if key.endswith("_lrs") and isinstance(each, list) and isinstance(restored, list):
                each = each + restored[len(each) :]  # those of groups that training added
            own[key] = written_into(own.get(key), each)
    refresh(scheduler)


def settle(optimizer: Any, schedulers: list[Any]) -> None:
    groups = optimizer.param_groups
    for scheduler in schedulers:
        for group, least in zip(groups, getattr(scheduler, "min_lrs", ()), strict=False):
            if group["lr"] < least:
                group["lr"] = written_into(group["lr"], least)
    for scheduler in schedulers:
        if hasattr(scheduler, "_last_lr"):
            scheduler._last_lr = [copy.deepcopy(group["lr"]) for group in groups]


def retune(parts: Mapping[str, Any], before: Snapshots, built: Snapshots, was_loaded: bool) -> None:
    """`parts` are an optimiser, which comes first, and all that schedules it. `was_loaded` tells
    whether the optimiser was restored too."""
    now = {name: snapshot(part) for name, part in parts.items()}
    (first, optimizer), *others = parts.items()
    stepped = stepped_schedulers(parts)
    old, new, follows_schedule = at_base_rates(before), at_base_rates(built), False
    if stepped:
        # A scheduler of the program's own may need more for a step than a stand-in has.
        with contextlib.suppress(Exception):
            old, new = replayed(parts, before, now), replayed(parts, built, now)
            # Then the restored rate says nothing that the new schedule doesn't.
            follows_schedule = not was_loaded or any(
                built[name]["type"] == "LambdaLR" or built[name]["type"] != before[name]["type"]
                for name in stepped
            )
    if was_loaded or follows_schedule:
        retune_groups(optimizer, now[first], old[first], new[first], follows_schedule)
    for name, scheduler in others:
        retune_scheduler(scheduler, now[name], old[name], new[name])
    settle(optimizer, [scheduler for _, scheduler in others])
