"""A relaunch with other hyperparameters is refused, or trains with them."""

import argparse
import contextlib
import dataclasses
import functools
import json
import sys

import numpy
import pytest
import torch
from torch.optim import lr_scheduler

import trainhooks
from trainhooks import _tuning

pytestmark = [pytest.mark.release_build, pytest.mark.filterwarnings("ignore::UserWarning")]


class Decay:
    def __init__(self, rate):
        self.rate = rate

    def __call__(self, done):
        return self.rate**done


class OwnScheduler:
    """As other libraries have them: no subclass of torch's, and with a fixed first rate."""

    def __init__(self, optimizer):
        self.optimizer, self.last_epoch = optimizer, -1
        self.base_values = [g.setdefault("initial_lr", g["lr"]) for g in optimizer.param_groups]
        self.step()

    def step(self):
        self.last_epoch += 1
        for group, base in zip(self.optimizer.param_groups, self.base_values, strict=True):
            group["lr"] = base * self.last_epoch / 10

    def get_last_lr(self):
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self):
        return {key: each for key, each in vars(self).items() if key != "optimizer"}

    def load_state_dict(self, state):
        vars(self).update(state)


def warm_up(done, steps):
    return min(1, (done + 1) / steps)


def warm_cosine(optimizer, n):
    first = lr_scheduler.LinearLR(optimizer, 0.1, total_iters=n)
    return lr_scheduler.SequentialLR(
        optimizer, [first, lr_scheduler.CosineAnnealingLR(optimizer, 12, 1e-3)], [n]
    )


# `n` stands for a setting of the scheduler's own.
SCHEDULES = {
    "none": lambda o, n: None,
    "lambda": lambda o, n: lr_scheduler.LambdaLR(o, functools.partial(warm_up, steps=3 * n)),
    "callable": lambda o, n: lr_scheduler.LambdaLR(o, Decay(1 / n)),
    "step": lambda o, n: lr_scheduler.StepLR(o, n, 1 / n),
    "milestones": lambda o, n: lr_scheduler.MultiStepLR(o, [n, 8]),
    "cosine": lambda o, n: lr_scheduler.CosineAnnealingLR(o, 6 * n, eta_min=1e-3),
    "restarts": lambda o, n: lr_scheduler.CosineAnnealingWarmRestarts(o, n, 2),
    "one cycle": lambda o, n: lr_scheduler.OneCycleLR(
        o, [float(group["lr"]) for group in o.param_groups], 6 * n
    ),
    "cyclic": lambda o, n: lr_scheduler.CyclicLR(
        o, o.param_groups[0]["lr"] / 8, 0.5, 3, mode="exp_range", gamma=1 / n
    ),
    "own": lambda o, n: OwnScheduler(o),
    "warm-up": warm_cosine,
    "chained": lambda o, n: lr_scheduler.ChainedScheduler(
        [lr_scheduler.ConstantLR(o, 0.5, n), lr_scheduler.ExponentialLR(o, 0.9)]
    ),
    "plateau": lambda o, n: lr_scheduler.ReduceLROnPlateau(o, factor=0.5, patience=1),
}


class Trainer:
    def __init__(self, **parts):
        vars(self).update(parts)

    def state_dict(self):
        return {name: part.state_dict() for name, part in vars(self).items()}

    def load_state_dict(self, state):
        for name, part in vars(self).items():
            part.load_state_dict(state[name])


def train(job, schedule="none", lr=0.1, n=2, head=0.5, style="", settings=None, **options):
    """Returns the settings of each group in each step that it takes."""
    used = []
    with (
        contextlib.suppress(SystemExit),
        trainhooks.Run(job.folder, max_steps=10, seed=1, quiet=True, **options) as run,
    ):
        model = torch.nn.Linear(2, 1)
        rate = torch.tensor if style == "tensor" else float
        groups = [{"params": [model.weight]}, {"params": [model.bias], "lr": rate(lr * head)}]
        optimizer = torch.optim.AdamW(groups, lr=rate(lr), **settings or {})
        held = optimizer.param_groups[0]["lr"]
        run.keep(model=model, **{} if style == "held" else {"optimizer": optimizer})
        scheduler = SCHEDULES[schedule](optimizer, n)
        if style == "held":
            run.keep(trainer=Trainer(scheduler=scheduler, optimizer=optimizer))
        elif scheduler:
            run.keep(scheduler=scheduler)
        for step in run:
            assert style != "tensor" or optimizer.param_groups[0]["lr"] is held
            for group in optimizer.param_groups:
                used.append([float(group["lr"]), group["weight_decay"], *group["betas"]])
            optimizer.zero_grad()
            model(torch.randn(4, 2)).square().mean().backward()
            optimizer.step()
            if scheduler:
                scheduler.step(*[1.0] * (schedule == "plateau"))
                assert scheduler.get_last_lr()[0] == optimizer.param_groups[0]["lr"]
            if style == "by hand" and step in (2, 7):
                optimizer.param_groups[0]["lr"] *= 0.3
    return numpy.array(used).reshape(-1, 2, 4)


def recorded(job):
    manifest = json.loads((job.checkpoint(job.checkpoints()[-1]) / "manifest.json").read_text())
    return next(each for each in manifest.values() if "parameters" in str(each))["parameters"]


def check_change(job, twin, same, change):
    train(job, **same, stop_at=5)
    used = numpy.concatenate(
        [train(job, **same, **change, stop_at=7), train(job, **same, **change)]
    )
    numpy.testing.assert_allclose(used, train(twin, **same, **change)[5:], rtol=1e-5)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("change", [{"lr": 0.05}, {"n": 4}, {"head": 1}], ids=str)
