"""The global random states of Python, NumPy and torch."""

import contextlib
import hashlib
import random
from collections.abc import Iterator
from typing import Any

from ._values import loaded

MODULES = ("random", "numpy", "torch")


def mix(*numbers: int) -> int:
    """A seed for NumPy and torch alike, which differs for every list of numbers."""
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest())


def seed_host(seed: int, modules: tuple[str, ...] = MODULES) -> None:
    if "random" in modules:
        random.seed(seed)
    if "numpy" in modules and loaded("numpy"):
        loaded("numpy").random.seed(seed if seed < 2**32 else [seed % 2**32, seed >> 32])
    if "torch" in modules and loaded("torch"):
        loaded("torch").default_generator.manual_seed(seed)


def seed_all(seed: int, modules: tuple[str, ...]) -> None:
    seed_host(seed, modules)
    if "torch" in modules and loaded("torch"):
        loaded("torch").manual_seed(seed)  # the devices too


def current_states(devices: bool = True) -> dict[str, Any]:
    """Those of the modules that the program has imported."""
    state: dict[str, Any] = {"python": random.getstate()}
    if numpy := loaded("numpy"):
        state["numpy"] = numpy.random.get_state(legacy=False)
    if torch := loaded("torch"):
        state["torch"] = torch.get_rng_state()
        if devices and torch.cuda.is_initialized():
            state["cuda"] = torch.cuda.get_rng_state_all()
    return state


def apply_states(state: dict[str, Any]) -> None:
    """Decoding has imported each module that has a state here."""
    random.setstate(state["python"])
    if "numpy" in state:
        loaded("numpy").random.set_state(state["numpy"])
    if "torch" in state:
        torch = loaded("torch")
        torch.set_rng_state(state["torch"])
        if "cuda" in state and torch.cuda.is_available():
            torch.cuda.init()  # a state that waited for this would lose to a waiting seed
            torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])


class GlobalRandom:
    """Until the loop begins, every rank of every launch draws from the same seed, so they all
    build the same model and split their data alike. Only then do the restored states take over,
    or, in a fresh run, do the ranks part ways."""

    def __init__(self, seed: int | None, rank: int) -> None:
        self.seed, self.rank = seed, rank
        self.seeded: set[str] = set()
        self.restored: dict[str, Any] | None = None
        self.is_of_other_ranks = False
        self.seed_new_modules()

    def seed_new_modules(self) -> None:
        """Seeds each module once, so call it again for those that were imported later."""
        modules = tuple(name for name in MODULES if loaded(name) and name not in self.seeded)
        if self.seed is not None:
            self.seeded.update(modules)
            seed_all(self.seed, modules)

    def state_dict(self) -> dict[str, Any]:
        return self.restored or current_states()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.restored = state

    def take_over(self, step: int) -> None:
        """At the first step of a launch, or at the end of a loop that took none."""
        has_parted = self.restored is not None and step > 1
        if self.restored:
            apply_states(self.restored)
            self.restored = None
        if has_parted and self.is_of_other_ranks:
            torch = loaded("torch")  # a script that seeds itself has left its seed there
            seed = (torch.initial_seed() if torch else 0) if self.seed is None else self.seed
            seed_all(mix(seed, step, self.rank), MODULES)
        if step > 0 and not has_parted and self.seed is not None and self.rank > 0:
            seed_all(mix(self.seed, self.rank), MODULES)


class RandomHook:
    every, at_ends = "end", True  # the cadence that has a launch's first step and little else

    def __init__(self, states: GlobalRandom) -> None:
        self.states = states
        self.has_begun = False

    def ready(self, run: Any) -> None:
        self.states.seed_new_modules()
        if self.states.is_of_other_ranks:
            run.print(
                "on this other number of ranks, each rank's random generators are derived anew "
                "from the seed, the step and the rank"
            )

    def start(self, step: int) -> None:
        if not self.has_begun:
            self.has_begun = True
            self.states.take_over(step)

    def before_step(self, run: Any) -> None:
        self.start(run.step)


@contextlib.contextmanager
def borrowed(states: dict[str, Any] | None = None) -> Iterator[None]:
    """Puts the random states back afterwards: the host's, and the devices' if `states` has some."""
    before = current_states(devices=states is not None and "cuda" in states)
    try:
        if states:
            apply_states(states)
        yield
    finally:
        apply_states(before)
