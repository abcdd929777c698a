"""A PyTorch job with all that makes a resume hard. Arguments are NAME=VALUE, as for trainer.c."""

import contextlib
import datetime
import multiprocessing
import os
import random
import signal
import sys
import time

import numpy
import torch
from torch import nn

import trainhooks

settings = dict(word.split("=") for word in sys.argv[1:])


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        noise = torch.randn(6) + random.random() + numpy.random.rand()
        return torch.arange(6.0) * index / 100 + noise, index % 3


def kill_a_worker_once():
    with contextlib.suppress(FileExistsError):
        os.mkdir("worker killed")
        multiprocessing.active_children()[0].kill()


def main():
    torch.set_num_threads(1)
    if "RANK" in os.environ:
        place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
        timeout = datetime.timedelta(seconds=int(settings.get("timeout", 1800)))
        torch.distributed.init_process_group(
            "gloo", os.environ.get("RENDEZVOUS"), timeout=timeout, **place
        )
    options = {
        "dataset_size": 100,
        "batch_size": 8,
        "seed": 3,
        "eval_every": 7,
        "checkpoint_every": 5,
    }
    with trainhooks.Run(**options) as run:
        os.write(1, f"rank {run.rank} has opened the run\n".encode())
        model = nn.Sequential(
            nn.Linear(6, 16), nn.BatchNorm1d(16), nn.Dropout(0.3), nn.Linear(16, 3)
        )
        if settings.get("do") == "raise_early" and run.rank == 1:
            raise ValueError("planted before the loop")
        parallel = model
        if run.ranks > 1:
            parallel = nn.parallel.DistributedDataParallel(
                model, find_unused_parameters="fixed_buckets" in settings
            )
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [9, 30, 70], 0.7)
        run.keep(model=parallel, optimizer=optimizer, schedule=schedule)
        loader = run.loader(Noisy(), num_workers=int(settings.get("workers", 2)))
        for count, (step, (inputs, labels)) in enumerate(zip(run, loader, strict=False)):
            if count == 0:
                os.write(1, f"rank {run.rank} is process {os.getpid()}\n".encode())
            loss = nn.functional.cross_entropy(parallel(inputs), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            run.log(loss=loss, draw=random.random() + numpy.random.rand())
            time.sleep(float(settings.get("sleep", 0)))
            if step == int(settings.get("raise_at", 0)) and run.rank == int(settings["on"]):
                raise ValueError("planted in a step")
            if step == int(settings.get("lose_worker_at", 0)) and run.rank == int(settings["on"]):
                kill_a_worker_once()
            if step == int(settings.get("at", 0)):
                os.killpg(0, signal.Signals[settings["do"]])
            if run.due("eval"):
                with run.evaluation() as evaluation:
                    if step == int(settings.get("eval_at", 0)):
                        rows = torch.utils.data.DataLoader(range(3), num_workers=1)
                        for _ in evaluation.batches(rows):
                            os.killpg(0, signal.SIGUSR1)
                            time.sleep(0.3)
                    evaluation.add("loss", loss, len(labels))
                    everyone = evaluation.gather({"rank": run.rank})
                    expected = [{"rank": rank} for rank in range(run.ranks)]
                    assert run.rank or everyone == expected or "eval_at" in settings
    os.write(1, b"the model is finished\n")


if __name__ == "__main__":
    main()