def test_a_change_applies_at_the_same_place_in_the_schedule(job, twin, schedule, change):
    check_change(job, twin, {"schedule": schedule}, change)


@pytest.mark.parametrize(
    ("style", "schedule"),
    [
        *(("tensor", each) for each in ("none", "step", "warm-up", "plateau")),
        *(("held", each) for each in ("one cycle", "step", "warm-up", "plateau")),
        *(("by hand", each) for each in ("none", "step", "lambda", "plateau")),
    ],
)
def test_however_the_program_holds_the_rate(job, twin, schedule, style):
    check_change(job, twin, {"schedule": schedule, "style": style}, {"lr": 0.02})


@pytest.mark.parametrize("schedule", ["step", "one cycle"])
def test_the_other_settings_apply_too(job, twin, schedule):
    settings = {"weight_decay": 0.3, "betas": (0.8, 0.9), "amsgrad": True}
    check_change(job, twin, {"schedule": schedule}, {"settings": settings})


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_without_a_change_a_resume_is_exact(job, twin, schedule):
    parts = [train(job, schedule, stop_at=stop) for stop in (1, 5, None)]
    assert (numpy.concatenate(parts) == train(twin, schedule)).all()
    assert job.state() == twin.state()


def test_the_built_settings_are_recorded(job):
    train(job, "warm-up", stop_at=5)
    assert recorded(job).items() >= {
        ("optimizer.0.lr", 0.1),
        ("optimizer.1.lr", 0.05),
        ("optimizer.weight_decay", 0.01),
        ("optimizer.betas", "[0.9, 0.999]"),
        ("scheduler.milestones", "[2]"),
        ("scheduler.1.T_max", 12),
    }
    assert not any("epoch" in name or "initial" in name for name in recorded(job))


@pytest.mark.parametrize("schedule", ["step", "one cycle"])
@pytest.mark.parametrize("allowed", ["lr", ["gamma", "lr"], ("lr",), True])
def test_another_command_needs_allow_changes(job, monkeypatch, schedule, allowed):
    train(job, schedule, stop_at=5)
    monkeypatch.setattr(sys, "argv", ["train.py", "--lr", "0.2"])
    for refused in (None, False, [], ["gamma"]):
        with pytest.raises(trainhooks.Error, match=r"optimizer\.0\.lr was 0\.1 and is 0\.2"):
            train(job, schedule, lr=0.2, allow_changes=refused)
    assert len(train(job, schedule, lr=0.2, allow_changes=allowed)) == 5


def test_groups_that_begin_to_differ_are_a_change(job, monkeypatch):
    train(job, head=1, stop_at=5)
    monkeypatch.setattr(sys, "argv", ["train.py", "--head", "0.5"])
    with pytest.raises(trainhooks.Error, match=r"optimizer\.lr was 0\.1"):
        train(job)


def test_a_change_applies_to_another_runs_checkpoint(job, twin):
    train(twin, "step", stop_at=5)
    assert train(job, "step", lr=0.4, start_from=twin.checkpoint(5))[0, 0, 0] == 0.1


def test_a_group_that_training_added_follows_the_defaults_that_it_took(job):
    def rates(lr, last):
        with trainhooks.Run(job.folder, max_steps=last, allow_changes="lr") as run:
            model = torch.nn.Linear(1, 1)
            optimizer = torch.optim.SGD([model.weight], lr=lr)
            run.keep(model=model, optimizer=optimizer)
            for step in run:
                if step == 1:
                    optimizer.add_param_group({"params": [model.bias]})
        return [group["lr"] for group in optimizer.param_groups]

    assert (rates(0.1, 2), rates(0.3, 4)) == ([0.1, 0.1], [0.3, 0.3])


def test_a_checkpoint_that_remembers_no_settings_keeps_its_own(job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_tuning, "find_parts", lambda kept: {})
        train(job, "step", stop_at=5)
    assert train(job, "step", lr=0.4)[0, 0, 0] == 0.025


def test_objects_that_outlive_a_run_are_not_taken_for_a_change(job):
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1.0)
    for last in (2, 4):
        with trainhooks.Run(job.folder, max_steps=last) as run:
            run.keep(optimizer=optimizer)
            for _ in run:
                optimizer.param_groups[0]["lr"] /= 2
    assert optimizer.param_groups[0]["lr"] == 1 / 16 and recorded(job)["optimizer.lr"] == 1


@dataclasses.dataclass
class Config:
    hub: object
    layers: object
    activation: object = torch.nn.functional.gelu


def test_parameters_are_flat_whole_and_the_same_in_each_process(job):
    circle = {}
    circle["self"] = circle
    config = Config(argparse.Namespace(token="MADEUP"), [{"width": numpy.int64(3)}])
    with trainhooks.Run(job.folder, max_steps=1) as run:
        run.parameters(config=config, big=2**63 + 1, tags=[{"b", "a", "c"}, object(), warm_up])
        run.parameters(circle=circle, rate=torch.tensor(0.5), flag=True, path=job.folder)
        list(run)
    found = recorded(job)
    assert "MADEUP" not in found.pop("config.hub.token")
    assert found == {
        "config.layers.0.width": 3,
        "config.activation": "gelu",
        "big": "9223372036854775809",
        "tags": "[{'a', 'b', 'c'}, object, warm_up]",
        "circle.self": "...",
        "rate": 0.5,
        "flag": "True",
        "path": str(job.folder),
    }


def test_load_weights_cleans_its_path(job, monkeypatch):
    train(job, stop_at=1)
    monkeypatch.setenv("HOME", str(job.folder.parent))
    assert "bias" in trainhooks.load_weights(f' "~/{job.folder.name}" ')
    with pytest.raises(trainhooks.Error, match="stray quote"):
        trainhooks.load_weights(f'"{job.folder}')
