"""The batches of one pass over the program's loader, from wherever a checkpoint left it."""

import array
import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from . import _random
from ._batches import mark_of
from ._core import Error
from ._habits import Habits
from ._loading import Loading
from ._readers import (
    END,
    NOTHING,
    IndexedReader,
    Reader,
    StreamReader,
    draw_base_seed,
    is_indexed,
    length_of,
)
from ._session import Session

Item = TypeVar("Item")
SECONDS_BETWEEN_AGREEMENTS = 0.2
SECONDS_BETWEEN_LINES = 10.0


@dataclasses.dataclass
class Place:
    """Where a pass stands, and all that it takes to get there again. Checkpoints hold this."""

    index: int
    """Among its epoch's passes."""
    length: int | None
    layout: list[Any]
    """The ranks and the batch size."""
    random: dict[str, Any] | None
    """The global states as it began. None on a rank that the checkpoint doesn't know."""
    habits: dict[str, str] = dataclasses.field(default_factory=dict)
    """As it began, and at the save."""
    later_habits: dict[str, str] = dataclasses.field(default_factory=dict)
    batches: int = 0
    samples: int = 0
    """Of all ranks."""
    mark: str | None = None
    """Of the next batch."""
    shortcut: dict[str, Any] | None = None


def samples_or_batches(source: Any) -> int | None:
    return length_of(source.dataset if is_indexed(source) else source)


def least_of_ranks(run: Session, *numbers: float) -> list[float]:
    """If the ranks can't meet, it gives this one's, and the next boundary fails the run."""
    negated = array.array("d", [-each for each in numbers])
    if run._comm and run.ranks > 1:
        run._comm.call("all_reduce", memoryview(negated).cast("B"), 1)
    return [-each for each in negated]


