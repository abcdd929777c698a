"""The program's own epochs, and the passes over its loaders in them, across launches."""

import array
import dataclasses
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from . import _random
from ._core import Error
from ._data import BatchSampler
from ._feed import Feed, Place, samples_or_batches
from ._habits import Habits, Memory, living_objects
from ._kept import Kept, Structure
from ._loading import Loading
from ._memory import Sharing
from ._readers import is_indexed
from ._session import Session
from ._tensors import SavedByName
from ._tree import Decoder, Finder

NAME = "trainhooks.data"


class Epochs:
    """`resumed` is the place inside an epoch that this launch has yet to reach. Until then the
    program runs the epoch's first lines again, with the random numbers that they had before."""

    def __init__(
        self,
        run: Session,
        keeps_random: bool,
        start_random: Callable[[], None],
        restore_again: Callable[[], None],
    ) -> None:
        self.run, self.start_random, self.restore_again = run, start_random, restore_again
        self.may_probe = keeps_random and run.ranks == 1
        self.probes = array.array("Q", [0])
        # These two are by the index of a source's first pass in an epoch.
        self.memories: dict[int, Memory] = {}
        self.lengths: dict[int, list[int | None]] = {}
        self.older: list[Any] = []  # than this launch's first epoch
        self.resumed: Place | None = None
        self.first_random: dict[str, Any] | None = None
        self.is_open = False
        self.runs_code = False
        self.sources: list[Any] = []  # of the open epoch's passes
        self.habits: list[Habits] = []  # and those of each
        self.feed: Feed[Any] | None = None
        self.met: set[int] = set()  # the keys of `memories` that this launch has used
        self.iterators: list[Any] = []  # those among the sources, since the epoch before
        self.loadings: weakref.WeakKeyDictionary[Any, Loading] = weakref.WeakKeyDictionary()

    def ready(self, run: Session) -> None:
        run._remember("python/probes", self.probes)

    def state(self) -> dict[str, Any]:
        place = self.resumed or (self.feed._describe() if self.feed else None)
        if not self.lengths:
            return {}
        return {
            "rank": self.run.rank,
            "lengths": self.lengths,
            "habits": {key: each.values for key, each in self.memories.items()},
            "random": self.first_random if place else None,
            "place": place and vars(place),
        }

    def load(self, state: dict[str, Any]) -> None:
        if self.is_open or not state:  # the second time, all this is in place already
            return
        self.memories = {key: Memory(each) for key, each in state["habits"].items()}
        self.lengths, self.first_random = state["lengths"], state["random"]
        self.resumed = state["place"] and Place(**state["place"])
        if self.resumed and state["rank"] != self.run.rank:
            self.first_random = None
            self.resumed = dataclasses.replace(self.resumed, random=None, mark=None, shortcut=None)

    def loading_for(self, loader: Any) -> Loading:
        if loader in self.loadings:
            return self.loadings[loader]
        loading = Loading(loader, self.probes if self.may_probe else None)
        if loader.persistent_workers:
            self.loadings[loader] = loading
        return loading

    def begin_epoch(self, runs_code: bool) -> bool:
        self.run._own_epochs()
        if not (self.run.end_step() and self.run.goes_on()):
            return False
        self.is_open, self.runs_code = True, runs_code
        unmet = [each for key, each in self.memories.items() if key not in self.met]
        kinds = {kind for each in unmet for kind in each.kinds_in_doubt()}
        self.older = living_objects(kinds) if kinds else []
        if self.resumed is None:
            self.start_random()
            self.first_random = _random.current_states() if runs_code else None
        elif self.first_random:
            _random.apply_states(self.first_random)
        return True

    def reach_place(self) -> Place | None:
        if self.resumed and self.runs_code:
            self.restore_again()
        return self.resumed

    def habits_of(self, source: Any, resumes: bool) -> Habits:
        key = next(index for index, each in enumerate(self.sources) if each is source)
        memory = self.memories.setdefault(key, Memory({}))
        habits = Habits(source, source.dataset if is_indexed(source) else None, memory)
        length = samples_or_batches(source)
        if key not in self.met:
            habits.carry_over(self.older)
        if not resumes:
            habits.note_start()
            self.check_length(
                self.lengths.setdefault(key, []), length, is_first=key not in self.met
            )
        self.met.add(key)
        self.habits.append(habits)
        return habits

    def check_length(self, lengths: list[Any], length: Any, is_first: bool) -> None:
        """Between epochs a program may take other data on purpose, so this refuses nothing."""
        if is_first and len(lengths) == 1 and length not in lengths and self.run.rank == 0:
            self.run._warn(
                f"the data's length was {lengths[0]} in every epoch so far, and is {length} now"
            )
        if length not in lengths and len(lengths) < 2:
            lengths.append(length)

    def check_source(self, source: Any) -> None:
        if isinstance(getattr(source, "batch_sampler", None), BatchSampler):
            raise Error(
                "this loader has the library's own order, and lasts for the whole run; use "
                "`for step, batch in zip(run, loader)`, or give run.batches a plain DataLoader"
            )
        if isinstance(source, Iterator) and any(each is source for each in self.iterators):
            self.run._warn(
                "an iterator that an earlier epoch has used can't be replayed, so a resume will "
                "not be exact; make a new one for each epoch, or use run.batches without epochs"
            )
        self.iterators = [source] if isinstance(source, Iterator) else []

    def open_feed(self, source: Any) -> Feed[Any]:
        if not self.is_open:
            raise Error("run.feed needs an epoch; call run.begin_epoch first")
        self.check_source(source)
        if self.feed:
            self.feed.close()
        index = len(self.sources)
        self.sources.append(source)
        is_behind = self.resumed is not None and index < self.resumed.index
        saved = None if is_behind else self.reach_place()
        feed: Feed[Any] = Feed(self.run, source, index, self.habits_of(source, bool(self.resumed)))
        if not is_behind:
            feed._start(saved, self.loading_for)
            self.feed, self.resumed = feed, None
        if saved:
            self.start_random()
        return feed

    def end_epoch(self) -> None:
        if self.run.outcome is None and not self.run._ending():
            if self.reach_place():
                self.start_random()
            self.run._end_epoch()
        self.leave()
        while self.habits:  # the code after a pass may have used the same generator
            self.habits.pop().note_end()
        self.is_open, self.sources, self.feed, self.resumed = False, [], None, None

    def leave(self) -> None:
        if self.feed:
            self.feed.close()

    def release(self) -> None:
        self.leave()
        self.sources, self.habits, self.iterators, self.older = [], [], [], []
        self.loadings.clear()


class KeptPlace(Kept):
    """It adds nothing to the checkpoint of a run that has no loader of ours."""

    def get_state(self) -> Any:
        return self.value.state()

    def encode(self, state: Any, encoder: Finder) -> Structure:
        return {"state": encoder.encode(state)} if state else {}

    def note_origins(self, state: Any, moved: set[str]) -> None:
        self.origins = {}

    def check(self, saved: SavedByName, structure: Structure) -> None:
        """The data is checked when the program gives it."""

    def load(self, saved: SavedByName, structure: Structure, sharing: Sharing) -> None:
        self.value.load(Decoder(self.name, saved, {}, Sharing()).decode(structure.get("state")))
