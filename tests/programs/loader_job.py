"""A job that has every one of its processes signalled: SIGNAL START_METHOD LOADER [WORD...].

LOADER is `ours`, or one of the program's own that starts `before` the run, `inside` the block, or
in an `evaluation`. With `early` the signal comes while the workers are starting.
"""

import os
import signal
import sys
import time
from pathlib import Path

import torch

import trainhooks

name, method, kind, *words = sys.argv[1:]
if "file_system" in words:
    torch.multiprocessing.set_sharing_strategy("file_system")


def descendants(pid):
    found = []
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"\nPPid:\t{pid}\n" in status.read_text():
                found += [int(status.parent.name), *descendants(status.parent.name)]
        except OSError:
            continue
    return found


def signal_the_job():
    """Another process sends it, as under a scheduler, and also to those that left the group."""
    job = [os.getpid(), *descendants(os.getpid())]
    print(*job, flush=True)
    sender = os.fork()
    if sender == 0:
        for pid in reversed(job):
            os.kill(pid, signal.Signals[name])
        os._exit(0)
    os.waitpid(sender, 0)


def main():
    rows = torch.arange(400.0)
    settings = {"num_workers": 1, "multiprocessing_context": method, "persistent_workers": True}
    own = torch.utils.data.DataLoader(rows, batch_size=4, **settings)
    batches = iter(own) if kind == "before" else None
    with trainhooks.Run(dataset_size=len(rows), batch_size=4) as run:
        run.keep(weight=torch.zeros(2))
        for _ in run:
            if kind == "evaluation":
                with run.evaluation():
                    batches = iter(own)
            batches = batches or iter(run.loader(rows, **settings) if kind == "ours" else own)
            if "early" not in words:
                next(batches)
            signal_the_job()
            time.sleep(0.2)
            for _ in range(5):  # more than were loaded ahead
                next(batches)
            if "die" in words:
                os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
