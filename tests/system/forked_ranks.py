"""A PyTorch program on gloo ranks that start at once, because they are forked from one process
that has imported torch."""

import faulthandler
import multiprocessing
import os
import runpy
import sys

from jobs import ROOT, environment

TRAINER = str(ROOT / "tests/programs/torch_trainer.py")
SHARDED_TRAINER = str(ROOT / "tests/programs/sharded_trainer.py")
PATIENCE_SECONDS = 60
FORKS = multiprocessing.get_context("forkserver")
PRELOADED = [
    "torch",
    "torch._dynamo",
    "torch.distributed.fsdp",
    "torch.distributed.optim",
    "trainhooks",
]
FORKS.set_forkserver_preload(PRELOADED)


def be_rank(program, settings, variables, output):
    with output.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    faulthandler.dump_traceback_later(PATIENCE_SECONDS / 2, file=2)  # to show where it hangs
    os.environ.clear()
    os.environ.update(variables)
    multiprocessing.set_start_method("fork", force=True)  # for the loader
    sys.argv = [program, *settings]
    runpy.run_path(program, run_name="__main__")


class Ranks:
    """One launch, for a `with` block, whose end kills what is left of it."""

    def __init__(self, job, count, *settings, program=TRAINER, own=lambda rank: {}, **options):
        job.launches += 1
        self.output = job.folder.with_name(f"{job.folder.name}-{job.launches}.out")
        self.output.touch()
        place = {"WORLD_SIZE": count, "RENDEZVOUS": f"file://{self.output}.ranks"}
        self.processes = []
        for rank in range(count):
            variables = environment(
                place | {"RANK": rank} | own(rank), **{"dir": job.folder} | options
            )
            process = FORKS.Process(
                target=be_rank, args=(program, settings, variables, self.output)
            )
            process.start()
            self.processes.append(process)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        for process in self.processes:
            process.join()

    @property
    def err(self):
        """All that the ranks wrote, to either stream."""
        return self.output.read_text(errors="replace")

    def codes(self):
        return [process.exitcode for process in self.processes]

    def wait(self, code):
        for process in self.processes:
            process.join(PATIENCE_SECONDS)
        assert self.codes() == [code] * len(self.processes), self.err
        return self

    def kill(self):
        for process in self.processes:
            process.kill()
