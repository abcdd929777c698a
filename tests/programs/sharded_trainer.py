"""A PyTorch job whose model or optimiser is sharded in one of several ways. Arguments are
NAME=VALUE. Rank 0 saves the whole state that the launch began with, and that it ended with."""

import datetime
import os
import sys

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import parallel

import trainhooks

settings = dict(word.split("=") for word in sys.argv[1:])
KIND, WIDTH, SAMPLES = settings.get("kind", "fsdp"), int(settings.get("width", 7)), 60


def whole(value):
    return (value.full_tensor() if hasattr(value, "full_tensor") else value).detach().clone()


def build(ranks):
    """The sizes are odd, and the last layer has fewer rows than there are ranks."""
    model = nn.Sequential(
        nn.Linear(5, WIDTH),
        nn.Linear(WIDTH, WIDTH + 1),
        nn.Linear(WIDTH + 1, WIDTH),
        nn.Dropout(0.2),
        nn.Linear(WIDTH, 1),
    )
    model[0].requires_grad_("frozen" not in settings)
    if KIND in ("tp", "2d"):
        mesh = init_device_mesh("cpu", (ranks // 2, 2), mesh_dim_names=("data", "tensor"))
        plan = {"1": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        parallel.parallelize_module(model, mesh["tensor"], plan)
    if KIND in ("fsdp", "hsdp", "2d"):
        shape = (2, ranks // 2) if KIND == "hsdp" else (ranks,)
        names = ("copy", "shard")[-len(shape) :]
        data = (
            mesh["data"] if KIND == "2d" else init_device_mesh("cpu", shape, mesh_dim_names=names)
        )
        fully_shard(model, mesh=data)
    weights = [each for each in model.parameters() if each.requires_grad]
    if KIND == "zero":
        return model, ZeroRedundancyOptimizer(weights, torch.optim.AdamW, lr=0.01)
    return model, torch.optim.AdamW(weights, lr=0.01)


class Wrapper:
    def __init__(self, **parts):
        self.parts = parts

    def state_dict(self):
        return {name: each.state_dict() for name, each in self.parts.items()}

    def load_state_dict(self, state):
        for name, each in self.parts.items():
            each.load_state_dict(state[name])


@torch.no_grad()
def keep_sums(weight, moments, average):
    """Tensors that training makes, of which some are sharded unlike their weight."""
    moments["rows"] = moments.get("rows", 0) + weight.sum(1)
    moments["columns"] = (
        moments["columns"] + weight.sum(0) if "columns" in moments else weight.sum(0)
    )
    average["weight"] = average.get("weight", weight).lerp(weight, 0.5)


def write_state(run, model, optimizer, average, name):
    if KIND == "zero":
        optimizer.consolidate_state_dict()
    moments = optimizer.state_dict()["state"] if KIND != "zero" or run.rank == 0 else {}
    state = {key: whole(each) for key, each in model.state_dict().items()}
    state |= {f"{i}/{key}": whole(each) for i in moments for key, each in moments[i].items()}
    state |= {f"average/{key}": whole(each) for key, each in average.items()}
    if run.rank == 0:
        torch.save(state, f"{settings.get('states', run.options['dir'])}.{name}")


def main():
    torch.set_num_threads(1)
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    timeout = datetime.timedelta(seconds=int(settings.get("timeout", 60)))
    distributed.init_process_group(
        "gloo", os.environ["RENDEZVOUS"], timeout=timeout, rank=rank, world_size=ranks
    )
    every = int(settings.get("accumulate", 1))
    with trainhooks.Run(seed=3, dataset_size=SAMPLES, global_batch_size=12) as run:
        os.write(1, f"rank {rank} has opened the run\n".encode())
        model, optimizer = build(ranks)
        trained = nn.parallel.DistributedDataParallel(model) if KIND in ("ddp", "zero") else model
        average = {}
        parts = {"model": trained, "optimizer": optimizer}
        run.keep(**{"all": Wrapper(**parts)} if "wrapped" in settings else parts, average=average)
        batches = run.batch_sampler()
        run.restore()
        write_state(run, model, optimizer, average, "first")
        for count, step in enumerate(run):
            if count == 0:
                os.write(1, f"rank {rank} is process {os.getpid()}\n".encode())
            samples = batches[step]
            os.write(1, f"step {step} takes {list(samples)}\n".encode())
            inputs = torch.tensor(samples)[:, None] * torch.arange(5.0) / SAMPLES
            if "unless_updating" in settings:
                getattr(model, settings["unless_updating"])(step % every == 0)
            loss = trained(inputs).square().mean()
            loss.backward()
            if "clips" in settings:
                run.log(norm=nn.utils.clip_grad_norm_(model.parameters(), 1))
            if "logs_shard" in settings and rank == 0:
                run.histogram("weight", model[1].weight)
            if step % every == 0:
                optimizer.step()
                optimizer.zero_grad()
            if "sums" in settings:
                keep_sums(model[1].weight, optimizer.state[model[1].weight], average)
            run.log(loss=loss)
            if step == run.options["stop_at"]:
                write_state(run, model, optimizer, average, "last")
        write_state(run, model, optimizer, average, "last")


if __name__ == "__main__":
    main()
