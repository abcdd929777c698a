"""What an iterator needs to know of the `for` statement around it.

Python only closes the iterator when the statement is left, whatever the reason. But the statement's
frame then stands at an instruction that tells a `break` from an exception."""

import enum
import gc
import inspect
import opcode
import sys
import zlib
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import Any, NamedTuple, Self


class Exit(enum.Enum):
    BREAK = enum.auto()
    """Or `return`."""
    RAN_OUT = enum.auto()
    """An iterator around ours did, such as `zip` or `islice`."""
    UNKNOWN = enum.auto()
    """An exception, or an iterator that outlived its statement."""


class Behind(NamedTuple):
    """Comes in place of the items that earlier launches have taken."""

    items: int


class Counted:
    """Gives a generator's items. An `enumerate` around it also counts those that lie behind, so
    that a schedule or an accumulation that goes by its number is not set back by a resume."""

    __slots__ = ("is_counting", "items")

    def __init__(self, items: Iterator[Any]) -> None:
        self.items, self.is_counting = items, False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self.is_counting:
            return None
        item = next(self.items)
        if type(item) is not Behind:
            return item
        self.is_counting = True
        for holder in gc.get_referrers(self):
            for _ in range(item.items if type(holder) is enumerate else 0):
                next(holder)
        self.is_counting = False
        return next(self.items)


def consumers(frame: FrameType | None) -> Iterator[FrameType]:
    """Up through the generators that pass the items on, such as a progress bar's."""
    while frame:
        yield frame
        code = frame.f_code
        passes_on = code.co_flags & inspect.CO_GENERATOR or code is Counted.__next__.__code__
        frame = frame.f_back if passes_on else None


def exit_at(frame: FrameType) -> Exit:
    code = frame.f_code.co_code
    now, before = (opcode.opname[code[max(frame.f_lasti - back, 0)]] for back in (0, 2))
    if now == "FOR_ITER" or "END_FOR" in (now, before):
        return Exit.RAN_OUT
    return Exit.BREAK if now in ("POP_TOP", "POP_ITER") else Exit.UNKNOWN


def is_raising(frame: FrameType) -> bool:
    """An iterator that raises leaves the frame where one that runs out does, but with a traceback.
    A generator that stands at a `yield` is only being closed."""
    if opcode.opname[frame.f_code.co_code[frame.f_lasti]] in ("YIELD_VALUE", "RESUME"):
        return False
    tracebacks = (each for each in gc.get_referrers(frame) if type(each) is TracebackType)
    return any(each.tb_lasti == frame.f_lasti for each in tracebacks)


class Statement:
    """Make it in a generator's body, and ask it there on GeneratorExit."""

    def __init__(self) -> None:
        frames = list(consumers(sys._getframe(1)))
        self.codes = [frame.f_code for frame in frames]
        place = f"{self.codes[-1].co_qualname} {frames[-1].f_lasti}"
        self.number = zlib.crc32(place.encode()) + 1
        """The same in every launch, even after an edit below the statement."""

    def exit(self) -> Exit:
        frames = [each for each in consumers(sys._getframe(1).f_back) if each.f_code in self.codes]
        way = next((way for way in map(exit_at, frames) if way != Exit.UNKNOWN), Exit.UNKNOWN)
        return Exit.UNKNOWN if way == Exit.RAN_OUT and any(map(is_raising, frames)) else way

    def holds(self, value: object) -> bool:
        """Whether a variable of the statement's function is this object."""
        *_, frame = consumers(sys._getframe(1))
        return any(each is value for each in frame.f_locals.values())
