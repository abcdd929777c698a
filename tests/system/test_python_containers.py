"""Containers that run.keep restores in place, and optimisers that it was not given."""

import argparse
import collections
import copy
import dataclasses
import datetime
import enum
import types
import typing
from pathlib import Path

import numpy
import pytest
import torch
from torch import nn

import trainhooks

pytestmark = pytest.mark.release_build


def train(job, last, step=lambda number: None, **objects):
    with trainhooks.Run(job.folder, max_steps=last, seed=0, quiet=True) as run:
        run.keep(**objects)
        for number in run:
            step(number)


class Phase(enum.Enum):
    WARM = 1
    COLD = 2


class Point(typing.NamedTuple):
    step: int
    phase: Phase


@dataclasses.dataclass(frozen=True, slots=True)
class Result:
    point: Point
    path: Path


@dataclasses.dataclass
class Progress:
    phase: Phase = Phase.WARM
    results: list = dataclasses.field(default_factory=list)
    total: numpy.ndarray = dataclasses.field(default_factory=lambda: numpy.zeros(1))


class Attributes(dict):
    __getattr__ = dict.__getitem__


def test_each_kind_of_container_resumes_after_every_step(job, twin):
    def launch(each, last):
        kept = {
            "progress": Progress(),
            "arguments": argparse.Namespace(gone=True, device=torch.device("cpu")),
            "spaces": [types.SimpleNamespace(best=None)],
            "nested": collections.defaultdict(lambda: collections.defaultdict(list)),
            "counter": collections.Counter(a=1),
            "recent": collections.deque(maxlen=2),
            "seen": {0},
            "attributes": Attributes(days=[]),
            "pair": ([], torch.zeros(1)),
        }
        results, total, space = kept["progress"].results, kept["progress"].total, kept["spaces"][0]

        def step(number):
            kept["progress"].phase = Phase.COLD
            results.append(Result(Point(number, Phase.WARM), Path(f"{number}.png")))
            total[0] += number
            vars(kept["arguments"]).pop("gone", None)
            kept["spaces"].insert(0, number)
            space.best = torch.rand(2)
            kept["nested"][number % 2][Phase.COLD].append(numpy.float32(number))
            kept["counter"].update("ab")
            kept["recent"].append(number)
            kept["seen"] ^= {0, number}
            kept["attributes"].days.append(datetime.date(2020, 1, number))
            kept["pair"][0].append(kept["pair"][1].add_(1).item())

        train(each, last, step, **kept)
        return repr(kept | {"nested": dict(kept["nested"])})

    for last in (1, 2, 3, 4):
        resumed = launch(job, last)
    assert resumed == launch(job, 4) == launch(twin, 4)


def test_containers_are_one_or_two_as_training_left_them(job):
    def launch():
        defaults = {"loss": 9}
        state = {"best": defaults, "last": defaults, "all": []}

        def step(_):
            state["best"], state["last"] = {"loss": 1}, {"loss": 1}
            state["all"].append(state["last"])

        train(job, 1, step, state=state)
        return defaults, state

    launch()
    defaults, state = launch()
    assert defaults == {"loss": 9} and state["best"] == state["last"] == {"loss": 1}
    assert state["all"][0] is state["last"] is not state["best"]


def test_modules_and_optimisers_in_containers_are_kept_by_themselves(job, twin, capfd):
    def launch(each, last):
        torch.manual_seed(last)
        nets = {"actor": nn.Linear(2, 1), "critic": nn.Linear(2, 1)}
        for weight in (weight for net in nets.values() for weight in net.parameters()):
            nn.init.constant_(weight, 0.5)
        optimizers = tuple(torch.optim.Adam(net.parameters()) for net in nets.values())
        noise = numpy.random.default_rng(0)
        state = types.SimpleNamespace(optimizers=optimizers, nets=nets, noise=noise, best=None)

        def step(_):
            for net, optimizer in zip(state.nets.values(), state.optimizers, strict=True):
                optimizer.zero_grad()
                (net(torch.randn(2)) * state.noise.random()).sum().backward()
                optimizer.step()
            state.best = copy.deepcopy(nets["actor"].state_dict())
            nets["actor"], nets["critic"] = nets["critic"], nets["actor"]
            state.optimizers = state.optimizers[::-1]

        train(each, last, step, state=state)
        return repr([state.best, nets["actor"].state_dict(), state.optimizers[0].state_dict()])

    launch(job, 3)
    assert launch(job, 6) == launch(twin, 6)
    assert set(trainhooks.load_weights(job.folder, "state.nets.actor")) == {"weight", "bias"}
    assert "not kept" not in capfd.readouterr().err


ENDLESS = []
ENDLESS.append(ENDLESS)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0.5, r'"x" is a float.*state = {"x": x}; run.keep\(state=state\)'),
        (None, "keep it in a dict"),
        (numpy.float32(1), "keep it in a dict"),
        (Point(1, Phase.WARM), '"x.step" is a int in a tuple'),
        ({"a": [print]}, '"x/a/0" is a builtin_function'),
        (ENDLESS, "holds itself"),
    ],
)
def test_what_cannot_come_back_is_refused_with_the_remedy(job, value, message):
    with pytest.raises(trainhooks.Error, match=message):
        train(job, 1, x=value)


@pytest.mark.parametrize(
    ("changed", "message"),
    [([], '"x" was no list'), ({"w": torch.zeros(3)}, r'"x/w" is F32 \[2\] in the checkpoint')],
)
def test_a_changed_container_is_named(job, changed, message):
    train(job, 1, x={"w": torch.zeros(2)})
    with pytest.raises(trainhooks.Error, match=message):
        train(job, 2, x=changed)


def test_an_optimiser_or_scheduler_that_was_not_kept_is_named_once(job, capfd):
    model, schedulers = nn.Linear(1, 1), torch.optim.lr_scheduler
    kept, hidden, lost = (
        kind(model.parameters()) for kind in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)
    )
    chain = schedulers.ChainedScheduler([schedulers.StepLR(kept, 1), schedulers.ConstantLR(kept)])
    plateau, original = schedulers.ReduceLROnPlateau(kept), schedulers.LRScheduler.step

    class Trainer:
        def state_dict(self):
            return hidden.state_dict()

        def load_state_dict(self, state):
            hidden.load_state_dict(state)

    def step(_):
        for each in (kept, hidden, lost, chain):
            each.step()
        plateau.step(1.0)

    train(job, 2, step, model=model, optimizer=kept, chain=chain, trainer=Trainer())
    lines = [line for line in capfd.readouterr().err.splitlines() if "was not kept" in line]
    assert len(lines) == 2 and "AdamW" in lines[0] and "ReduceLROnPlateau" in lines[1]
    assert schedulers.LRScheduler.step is original
