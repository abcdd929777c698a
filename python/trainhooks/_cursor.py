"""How far a tracker has got in a run's log, and what comes next.

No tracker can take a step back. So the log is read only as far as the newest checkpoint speaks for
it, since a restart cuts off and redoes the rest."""

import dataclasses
import json
import os
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

LOG = "dllogger.json"
TAIL_BYTES = 256
BATCH_BYTES = 1 << 18


class Row(NamedTuple):
    """One line of the log. Its `number` counts the rows before it."""

    number: int
    step: int
    seconds: float  # since 1970
    values: dict[str, float]


@dataclasses.dataclass
class Batch:
    parameters: list[tuple[str, Any]] = dataclasses.field(default_factory=list)
    rows: list[Row] = dataclasses.field(default_factory=list)


def read_object(path: Path) -> Any:
    """Empty if the file is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def state_of(folder: Path) -> str:
    return str(read_object(folder / "status.json").get("state"))


def settled_bytes(folder: Path) -> int:
    """How much of the log no restart will cut."""
    for path in sorted(folder.glob("checkpoints/step-*/manifest.json"), reverse=True):
        for mark in read_object(path).get("logs", ()):
            if mark["name"] == LOG:
                return int(mark["bytes"])
    return (folder / LOG).stat().st_size if state_of(folder) == "finished" else 0


def tail_at(log: BinaryIO, offset: int) -> int:
    start = max(0, offset - TAIL_BYTES)
    return zlib.crc32(os.pread(log.fileno(), offset - start, start))


def records_in(log: BinaryIO, start: int, end: int) -> Iterator[tuple[int, Any]]:
    """Each whole line, with the offset after it. A damaged one is empty."""
    log.seek(start)
    for line in log:
        start += len(line)
        if start > end or not line.endswith(b"\n"):
            return
        try:
            yield start, json.loads(line.removeprefix(b"DLLL "))
        except ValueError:
            yield start, {}


@dataclasses.dataclass
class Cursor:
    run: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    offset: int = 0
    tail: int = 0  # the checksum of the bytes before `offset`
    rows: int = 0
    step: int = 0
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)  # the tracker's own

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**read_object(path))

    def write(self, path: Path) -> None:
        with path.with_suffix(".tmp").open("w") as file:
            json.dump(dataclasses.asdict(self), file)
            file.flush()
            os.fsync(file.fileno())
        path.with_suffix(".tmp").replace(path)

    def holds(self, log: BinaryIO) -> bool:
        """Whether the log still has what was sent. After a roll-back it has not."""
        return tail_at(log, self.offset) == self.tail

    def advance(self, log: BinaryIO, end: int) -> Batch:
        """Moves over one batch, and no further than `end`."""
        batch, start = Batch(), self.offset
        for self.offset, record in records_in(log, start, end):
            self.take(record, batch)
            if self.offset - start >= BATCH_BYTES:
                break
        self.tail = tail_at(log, self.offset)
        return batch

    def take(self, record: Any, batch: Batch) -> None:
        place, data = record.get("step"), record.get("data", {})
        # A line without a group is from before secrets were masked.
        if place == "PARAMETER" and "group" in record:
            prefix = "trainhooks/" if record["group"] == "options" else ""
            batch.parameters += [(prefix + name, each) for name, each in data.items()]
        elif isinstance(place, list) and place:
            prefix = "epoch/" if len(place) == 1 else ""
            self.step = self.step if prefix else place[1]
            values = {prefix + name: float(each) for name, each in data.items()}
            batch.rows.append(Row(self.rows, self.step, float(record["timestamp"]), values))
            self.rows += 1
