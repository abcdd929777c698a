"""An optimiser's state, copied while the next step runs.

Its `step` waits for the copy. So does any other use of such a tensor, since each is of a class that
sees them all until then. A tensor whose memory can be reached in another way is copied at once."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, ClassVar

from ._forms import is_ordinary
from ._shards import local_of
from ._values import loaded

LEAST_BYTES = 16 << 10  # a smaller tensor is copied sooner than it is guarded


@functools.cache
def guarded_class(kind: type) -> type:
    def use(_: type, call: Any, kinds: Any, arguments: Any = (), named: Any = None) -> Any:
        for guard in list(Guard.standing):
            guard.fence()
        return call(*arguments, **(named or {}))

    members = {"__slots__": (), "__module__": __name__, "__torch_function__": classmethod(use)}
    return type(kind.__name__, (kind,), members)


def is_unshared(value: Any) -> bool:
    """Whether no other tensor or array lies in its memory. The storage itself counts as a user."""
    local = local_of(value)
    if not is_ordinary(local) or local.nbytes < LEAST_BYTES or not (local.is_cpu or local.is_cuda):
        return False
    return bool(loaded("torch")._C._storage_Use_Count(local.untyped_storage()._cdata) <= 2)


class Guard:
    standing: ClassVar[list["Guard"]] = []

    def __init__(self, wait: Callable[[], None], undo: contextlib.ExitStack) -> None:
        self.wait, self.undo = wait, undo
        self.has_stepped: dict[int, bool] = {}
        self.kinds: dict[int, tuple[Any, type]] = {}
        self.held: object = None
        undo.callback(self.stand_down)

    def watch(self, optimizer: Any) -> None:
        def before_step(*_: object) -> None:
            self.has_stepped[id(optimizer)] = True
            self.fence()

        hook = before_step
        if loaded("torch._dynamo"):  # a compiled step must not trace it
            hook = loaded("torch").compiler.disable(hook)
        self.has_stepped[id(optimizer)] = False
        self.undo.callback(optimizer.register_step_pre_hook(hook).remove)

    def can_fence(self, optimizer: Any) -> bool:
        """A step that is replayed from a CUDA graph, or that goes round `step`, meets no fence."""
        is_captured = any(group.get("capturable") for group in optimizer.param_groups)
        return self.has_stepped.get(id(optimizer), False) and not is_captured

    def stand(self, tensors: list[Any], held: object) -> None:
        """`held` is what must stay alive for the copy."""
        self.held = held
        for each in [*tensors, *map(local_of, tensors)]:
            if id(each) not in self.kinds:
                kind: type = type(each)
                self.kinds[id(each)] = each, kind
                each.__class__ = guarded_class(kind)
        if self not in Guard.standing:
            Guard.standing.append(self)

    def stand_down(self) -> None:
        for each, kind in self.kinds.values():
            each.__class__ = kind
        self.kinds, self.held = {}, None
        if self in Guard.standing:
            Guard.standing.remove(self)

    def fence(self) -> None:
        if self.kinds:
            self.wait()
            self.stand_down()