class Feed(Generic[Item]):
    """An iterator that crosses no boundary. All ranks end it together, at the shortest."""

    prefetched = 0
    """Set this if you hold batches, at a boundary, that no step has used yet."""

    def __init__(self, run: Session, source: Any, index: int, habits: Habits) -> None:
        self._run, self._source, self._habits = run, source, habits
        batch_size = getattr(source, "batch_size", None)
        layout = [run.ranks, batch_size if isinstance(batch_size, int) else None]
        random = _random.current_states(devices=False)
        self._place = Place(index, samples_or_batches(source), layout, random)
        self._reader: Reader | None = None
        self._sizes: list[int] = []  # of the latest batches
        self._sure = 0  # batches that all ranks are known to have
        self._ran_out = False
        self._is_counted = False  # and no more will come
        self.left: int | None = 0
        """The batches that were expected to come when the feed was made."""

    @property
    def taken(self) -> int:
        """The batches of this pass so far, in all launches."""
        return self._place.batches

    def has_more(self) -> bool:
        """Call this before a step's boundary. Collective."""
        if self._sure > 0:
            return True
        if self._reader is None:
            return False
        self._run._span_begin("data")
        try:
            has_more = self._reader.look_ahead() and not self._is_counted
        finally:
            self._run._span_end()
        if self._run.ranks > 1 and not self._is_counted:
            has_more = least_of_ranks(self._run, has_more)[0] > 0
        if has_more:
            self._sure = 1
        else:
            self._ran_out = True
            self.close()
        return has_more

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        if not (self._sure > 0 or self.has_more()) or (reader := self._reader) is None:
            raise StopIteration
        run, place = self._run, self._place
        run._span_begin("data")
        try:
            reader.look_ahead()
            batch: Item
            batch, samples = reader.take()
        finally:
            run._span_end()
        self._sure -= 1
        place.batches += 1
        place.samples += (samples or 1) * run.ranks
        self._sizes.append(samples or 1)
        del self._sizes[:-1024]
        run._count_batch(samples)
        return batch

    def close(self) -> None:
        """Ends the pass, and lets its workers go."""
        if self._reader is not None:
            self._habits.note_end()
            self._reader, self._sure = None, 0

    def _describe(self) -> Place:
        place, reader = dataclasses.replace(self._place), self._reader
        if self.prefetched > 0:
            place.batches -= self.prefetched
            place.samples -= sum(self._sizes[-self.prefetched :]) * self._run.ranks
        if reader and (isinstance(reader, IndexedReader) or reader.is_left_exact):
            reader.look_ahead()  # that loads nothing
        place.habits = self._habits.at_start()
        if reader is None or self.prefetched > 0:
            return place
        place.later_habits = self._habits.by_now()
        if reader.ahead is not NOTHING and reader.ahead is not END:
            place.mark = mark_of(reader.ahead)
            if isinstance(reader, StreamReader):
                place.shortcut = reader.shortcuts.for_checkpoint()
        return place

    # Starting

    def _start(self, saved: Place | None, loading_for: Callable[[Any], Loading]) -> None:
        place = self._place
        if saved:
            if saved.length != place.length and self._counts_alike(saved):
                self._object(f"its length was {saved.length}, and is {place.length}")
            place.random = saved.random or place.random
            place.batches, place.samples = saved.batches, saved.samples
            self._rewind(saved)
        if is_indexed(self._source):
            self._reader = self._start_indexed(loading_for(self._source), saved)
        else:
            self._reader = self._start_stream(saved)
        if saved and not self._is_at_mark(self._reader, saved):
            self._object(f"batch {saved.batches + 1} of this epoch is another one than before")
        if saved and saved.layout == place.layout and saved.mark:
            self._habits.put(saved.later_habits)
        self._habits.note_changes()
        self._agree_on_length(self._reader)

    def _counts_alike(self, saved: Place) -> bool:
        return saved.layout == self._place.layout or is_indexed(self._source)

    def _rewind(self, saved: Place) -> None:
        self._habits.take(saved.habits)
        if self._place.random:
            _random.apply_states(self._place.random)

    def _is_at_mark(self, reader: Reader, saved: Place) -> bool:
        if saved.mark is None or saved.layout != self._place.layout:
            return True
        return reader.look_ahead() and mark_of(reader.ahead) == saved.mark

    def _object(self, difference: str) -> None:
        run = self._run
        text = f"the data has changed since the checkpoint of step {run.step}: {difference}"
        if not run._matches(run.options["allow_changes"], "data"):
            raise Error(
                f"{text}. Bring the data back, and seed or keep whatever orders it; or go on with "
                'the change by setting allow_changes to "data"'
            )
        run._warn(text)

    def _share_of(self, samples: int) -> int:
        """Ranks take turns, as under a DistributedSampler."""
        return -((self._run.rank - samples) // self._run.ranks)

    def _warn_of_layout(self, saved: Place | None) -> None:
        if saved and saved.layout != self._place.layout and self._run.rank == 0:
            self._run._warn(
                "the ranks or the batch size have changed, and this loader can't be entered at a "
                "given sample, so some samples of this epoch may be repeated or skipped"
            )

    def _start_indexed(self, loading: Loading, saved: Place | None) -> Reader:
        run, place = self._run, self._place
        reader = IndexedReader(self._source)
        if saved and not reader.is_regular:
            self._warn_of_layout(saved)
            place.batches = place.batches * saved.layout[0] // run.ranks
        base = draw_base_seed(self._source, is_new=run.epochs_done == 0)
        seeds = (base, run.rank, run.epochs_done, place.index)
        share = self._share_of(place.samples)
        reader.start(loading, place.batches, share, share > place.samples // run.ranks, seeds)
        return reader

    def _start_stream(self, saved: Place | None) -> Reader:
        reader = StreamReader(self._source)
        self._warn_of_layout(saved)
        if saved is None:
            reader.start()
            return reader
        if not self._take_shortcut(reader, saved):
            reader.start()
        self._replay(reader, saved)
        self._place.batches = reader.taken
        reader.left = reader.left and max(reader.left - reader.taken, 0)
        return reader

    def _take_shortcut(self, reader: StreamReader, saved: Place) -> bool:
        shortcuts = reader.shortcuts
        if not saved.shortcut or shortcuts.holder is None or saved.layout != self._place.layout:
            return False
        at_start = shortcuts.state()
        self._rewind(saved)
        reader.jump(saved.shortcut)
        while reader.taken < saved.batches and reader.look_ahead():
            reader.take()
        if self._is_at_mark(reader, saved):
            return True
        shortcuts.load(at_start)
        shortcuts.holder, shortcuts.latest = None, None
        self._habits.put(self._habits.start)
        self._rewind(saved)
        return False

    def _replay(self, reader: StreamReader, saved: Place) -> None:
        """In turns, between which the ranks meet, and so obey a stop. All take as many batches in a
        turn, since a loader may have collectives of its own."""
        run, by_samples = self._run, saved.layout != self._place.layout
        goal = self._share_of(saved.samples) if by_samples else saved.batches
        done, told = 0 if by_samples else reader.taken, -math.inf
        turn = 1.0
        while True:
            now = time.monotonic()
            if done < goal and not reader.is_left_exact and now >= told + SECONDS_BETWEEN_LINES:
                told, unit = now, "samples" if by_samples else "batches"
                run._print(f"replaying the data: {done} of {goal} {unit}".encode())
            for _ in range(int(turn)):
                if done >= goal:
                    break
                if not reader.look_ahead():
                    self._object(f"it ends after {reader.taken} batches, and had {saved.batches}")
                    done, saved.mark = goal, None
                    break
                samples = reader.take()[1]
                done += (samples or 1) if by_samples else 1
            fitting = turn * SECONDS_BETWEEN_AGREEMENTS / (time.monotonic() - now + 1e-9)
            is_done, turn = least_of_ranks(run, done >= goal, max(min(fitting, 2 * turn), 1))
            if is_done:
                return
            if not run.goes_on():
                saved.mark = None
                return

    def _agree_on_length(self, reader: Reader) -> None:
        is_known = reader.left is not None
        left, is_exact = least_of_ranks(
            self._run, -1 if reader.left is None else reader.left, is_known and reader.is_left_exact
        )
        self.left = int(left) if left >= 0 else None
        self._is_counted = bool(is_exact)
        self._sure = int(left) if is_exact else 0
