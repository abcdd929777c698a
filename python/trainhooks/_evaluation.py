"""One evaluation, inside `with run.evaluation()`."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from ._core import Core
from ._data import start_loader
from ._values import number

Item = TypeVar("Item")


class Evaluation:
    """Each of `add`, `sum`, `ratio` and `set` feeds the metric eval/NAME, over all ranks."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def batches(self, batches: Iterable[Item]) -> Iterator[Item]:
        """Gives the batches until a stop is pending. The evaluation is then abandoned: nothing is
        logged or ranked, and it is due again after the restart."""
        for batch in start_loader(batches):
            if self._core._stop_pending():
                return
            yield batch
        self._core._eval_wait()

    def add(self, name: str, mean: Any, weight: Any) -> None:
        """A batch's mean, weighted by its real rows or tokens."""
        self._core._eval_add(name, number(name, mean), number(name, weight))

    def sum(self, name: str, amount: Any) -> None:
        self._core._eval_sum(name, number(name, amount))

    def ratio(self, name: str, numerator: Any, denominator: Any) -> None:
        self._core._eval_ratio(name, number(name, numerator), number(name, denominator))

    def set(self, name: str, value: Any) -> None:
        """A value that you computed. The lowest rank that gives one decides."""
        self._core._eval_set(name, number(name, value))

    def gather(self, results: Any) -> list[Any] | None:
        """Every rank's results, which JSON must be able to hold, in a list on rank 0. None on other
        ranks, and if the evaluation was abandoned."""
        parts = self._core._eval_gather(
            json.dumps(results, default=lambda each: each.tolist()).encode()
        )
        return None if parts is None else [json.loads(part) for part in parts]
