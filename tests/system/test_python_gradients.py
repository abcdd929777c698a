"""Gradients are in a checkpoint until an optimiser step has used them, and no longer."""

import contextlib
import json
import sys

import pytest
import torch
from torch import nn

import trainhooks

pytestmark = [pytest.mark.release_build, pytest.mark.filterwarnings("ignore::UserWarning")]


def has_gradients(job):
    return any("gradients" in name for tensors in job.state().values() for name in tensors)


def train(job, style, every=3, **options):
    with (
        contextlib.suppress(SystemExit),
        trainhooks.Run(job.folder, max_steps=9, seed=1, quiet=True, **options) as run,
    ):
        model = nn.Sequential(nn.Embedding(5, 3, sparse=style == "sparse"), nn.Linear(3, 1))
        weights = list(model.parameters())
        if style == "masters":
            weights = [each.detach().clone() for each in weights]
        if style == "flat":
            flat = torch.zeros(19).split([15, 3, 1])
            for weight, part in zip(weights, flat, strict=True):
                weight.grad = part.view_as(weight)
        optimizer = torch.optim.SGD(weights[style == "stray" :], lr=0.1, fused=style == "fused")
        scaler = torch.amp.GradScaler("cpu", growth_interval=2, enabled=style == "scaler")
        run.keep(model=model, scaler=scaler, **{} if style == "unkept" else {"sgd": optimizer})
        for step in run:
            if (step - 1) % every == 0:
                model.zero_grad(set_to_none=style != "flat")
            loss = model(torch.randint(5, (4,))).square().mean()
            scaler.scale(loss * (1e38 if style == "scaler" and step == 4 else 1)).backward()
            if step % every:
                continue
            for master, weight in zip(weights, model.parameters(), strict=True):
                master.grad = weight.grad.clone() if style == "masters" else master.grad
            scaler.step(optimizer)
            scaler.update()
            for master, weight in zip(weights, model.parameters(), strict=True):
                weight.data.copy_(master.data)
    return has_gradients(job)


STYLES = ["plain", "sparse", "flat", "fused", "scaler", "unkept", "stray"]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("keep_random", [True, False])
def test_a_stop_between_updates_resumes_exactly(job, twin, style, keep_random, monkeypatch):
    if not keep_random:
        monkeypatch.setattr(torch, "randint", lambda *_: torch.tensor([0, 1, 1, 4]))
    for stop in (1, 2, 3, 4, 6, 8):
        assert train(job, style, keep_random=keep_random, stop_at=stop) == bool(stop % 3)
    for each in (job, twin):
        train(each, style, keep_random=keep_random)
    assert job.state() == twin.state()


@pytest.mark.parametrize("style", [*STYLES, "masters"])
def test_used_gradients_are_not_saved(job, style):
    assert not train(job, style, every=1, stop_at=4)


def test_gradients_that_wait_for_master_weights_are_saved(job):
    assert train(job, "masters", stop_at=4)


def test_a_compiled_step_uses_gradients_too(job):
    with trainhooks.Run(job.folder, max_steps=3) as run:
        model = nn.Linear(2, 1)
        optimizer = torch.optim.AdamW(model.parameters())
        update = torch.compile(lambda: optimizer.step(), backend="eager")
        run.keep(model=model, optimizer=optimizer)
        for _ in run:
            optimizer.zero_grad()
            model(torch.ones(2)).backward()
            update()
    assert not has_gradients(job)


RANKS = """
import contextlib, json, sys, torch, trainhooks
rank, ranks, keep_random = map(int, sys.argv[2:5])
torch.distributed.init_process_group("gloo", sys.argv[1], rank=rank, world_size=ranks)
def train(dir, **options):
    with contextlib.suppress(SystemExit), trainhooks.Run(
        sys.argv[5] + dir, max_steps=6, seed=1, keep_random=bool(keep_random), **options
    ) as run:
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01 * (1 + rank))  # rank 0's counts
        run.keep(model=model, optimizer=optimizer)
        for step in run:
            with model.no_sync() if step % 3 else contextlib.nullcontext():
                model(torch.tensor([step / 7, rank + 1.0])).square().sum().backward()
            if step % 3 == 0:
                optimizer.step()
                optimizer.zero_grad()
    return [each.tolist() for each in model.parameters()]
if ranks == 1:
    train("-left", stop_at=5)
    sys.exit()
for stop in (1, 3, 5):
    train("-parts", stop_at=stop)
train("-left", stop_at=4)
print(json.dumps([train("-parts"), train("-whole")]))
"""


@pytest.mark.parametrize("keep_random", [1, 0])
def test_each_rank_gets_its_own_gradients_back(job, keep_random):
    def launch(ranks):
        command = [sys.executable, "-c", RANKS, f"file://{job.folder}-{ranks}.ranks"]
        variables = {"TRAINHOOKS_DIR": "", "GLOO_SOCKET_IFNAME": "lo"}
        started = [
            job.spawn([*command, rank, ranks, keep_random, job.folder], env=variables, dir="")
            for rank in range(ranks)
        ]
        return [each.wait(0) for each in started]

    for rank in launch(2):
        resumed, whole = json.loads(rank.out.splitlines()[-1])
        assert resumed == whole
    if not keep_random:
        launch(1)
