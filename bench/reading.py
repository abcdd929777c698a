"""Reading scalars with the command line, beside TensorBoard's readers: reading.py TRAINHOOKS"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tensorboard_data_server
from measure import Table, seconds_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trainhooks

ROUNDS = 5


def write_run(folder: Path, scalars: int) -> Path:
    """Five scalars a step: three of these, and the two of its speed."""
    options = {"quiet": True, "batch_size": 8}
    with trainhooks.Run(
        folder, comm=False, keep_random=False, max_steps=scalars // 5, **options
    ) as run:
        for _ in run:
            value = random.random()
            run.log(loss=value, accuracy=1 - value, rate=value / 7)
    return folder


def command_ms(*words: object) -> float:
    command = [sys.argv[1], *map(str, words)]
    return 1000 * seconds_for(
        lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    )


def peak_mib(*words: object) -> float:
    """By GNU time, since a child of this process would start out with its size."""
    command = ["time", "--format=%M", sys.argv[1], *map(str, words)]
    return int(subprocess.run(command, capture_output=True, check=True).stderr) / 1024


def accumulator_ms(folder: Path) -> float:
    return 1000 * seconds_for(EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload)


def rust_server_ms(folder: Path) -> float:
    command = [tensorboard_data_server.server_binary(), f"--logdir={folder}", "--reload=once"]
    command += ["--host=127.0.0.1", "--port=0", "--verbose", "--checksum"]
    command += ["--samples-per-plugin=scalars=all"]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as server:
        next(line for line in server.stderr or () if "Finished load cycle" in line)
        elapsed = time.perf_counter() - start
        server.kill()
    return 1000 * elapsed


def main() -> int:
    table = Table()
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        page = Path(scratch, "report.html")
        events = write_run(Path(scratch, "events"), 10**6)
        (events / "dllogger.json").unlink()  # so that all read the same file, with its checksums
        slow = [accumulator_ms(events) for _ in range(3)]
        rust = [rust_server_ms(events) for _ in range(ROUNDS)]
        commands = {"export": ["export"], "report": ["report", "-o", str(page)]}
        for name, words in commands.items():
            ours = [command_ms(*words, events) for _ in range(ROUNDS)]
            label = f"{name} of 1 million scalars"
            table.compare(f"{label} / EventAccumulator", "ms", ours[:3], slow, 1 / 20)
            table.compare(f"{label} / TensorBoard's Rust server", "ms", ours, rust, 1 / 3)

        usual = write_run(Path(scratch, "usual"), 10**6)
        large = write_run(Path(scratch, "large"), 10**7)
        for name, words in commands.items():
            short, long = ([command_ms(*words, each) for _ in range(3)] for each in (usual, large))
            label = f"{name}, a million scalars of 10 / of 1"
            table.compare(label, "ms", [each / 10 for each in long], short, 1.25)
        peak = peak_mib("report", "-o", page, large)
        table.compare("report of 10 million, memory / 100 MiB", "MiB", [peak], [100], 1)
        table.compare(
            "report of 10 million, size / 2 MB", "MB", [page.stat().st_size / 1e6], [2], 1
        )
    return table.missed


if __name__ == "__main__":
    sys.exit(main())
