"""A script with its own loader and nested loops, for each kind of source.

own_loop.py stops SOURCE...       trains each undisturbed, and again with a stop after every step
own_loop.py train SOURCE [KILL]   trains once, and kills itself at that chance to do so
own_loop.py count [BREAK]         prints its samples; the last rank breaks in that step
"""

import itertools
import os
import random
import signal
import sys

import numpy
import torch
from torch import nn
from torch.utils import data

import trainhooks

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
ROWS = 11


def place():
    is_parallel = torch.distributed.is_initialized()
    return (
        (torch.distributed.get_rank(), torch.distributed.get_world_size())
        if is_parallel
        else (0, 1)
    )


def augmented(index):
    return torch.full((3,), index / ROWS) + torch.rand(3) + random.random() + numpy.random.rand()


def mixed(rows):
    batch = torch.stack(rows)
    return batch + torch.rand(()) * batch.flip(0)


class Noisy(data.Dataset):
    def __init__(self):
        self.own = numpy.random.default_rng(5)

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return augmented(index) + self.own.random()


class Buckets:
    """Shuffles its list in place, counts its epochs, draws as it goes, and has no length."""

    def __init__(self):
        self.groups, self.epoch = [[0, 1, 2], [3, 4], [5, 6, 7, 8], [9, 10]], 0

    def __iter__(self):
        random.Random(self.epoch).shuffle(self.groups)
        for group in self.groups:
            yield random.sample(group, len(group))
        self.epoch += 1


class Stream(data.IterableDataset):
    """Its length differs by rank."""

    def __init__(self):
        self.rank = place()[0]

    def __iter__(self):
        worker = data.get_worker_info()
        first, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        return map(augmented, range(first, ROWS + 4 * self.rank, stride))


class Cursor(data.IterableDataset):
    """A stream with a state, which it stores for later."""

    def __init__(self, draws):
        self.draws, self.next, self.resume_at = draws, 0, 0

    def __iter__(self):
        self.next, self.resume_at = self.resume_at, 0
        while self.next < ROWS:
            self.next += 1
            yield augmented(self.next) if self.draws else torch.full((3,), self.next / ROWS)

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.resume_at = state["next"]


class Leaky(Cursor):
    """Its state leaves out its shuffle buffer."""

    def __iter__(self):
        buffer = []
        for row in super().__iter__():
            buffer.append(row)
            if len(buffer) == 3:
                yield buffer.pop(random.randrange(3))
        yield from buffer


def stateful(*arguments, **settings):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return StatefulDataLoader(*arguments, **settings)


def hugging_face():
    import datasets

    rows = datasets.Dataset.from_dict({"index": range(ROWS)}).to_iterable_dataset(num_shards=2)
    rows = rows.shuffle(seed=1, buffer_size=4)
    loader = data.DataLoader(
        rows, 3, collate_fn=lambda rows: mixed([augmented(row["index"]) for row in rows])
    )
    return lambda epoch: rows.set_epoch(epoch) or loader


