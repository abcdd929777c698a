"""A run of 1 GiB in a bucket, beside one in a folder and a bare `rclone copy`. The arguments are a
place in a bucket, as our address and as rclone's. All that is below it is deleted."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy
from measure import Table, seconds_for

import trainhooks

ROUNDS = 3
SAVES = 7


class Times(NamedTuple):
    start: float  # to the end of the restore
    end: float  # from the last step to the close


def launch(folder: str, disk: Path, weights: numpy.ndarray, stop_at: int) -> Times:
    began = time.perf_counter()
    try:
        with trainhooks.Run(folder, local_dir=disk, stop_at=stop_at, quiet=True) as run:
            run.keep(weights=weights)
            run.restore()
            restored = time.perf_counter()
            for _ in run if run.step < stop_at else ():
                stepped = time.perf_counter()
            return Times(restored - began, 0)
    except SystemExit:
        return Times(restored - began, time.perf_counter() - stepped)


def pause(folder: str, disk: Path, weights: numpy.ndarray, step_seconds: float) -> float:
    """The median time between two steps, with a save at each."""
    gaps = []
    options = {"max_steps": SAVES, "checkpoint_every": "1"}
    with trainhooks.Run(folder, local_dir=disk, quiet=True, **options) as run:  # type: ignore[arg-type]
        run.keep(weights=weights)
        ended = time.perf_counter()
        for _ in run:
            gaps.append(time.perf_counter() - ended)
            time.sleep(step_seconds)
            ended = time.perf_counter()
    return float(numpy.median(gaps[2:])) * 1e3


def rclone(*words: object) -> None:
    subprocess.run(["rclone", "--quiet", *map(str, words)], check=True)


def one_round(address: str, remote: str, scratch: Path, weights: numpy.ndarray) -> list[float]:
    """A transfer's time is what the bucket adds to that of a folder."""
    folder = str(scratch / "run")
    saved = launch(folder, scratch, weights, 1)
    restored = launch(folder, scratch, weights, 1)
    bare_up = seconds_for(rclone, "copy", scratch / "run/checkpoints", f"{remote}/bare")
    shutil.rmtree(folder)
    bare_down = seconds_for(rclone, "copy", f"{remote}/bare", scratch / "bare")
    shutil.rmtree(scratch / "bare")
    uploaded = launch(f"{address}/run", scratch / "first", weights, 1)
    shutil.rmtree(scratch / "first")
    downloaded = launch(f"{address}/run", scratch / "second", weights, 1)
    shutil.rmtree(scratch / "second")
    part = weights[: weights.size // 8]
    pauses = [
        pause(f"{place}/pause-{step_seconds}", scratch, part, step_seconds)
        for step_seconds in (4, 0.6)
        for place in (address, scratch)
    ]
    rclone("delete", remote)
    return [
        uploaded.end - saved.end,
        bare_up,
        downloaded.start - restored.start,
        bare_down,
        *pauses,
    ]


def main() -> int:
    address, remote = sys.argv[1:]
    weights = numpy.random.default_rng(0).random(1 << 28, numpy.float32)
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory(dir=".") as scratch:
            rounds.append(one_round(address, remote, Path(scratch), weights))
    up, bare_up, down, bare_down, paused, local_pause, crowded, local_crowded = zip(
        *rounds, strict=True
    )
    table = Table()
    table.compare("bucket: the pause for 128 MiB / a folder's", "ms", paused, local_pause, 1.1)
    table.compare("  the same while the last upload is running", "ms", crowded, local_crowded, 1.1)
    table.compare("bucket: upload 1 GiB and close / rclone copy", "s", up, bare_up, 1.25)
    table.compare("bucket: open and download 1 GiB / rclone copy", "s", down, bare_down, 1.25)
    return table.missed


if __name__ == "__main__":
    sys.exit(main())
