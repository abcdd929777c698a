"""A run's life in Python: opening, where it stands, and how each ending leaves the `with` block."""

import atexit
import contextlib
import enum
import json
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any, Self

from ._core import Core, Error
from ._ranks import comm_for
from ._statements import Exit, Statement
from ._terminal import forgive_writes
from ._values import loaded, option_text, utf8
from ._workers import workers


class Outcome(enum.IntEnum):
    """How a run ended. The values are the exit codes."""

    FINISHED = 0
    FAILED = 1
    STOPPED = 75


def in_notebook() -> bool:
    shell = loaded("IPython") and loaded("IPython").get_ipython()
    return shell is not None and hasattr(shell, "kernel")


class Session(Core):
    outcome: Outcome | None = None
    """How the run ended, once it is closed."""

    def __init__(self, comm: object, options: dict[str, object]) -> None:
        allowed = options.get("allow_changes")
        options = options | {"allow_changes": "*" if allowed is True else allowed or None}
        texts = {name: option_text(value) for name, value in options.items() if value is not None}
        self._cause: BaseException | None = None
        self._leaving: BaseException | None = None
        self._listed: dict[str, Any] = {}
        self._has_looped = False
        self._process = os.getpid()
        self._comm = comm_for(comm)
        self.rank, self.ranks = (self._comm.rank, self._comm.ranks) if self._comm else (0, 1)
        self._undo = contextlib.ExitStack()
        workers.run_opens()
        try:
            self._open(texts, self._comm, self._listed)
        except BaseException:
            self._release()
            raise
        self._known_options = {name: json.loads(text) for name, text in self._options().items()}
        # A process that multiprocessing spawned has a command line that differs at each launch.
        self._set_command(b"".join(os.fsencode(str(word)) + b"\0" for word in sys.argv))
        self._last_progress = self._progress()
        if not self.options["leave_signals"]:
            forgive_writes(self._undo)
        atexit.register(self._close_at_exit)

    @property
    def options(self) -> Mapping[str, Any]:
        """The options in force, after defaults and the environment. `loss_metric` and
        `best_metric` change when the library finds those metrics under other names."""
        self._refresh_options()
        return types.MappingProxyType(self._known_options)

    def _refresh_options(self) -> None:
        with contextlib.suppress(Error):  # the run is closed, or busy on another thread
            known = self._known_options
            known["loss_metric"], known["best_metric"] = self._guarded_metrics()

    def _release(self) -> None:
        self._undo.close()
        if os.getpid() == self._process:
            workers.run_closes()
            if self._comm:
                self._comm.release()

    def _blame_killed_worker(self) -> None:
        """Whatever exception a worker's death led to, the failure is not the program's."""
        if worker := workers.find_killed():
            self._cut_off(f"the loader's worker {worker.pid} was killed")

    def _caught(self, error: BaseException) -> str:
        """Keeps the exception of a callback, to be raised later, and returns its message."""
        self._cause = self._cause or error
        return utf8(
            error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        ).decode()

    def _exception_for(self, code: int, reason: str) -> BaseException | None:
        if code == Outcome.STOPPED:
            # IPython takes SystemExit for a wish to leave, and answers with advice on how to.
            return KeyboardInterrupt(f"stopped: {reason}") if in_notebook() else SystemExit(code)
        if code == Outcome.FINISHED:
            return None
        if self._cause and not isinstance(self._cause, Error):
            return self._cause
        error = Error(reason)
        error.__cause__ = self._comm.error if self._comm else None
        return error

    def _end_loop(self) -> None:
        """Raises unless the run finished, so that what follows the loop sees a whole model only."""
        self._leaving = self._exception_for(*(self._ending() or (Outcome.FINISHED, "")))
        if self._leaving:
            raise self._leaving

    def _figure(self, index: int) -> int:
        return (self._progress() if self.outcome is None else self._last_progress)[index]

    @property
    def step(self) -> int:
        """The open step. Outside a step, the number of steps done."""
        return self._figure(0)

    @property
    def epoch(self) -> int:
        """From 0."""
        return self._figure(1)

    @property
    def epochs_done(self) -> int:
        return self._figure(6)

    @property
    def steps_per_epoch(self) -> int | None:
        return self._figure(2) if self._figure(2) >= 0 else None

    @property
    def last_step(self) -> int | None:
        """Known once the state is restored."""
        return self._figure(3) if self._figure(3) >= 0 else None

    def restore(self) -> int:
        """Restores now, for a program that needs the state before the loop. Returns the step."""
        restored = self._restore()
        self._listed.clear()
        if not restored:
            self._end_loop()
        return self.step

    # The boundary. Each of these is collective, returns False once the run has finished, and raises
    # as a loop does once it has stopped or failed.

    def begin_step(self) -> bool:
        """For a framework's callback before a step. The first call restores."""
        return self._begin_step()

    def end_step(self) -> bool:
        """For its callback after a step: logs, agrees with the other ranks, and saves if due."""
        return self._end_step()

    def goes_on(self) -> bool:
        """Between steps: acts on requests, and returns whether another step is to come."""
        return self._goes_on()

    def _may_enter(self, statement: Statement) -> bool:
        """A resume must not go past the `break` at which its checkpoint was saved."""
        if self._has_looped:
            return True
        self.restore()
        if not self._was_left(statement.number):
            self._has_looped = True
            return True
        self.goes_on()
        return False

    def __iter__(self) -> Iterator[int]:
        statement, advance = Statement(), self._advance
        if not self._may_enter(statement):
            return
        try:
            while step := advance():
                yield step
        except GeneratorExit:
            way = statement.exit()
            if way == Exit.UNKNOWN or self.outcome is not None:
                raise
            # `zip(run, loader)` opens a step before it finds that the loader has run out.
            is_unused = way == Exit.RAN_OUT and not self._has_values()
            if is_unused and (self._has_loss() or not statement.holds(step)):
                self._withdraw_step()
            self._break(statement.number if way == Exit.BREAK else 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.outcome is not None:
            return
        is_foreign = error is not None and error is not self._leaving
        if error is not None and is_foreign:
            self._fail(self._caught(error))
            if self._comm:
                self._comm.leave(error)
        try:
            if error is None and self._in_step():
                self._finish("the program left the loop")
                next(self, None)
        except BaseException as raised:
            if raised is not self._leaving:
                raise
        finally:
            self._last_progress = self._progress()
            self._refresh_options()
            ending = self._ending()
            if is_foreign or (ending and ending[0] == Outcome.FAILED):
                self._blame_killed_worker()
            code, reason = self._close()
            self.outcome = Outcome(code)
            atexit.unregister(self._close_at_exit)
            self._release()
        # A stop that was on its way out gives way to a failure in closing.
        if not is_foreign and (error is None or (ending and ending[0] != code)):
            leaving = self._exception_for(code, reason or (ending[1] if ending else ""))
            if leaving:
                raise leaving

    def close(self) -> None:
        """As leaving the `with` block does."""
        self.__exit__(None, None, None)

    def _close_at_exit(self) -> None:
        """Without `with`, a step that is still open may have been left by an exception."""
        left_open = Error("the program ended inside a step; put the run in a `with` block")
        with contextlib.suppress(SystemExit):
            self.__exit__(None, left_open if self._in_step() else self._leaving, None)
