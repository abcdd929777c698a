"""The process that sends a run folder to a tracker: for a live job, or for `trainhooks send`."""

import argparse
import contextlib
import copy
import fcntl
import hashlib
import os
import select
import socket
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from ._cursor import LOG, Cursor, settled_bytes, state_of
from ._trackers import TRACKERS, Tracker

LOOK_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 60.0


class Sender:
    """Sends one run to one destination. Its cursor's file moves on only past what is safe."""

    def __init__(self, name: str, folder: Path) -> None:
        self.kind, self.folder = TRACKERS[name], folder
        digest = hashlib.sha256(os.fsencode(self.kind.destination())).hexdigest()[:12]
        self.path = folder / "trackers" / f"{name}-{digest}.json"
        self.cursor = Cursor()
        self.tracker: Tracker | None = None

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """An earlier launch's sender may still be at work."""
        self.path.parent.mkdir(exist_ok=True)
        with self.path.with_suffix(".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"waiting for the other sender of {self.folder}", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def open(self) -> Tracker:
        if self.tracker is None:
            self.cursor = Cursor.read(self.path)
            self.cursor.write(self.path)  # its id must outlive a run that is made with it
            self.tracker = self.kind(self.folder, self.cursor)
            self.cursor.write(self.path)
        return self.tracker

    def close(self, state: str) -> None:
        self.open().close(state)
        self.tracker = None
        self.cursor.write(self.path)

    def send_batch(self) -> bool:
        """Returns whether there may be more. A restart can cut the log between any two batches."""
        tracker = self.open()
        if not (self.folder / LOG).exists():
            return False
        with (self.folder / LOG).open("rb") as log:
            if not self.cursor.holds(log):  # a tracker run can't go back, so another begins
                self.close("stopped")
                Cursor().write(self.path)
                return True
            start = self.cursor.offset
            batch = self.cursor.advance(log, settled_bytes(self.folder))
        if self.cursor.offset == start:
            return False
        tracker.send(batch)
        if tracker.acknowledges:
            self.cursor.write(self.path)
        return True

    def catch_up(self) -> None:
        while self.send_batch():
            pass

    def send_afterword(self) -> None:
        """The cursor stays, since training for longer would cut these lines off."""
        ahead = copy.copy(self.cursor)
        with (self.folder / LOG).open("rb") as log:
            while (batch := ahead.advance(log, sys.maxsize)).rows:
                self.open().send_afterword(batch)

    def conclude(self, job_has_ended: bool) -> None:
        state = state_of(self.folder)
        self.catch_up()
        if state == "finished" == state_of(self.folder):
            self.send_afterword()
        self.close("dead" if state == "running" and job_has_ended else state)


def describe(name: str, error: Exception) -> str:
    if isinstance(error, ImportError):
        return f"can't send to {name}: {error}; run {sys.executable} -m pip install {name}"
    return f"can't send to {name}: {str(error)[:600] or type(error).__name__}"


def follow(name: str, folder: Path) -> None:
    """Until the job closes the socket on standard input, by ending in any way."""
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # a launcher may wait for what the job passed on
    job = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a client's own processes must not hold it open
    os.nice(10)
    sender, pause = Sender(name, folder), 0.0
    with sender.turn():
        while not select.select([job], [], [], pause)[0]:
            try:
                sender.catch_up()
                pause = LOOK_SECONDS
            except Exception as error:
                if pause <= LOOK_SECONDS:  # once for each outage
                    traceback.print_exc()
                    with contextlib.suppress(OSError):
                        job.send(f"{describe(name, error)}; it catches up later".encode())
                sender.tracker = None
                pause = min(2 * max(pause, LOOK_SECONDS), LONGEST_RETRY_SECONDS)
        sender.conclude(job_has_ended=True)
    job.detach()  # the job waits for it to close, which the end of this process does


def send(name: str, folder: Path) -> bool:
    try:
        if not (folder / LOG).is_file():
            raise FileNotFoundError(f"{folder} has no {LOG}; give a run's folder")
        sender = Sender(name, folder.absolute())
        with sender.turn():
            sender.conclude(job_has_ended=False)
    except Exception as error:
        print(f"trainhooks: {describe(name, error)}", file=sys.stderr)
        return False
    print(f"{folder}: {name} has it through step {sender.cursor.step}")
    return True


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--follow", action="store_true")
    parser.add_argument("tracker", choices=TRACKERS)
    parser.add_argument("folders", type=Path, nargs="+")
    given = parser.parse_args()
    if given.follow:
        follow(given.tracker, given.folders[0])
        return 0
    results = [send(given.tracker, folder) for folder in given.folders]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
