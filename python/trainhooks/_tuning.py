"""The hook that records what optimisers and schedulers were built with, and applies a change."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ._kept import Kept
from ._memory import Sharing
from ._ranks import Comm
from ._retuning import retune
from ._settings import (
    Snapshot,
    as_built,
    find_parts,
    functions_of,
    hyperparameters,
    is_optimizer,
    remember,
)
from ._state import ordinary_mode
from ._tree import Decoder, Finder, dump


def decoded(trees: Iterable[Any]) -> dict[str, Snapshot]:
    decoder = Decoder("", {}, {}, Sharing())
    return {name: each for tree in trees if tree for name, each in decoder.decode(tree).items()}


class TuningHook:
    """The restore brings the old settings back, so they are read before it and mended after it.
    Whether a change may go through is for the core to say, at the first step."""

    def __init__(
        self, kept: Mapping[str, Kept], comm: Comm | None, undo: contextlib.ExitStack
    ) -> None:
        self.kept, self.comm, self.undo = kept, comm, undo
        self.parts: dict[str, Any] = {}
        self.loaded: set[int] = set()
        self.has_begun = False

    def begin(self, run: Any) -> None:
        self.has_begun = True
        known = set(map(id, self.parts.values()))
        for name, (kept, part) in find_parts(self.kept.values()).items():
            if id(part) in known:
                continue
            built, self.parts[name] = as_built(part), part
            kept.built = Finder(kept.name).encode(decoded([kept.built]) | {name: built})
            run.parameters(**{name: hyperparameters(built)})
            self.undo.callback(remember, part, built)
            if is_optimizer(part) and part is kept.value:
                self.loaded.add(id(part))
            elif hasattr(part, "_optimizer_load_state_dict_post_hooks"):
                hook = part.register_load_state_dict_post_hook(self.note_load)
                self.undo.callback(hook.remove)

    def note_load(self, optimizer: Any) -> None:
        self.loaded.add(id(optimizer))

    def settings_in(self, field: str) -> dict[str, Snapshot]:
        """Shared state is rank 0's, and so are its settings."""
        shared = [getattr(kept, field) for kept in self.kept.values() if not kept.per_rank]
        if self.comm and self.comm.ranks > 1:
            shared = json.loads(self.comm.text_of_first(dump(shared)))
        return decoded([*(getattr(kept, field) for kept in self.kept.values()), *shared])

    def family_of(self, name: str) -> dict[str, Any]:
        """An optimiser, and then all that schedules it."""
        optimizer = self.parts[name]
        members = [
            each
            for part in self.parts.values()
            if not is_optimizer(part) and getattr(part, "optimizer", None) is optimizer
            for each in (part, *functions_of(part))
        ]
        ids = set(map(id, members))
        return {name: optimizer} | {
            key: part for key, part in self.parts.items() if id(part) in ids
        }

    def ready(self, run: Any) -> None:
        built = self.settings_in("built")
        before = built | self.settings_in("built_before")
        for name, part in self.parts.items():
            family = self.family_of(name) if is_optimizer(part) else {}
            if any(hyperparameters(before[key]) != hyperparameters(built[key]) for key in family):
                with ordinary_mode():
                    retune(family, before, built, id(part) in self.loaded)
