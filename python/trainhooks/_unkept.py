"""The hook that names an optimiser or a scheduler which steps, and which no checkpoint holds."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

from ._kept import Kept, holdings
from ._values import loaded


def with_subclasses(base: type) -> set[type]:
    return {base}.union(*map(with_subclasses, base.__subclasses__()))


class UnkeptHook:
    """A kept object can reach its optimiser in any way, a closure included. So one also counts as
    kept if its `state_dict` has been called before its first step, as the restore does."""

    def __init__(self, kept: Mapping[str, Kept], undo: contextlib.ExitStack) -> None:
        self.kept, self.undo = kept, undo
        self.known: set[int] = set()
        self.named: set[type] = set()

    def watch(self, base: type, method: str, note: Callable[[Any], None]) -> None:
        def watched(call: Any) -> Any:
            @functools.wraps(call)
            def noting(part: Any, /, *arguments: Any, **named: Any) -> Any:
                note(part)
                return call(part, *arguments, **named)

            return noting

        for kind in with_subclasses(base):
            if callable(call := vars(kind).get(method)):
                setattr(kind, method, watched(call))
                self.undo.callback(setattr, kind, method, call)

    def know(self, part: Any) -> None:
        """With what steps inside it: a wrapper's optimiser, or the schedulers of a sequence."""
        self.known.add(id(part))
        if isinstance(part, loaded("torch").optim.Optimizer):
            self.known.update(map(id, vars(part).values()))
        for inner in getattr(part, "_schedulers", ()):
            self.know(inner)

    def begin(self, run: Any) -> None:
        torch = loaded("torch")
        if not torch or not run.options["dir"] or run.options["read_only"]:
            return

        def note_step(part: Any, *_: object) -> None:
            if id(part) not in self.known and not getattr(part, "_is_initial", False):
                self.name_if_unkept(run, part)

        note = note_step
        if loaded("torch._dynamo"):  # a compiled step must not trace it
            note = torch.compiler.disable(note)
        schedulers = torch.optim.lr_scheduler.LRScheduler
        self.watch(torch.optim.Optimizer, "state_dict", self.know)
        self.watch(schedulers, "state_dict", self.know)
        self.watch(schedulers, "step", note)
        hook = loaded("torch.optim.optimizer").register_optimizer_step_pre_hook(note)
        self.undo.callback(hook.remove)

    def name_if_unkept(self, run: Any, part: Any) -> None:
        """Once for each class, since an inner loop may build an optimiser in every step."""
        if type(part) in self.named:
            return
        is_kept = any(
            each is part for kept in self.kept.values() for _, each in holdings(kept.value)
        )
        self.know(part)
        if not is_kept:
            self.named.add(type(part))
            role = "optimizer" if hasattr(part, "param_groups") else "scheduler"
            run.warn(
                f"the {role} {type(part).__name__} takes steps but was not kept, so a resume would "
                f"start it afresh; call run.keep({role}=...) before the loop"
            )
