"""While a run is open, a DataLoader's workers outlive the signals that stop it.

A worker can be older than the run, and nothing can be changed in it once it has started. So from
the import on, every worker is started with a handler (extension/workers.c) that looks whether its
parent has a run open. It is born with the signals held back, until that handler is in place.
"""

import array
import contextlib
import functools
import inspect
import multiprocessing.connection
import multiprocessing.util
import os
import signal
import threading
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from . import _core
from ._values import loaded

STOP_SIGNALS = frozenset(_core.stop_signals())
OPENED, CLOSED = range(2)


class Workers:
    """The workers of this process, and the counts of its runs, which they can read."""

    def __init__(self) -> None:
        self.forget()
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self.lock = threading.RLock()
        self.processes: list[BaseProcess] = []
        self.run_counts: Any = [0, 0]
        self.is_shielded = False  # this process, which is then a worker itself

    def shared_run_counts(self) -> Any:
        with self.lock:
            if isinstance(self.run_counts, list):
                self.run_counts = multiprocessing.RawArray("i", self.run_counts)
            return self.run_counts

    def run_opens(self) -> None:
        with self.lock:
            self.run_counts[OPENED] += 1
            self.processes = [each for each in self.processes if each.exitcode is None]

    def run_closes(self) -> None:
        with self.lock:
            self.run_counts[CLOSED] += 1

    def add(self, worker: BaseProcess) -> None:
        with self.lock:
            self.processes = [each for each in self.processes if each.exitcode != 0] + [worker]

    def find_killed(self) -> BaseProcess | None:
        """A worker that a signal has ended since the run opened."""
        alive = {each.sentinel: each for each in self.processes if each.exitcode is None}
        # A dying worker's connections break a moment before its exit code is known.
        for sentinel in multiprocessing.connection.wait(alive, 0.2 if alive else 0):
            alive[sentinel].join(1)  # type: ignore[index]
        return next((each for each in self.processes if (each.exitcode or 0) < 0), None)


workers = Workers()


@contextlib.contextmanager
def signals_held_back() -> Iterator[frozenset[int]]:
    """Gives those that the program was not holding back itself."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield STOP_SIGNALS - before
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def end_with(parent: BaseProcess) -> None:
    """Torch looks only between batches, and takes a fork server for the parent."""
    parent.join()
    os._exit(1)


def shield(run_counts: Any, closed_at_start: int) -> None:
    parent: Any = multiprocessing.parent_process()
    if parent and not workers.is_shielded:
        workers.is_shielded = True
        _core.shield_worker(parent.pid, run_counts, closed_at_start)
        threading.Thread(target=end_with, args=(parent,), daemon=True).start()


def worker_init(worker: int = 0) -> None:
    """Lets a worker outlive the signal that stops the job. A DataLoader's do so without it; give it
    to other loaders as `worker_init_fn`, and to a process pool as `initializer`. The parent can
    still end the worker."""
    # Such a worker can't see its parent's runs, so it takes one to be open for good.
    shield(array.array("i", [1, 0]), 0)


class ShieldedLoop(NamedTuple):
    """Stands in for a worker's target."""

    loop: Callable[..., None]
    run_counts: Any
    closed_at_start: int
    held_back: frozenset[int]

    def __call__(self, *arguments: object, **named: object) -> None:
        # The loop sets a handler for SIGTERM, so ours must come after that: with `init_fn`.
        call = inspect.signature(self.loop).bind(*arguments, **named)
        call.arguments["init_fn"] = functools.partial(self.start, call.arguments["init_fn"])
        self.loop(*call.args, **call.kwargs)

    def start(self, own: Callable[[int], object] | None, worker: int) -> None:
        shield(self.run_counts, self.closed_at_start)
        torch = loaded("torch")
        if torch.multiprocessing.get_sharing_strategy() == "file_system":
            # This starts the manager of shared memory, which inherits the signals as held back.
            torch.empty(1, device="cpu").share_memory_()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self.held_back)
        if own:
            own(worker)


class Release:
    """Unpickling this lets the signals through, in a child that has a fork server's mask."""

    def __reduce__(self) -> tuple[Any, ...]:
        wanted = STOP_SIGNALS - signal.pthread_sigmask(signal.SIG_BLOCK, ())
        return signal.pthread_sigmask, (signal.SIG_UNBLOCK, wanted)


def is_worker_loop(target: Any) -> bool:
    """Torch's, or that of a loader which is derived from it, as torchdata's is."""
    return (
        getattr(target, "__name__", "") == "_worker_loop"
        and "init_fn" in inspect.signature(target).parameters
    )


plain_start = BaseProcess.start
plain_spawn = multiprocessing.util.spawnv_passfds


@functools.wraps(plain_start)
def start(process: Any) -> None:
    if not is_worker_loop(getattr(process, "_target", None)):
        process._trainhooks_release = Release()
        plain_start(process)
        return
    counts = workers.shared_run_counts()
    with signals_held_back() as held_back:
        process._target = ShieldedLoop(process._target, counts, counts[CLOSED], held_back)
        plain_start(process)
    workers.add(process)


@functools.wraps(plain_spawn)
def spawn(path: Any, arguments: Any, files: Any) -> int:
    """The fork server and the resource tracker hold the signals back for good. They end by
    themselves, when the last process that they serve has."""
    is_helper = "--multiprocessing-fork" not in arguments
    with signals_held_back() if is_helper else contextlib.nullcontext():
        return plain_spawn(path, arguments, files)


def shield_future_workers() -> None:
    BaseProcess.start = start  # type: ignore[method-assign, assignment]
    multiprocessing.util.spawnv_passfds = spawn  # type: ignore[assignment]
