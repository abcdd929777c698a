"""Hooks, sinks and gauges that are written in Python."""

import enum
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from ._values import number

if TYPE_CHECKING:
    from ._run import Run


class Outcome(enum.IntEnum):
    """How a run ended. The values are the exit codes."""

    FINISHED = 0
    FAILED = 1
    STOPPED = 75


class Hook:
    """Override the callbacks that you need. An exception in one fails the run.

    A hook that has `state_dict` and `load_state_dict` is kept in checkpoints.
    """

    every: str | int | None = None
    """A cadence: `before_step` and `after_step` are called only on its steps."""
    at_ends = False
    """The cadence also fires on a launch's first step and on the run's last."""
    reporting = False
    """`after_step` comes after all other hooks, when the step's values are final."""

    def begin(self, run: "Run") -> None:
        """Before the restore."""

    def ready(self, run: "Run") -> None:
        """The state is restored or broadcast."""

    def before_step(self, run: "Run") -> None: ...

    def after_step(self, run: "Run") -> None: ...

    def end(self, run: "Run", outcome: Outcome) -> None:
        """Always called."""


def overrides(hook: object, callback: str) -> bool:
    method = getattr(hook, callback, None)
    return method is not None and getattr(method, "__func__", None) is not getattr(Hook, callback)


class HookAdapter(NamedTuple):
    run: "Run"
    hook: object

    def call(self, callback: str, outcome: int) -> bool:
        try:
            if overrides(self.hook, callback):
                getattr(self.hook, callback)(
                    self.run, *([Outcome(outcome)] if callback == "end" else [])
                )
        except BaseException as error:
            self.run.fail(f"{type(self.hook).__name__}.{callback}: {self.run._caught(error)}")
        return True


class Record(NamedTuple):
    """What a sink gets. After a "start", forget what you hold past its step."""

    kind: Literal["start", "step", "epoch", "summary", "end"]
    step: int
    epoch: int
    time: float
    values: dict[str, float]


class Bystander:
    """A sink or a gauge. Its failures cost its own figures and one warning, never the run."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.warned = False

    def warn(self, error: Exception) -> None:
        if not self.warned:
            self.warned = True
            print(f"trainhooks: warning: {self.what} failed: {error!r}", file=sys.stderr)


class SinkAdapter(Bystander):
    def __init__(self, write: Callable[[Record], object]) -> None:
        super().__init__("a sink")
        self.function = write

    def write(self, *fields: object) -> None:
        try:
            self.function(Record._make(fields))
        except Exception as error:
            self.warn(error)


class GaugeAdapter(Bystander):
    def __init__(self, prefix: str, read: Callable[[], Mapping[str, object]]) -> None:
        super().__init__(f"gauge {prefix!r}")
        self.function = read

    def read(self) -> list[tuple[str, float]]:
        try:
            return [(str(name), number(name, value)) for name, value in self.function().items()]
        except Exception as error:
            self.warn(error)
            return []