def distributed():
    rank, ranks = place()
    sampler = data.DistributedSampler(Noisy(), ranks, rank)
    loader = data.DataLoader(Noisy(), 4 // ranks, sampler=sampler)
    return lambda epoch: sampler.set_epoch(epoch) or loader


def same(loader):
    return lambda epoch: loader


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def drawn_subset(epoch):
    rows = data.Subset(Noisy(), torch.randperm(ROWS)[:9].tolist())
    return data.DataLoader(rows, 3, shuffle=True, generator=seeded(epoch))


def shared_generator():
    generator = seeded(3)
    return lambda epoch: data.DataLoader(Noisy(), 3, shuffle=True, generator=generator)


# Each makes a function that gives an epoch's loader.
SOURCES = {
    "shuffled": lambda: same(data.DataLoader(Noisy(), 3, shuffle=True, collate_fn=mixed)),
    "workers": lambda: same(data.DataLoader(Noisy(), 3, shuffle=True, num_workers=2)),
    "persistent": lambda: same(
        data.DataLoader(Noisy(), 3, True, num_workers=1, persistent_workers=True, collate_fn=mixed)
    ),
    "own_generator": lambda: same(data.DataLoader(Noisy(), 3, shuffle=True, generator=seeded(2))),
    "shared_generator": shared_generator,
    "same_seed": lambda: lambda epoch: data.DataLoader(Noisy(), 3, True, generator=seeded(2)),
    "weighted": lambda: same(
        data.DataLoader(Noisy(), 3, sampler=data.WeightedRandomSampler(range(1, 12), 10))
    ),
    "buckets": lambda: same(data.DataLoader(Noisy(), batch_sampler=Buckets())),
    "distributed": distributed,
    "new_each_epoch": lambda: drawn_subset,
    "stream": lambda: same(data.DataLoader(Stream(), 3)),
    "stream_workers": lambda: same(
        data.DataLoader(Stream(), 3, num_workers=2, persistent_workers=True)
    ),
    "cursor": lambda: same(data.DataLoader(Cursor(draws=True), 3)),
    "leaky": lambda: same(data.DataLoader(Leaky(draws=False), 3)),
    "hugging_face": hugging_face,
    "stateful": lambda: same(stateful(Noisy(), 3, shuffle=True)),
    "stateful_stream": lambda: same(stateful(Cursor(draws=False), 3, num_workers=1)),
    "stateful_noise": lambda: same(stateful(Cursor(draws=True), 3, num_workers=1)),
    "list": lambda: same(list(torch.randn(ROWS, 3).split(3))),
    "generator": lambda: lambda epoch: (mixed([augmented(i), augmented(epoch)]) for i in range(4)),
}


def train(source, folder=None, tick=lambda: None, **options):
    torch.manual_seed(0)
    random.seed(0)
    numpy.random.seed(0)
    loader_of = SOURCES[source]()
    model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3), nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    scheduler, ends, steps = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8), [], []
    with trainhooks.Run(folder, max_epochs=2, seed=1, quiet=True, **options) as run:
        run.keep(model=model, optimizer=optimizer, scheduler=scheduler, ends=ends, steps=steps)
        for epoch in run.epochs():
            optimizer.param_groups[0]["momentum"] *= 0.9  # code before the inner loop
            run.log(momentum=optimizer.param_groups[0]["momentum"])
            for batch in run.batches(loader_of(epoch)):
                tick()
                optimizer.zero_grad()
                loss = model(batch.float()).square().mean()
                loss.backward()
                for weight in model.parameters() if run.ranks > 1 else ():
                    torch.distributed.all_reduce(weight.grad)
                optimizer.step()
                steps.append(run.step)
                run.log(loss=loss)
            scheduler.step()
            tick()
            ends.append(epoch)
            run.log(noise=torch.rand(()))
    assert (ends, steps) == ([0, 1], list(range(1, run.step + 1))), (ends, steps)
    return run.step


def stop_after_every_step(source):
    for step in range(1, train(source, f"{source}-whole")):
        try:
            train(source, f"{source}-parts", stop_at=step)
        except SystemExit as stop:
            assert stop.code == 75
        else:
            raise AssertionError(f"{source} did not stop after step {step}")
    train(source, f"{source}-parts")


def count_samples(last_step="0"):
    rank, ranks = place()
    loader = data.DataLoader(range(24), 2, sampler=data.DistributedSampler(range(24), ranks, rank))
    with trainhooks.Run(max_epochs=1) as run:
        for batch in run.batches(loader):
            os.write(1, "".join(f"sample {each}\n" for each in batch).encode())
            if run.step == int(last_step) and rank == ranks - 1:
                break


def main(task, *words):
    torch.set_num_threads(1)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        ranks = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
        torch.distributed.init_process_group("gloo", os.environ["RENDEZVOUS"], **ranks)
    if task == "count":
        count_samples(*words)
        return
    if task == "stops":
        os.chdir(os.path.dirname(os.environ.pop("TRAINHOOKS_DIR")))
        for source in words:
            stop_after_every_step(source)
        return
    chances = itertools.count(1)

    def tick():
        if str(next(chances)) in words[1:] and place()[0] == place()[1] - 1:
            os.kill(os.getpid(), signal.SIGKILL)

    train(words[0], tick=tick, checkpoint_every=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
