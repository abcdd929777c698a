"""What the Python benchmarks share. The table's lines are those of measure.c."""

import statistics
import time
from collections.abc import Callable, Sequence


def seconds_for(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


class Table:
    missed = False

    def compare(
        self,
        name: str,
        unit: str,
        ours: Sequence[float],
        baseline: Sequence[float],
        target: float | None = None,
    ) -> None:
        """Prints the medians, and the median and range of the rounds' ratios."""
        ratios = [own / other for own, other in zip(ours, baseline, strict=True)]
        ratio = statistics.median(ratios)
        line = f"{name:62} {statistics.median(ours):8.4g} / {statistics.median(baseline):<8.4g} "
        line += f"{unit:3} {ratio:7.3g}x ({min(ratios):.3g} to {max(ratios):.3g})"
        if target:
            line += f"  target {target:.3g}: {'met' if ratio <= target else 'MISSED'}"
            self.missed |= ratio > target
        print(line, flush=True)
