"""What the core calls for hooks, sinks and gauges that are written in Python."""

import sys
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from ._session import Outcome, Session
from ._values import number


class HookAdapter(NamedTuple):
    run: Session
    hook: object

    def call(self, callback: str, outcome: int) -> bool:
        try:
            if method := getattr(self.hook, callback, None):
                method(self.run, *([Outcome(outcome)] if callback == "end" else []))
        except BaseException as error:
            self.run._fail(f"{type(self.hook).__name__}.{callback}: {self.run._caught(error)}")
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
