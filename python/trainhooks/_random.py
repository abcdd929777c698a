"""The global random states of Python, NumPy and torch."""

import contextlib
import hashlib
import random
from collections.abc import Iterator
from typing import Any

from ._values import loaded


def mix(*numbers: int) -> int:
    """A seed for NumPy and torch alike, which differs for every list of numbers."""
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest())


def seed_host(seed: int, modules: tuple[str, ...] = ("random", "numpy", "torch")) -> None:
    if "random" in modules:
        random.seed(seed)
    if "numpy" in modules and loaded("numpy"):
        loaded("numpy").random.seed(seed if seed < 2**32 else [seed % 2**32, seed >> 32])
    if "torch" in modules and loaded("torch"):
        loaded("torch").default_generator.manual_seed(seed)


class GlobalRandom:
    """It keeps those of the modules that the program has imported."""

    def __init__(self) -> None:
        self.seeded: set[str] = set()

    def seed(self, seed: int) -> None:
        """Seeds each module once, so call it again for those that were imported later."""
        modules = tuple(
            name
            for name in ("random", "numpy", "torch")
            if loaded(name) and name not in self.seeded
        )
        self.seeded.update(modules)
        seed_host(seed, modules)
        if "torch" in modules:
            loaded("torch").manual_seed(seed)  # the devices too

    def state_dict(self, devices: bool = True) -> dict[str, Any]:
        state: dict[str, Any] = {"python": random.getstate()}
        if numpy := loaded("numpy"):
            state["numpy"] = numpy.random.get_state(legacy=False)
        if torch := loaded("torch"):
            state["torch"] = torch.get_rng_state()
            if devices and torch.cuda.is_initialized():
                state["cuda"] = torch.cuda.get_rng_state_all()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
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
        self.seeded.update(("random", *state))


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    """Puts the host's random states back afterwards."""
    states = GlobalRandom()
    before = states.state_dict(devices=False)
    try:
        yield
    finally:
        states.load_state_dict(before)
