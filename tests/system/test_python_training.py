"""Optimisers, schedulers, scalers and metrics go on as if nothing had happened."""

import contextlib
import math
import sys

import pytest
import torch
import torchmetrics
from torch import nn
from torch.optim import lr_scheduler
from torchmetrics import classification, wrappers

import trainhooks

pytestmark = [pytest.mark.release_build, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def resumes(job, twin):
    """Checks that `train(run)` gives the same, and leaves the same checkpoint, if it is stopped."""

    def launch(each, train, **options):
        with trainhooks.Run(each.folder, max_steps=8, seed=1, quiet=True, **options) as run:
            return train(run)

    def check(train):
        for stop in (1, 4, 6):
            with pytest.raises(SystemExit, match="75"):
                launch(job, train, stop_at=stop)
        assert launch(job, train) == launch(twin, train)
        assert job.state() == twin.state()

    return check


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.square().mean().backward()
    optimizer.step()


def test_moments_keep_their_strides(resumes):
    def train(run):
        model = nn.Conv3d(3, 4, 2).to(memory_format=torch.channels_last_3d)
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        run.keep(model=model, optimizer=optimizer)
        for _ in run:
            update(optimizer, model(torch.randn(2, 3, 3, 3, 3)))
        return optimizer.state[model.weight]["exp_avg_sq"].stride()

    resumes(train)


def test_a_rate_and_a_group_that_the_program_holds(resumes):
    def train(run):
        model, rate = nn.Linear(3, 1), torch.tensor(0.1)
        optimizer = torch.optim.Adam(model.parameters(), lr=rate)
        schedule, group = lr_scheduler.StepLR(optimizer, 2), optimizer.param_groups[0]
        run.keep(schedule=schedule, optimizer=optimizer, model=model)
        for step in run:
            group["weight_decay"] = step / 10
            update(optimizer, model(torch.randn(4, 3)))
            schedule.step()
        assert optimizer.param_groups[0]["lr"] is rate
        return rate.item()

    resumes(train)


def test_an_optimiser_inside_an_object(resumes):
    class Trainer:
        def __init__(self, optimizer):
            self.state_dict = lambda: {"inner": optimizer.state_dict()}
            self.load_state_dict = lambda state: optimizer.load_state_dict(state["inner"])

    def train(run):
        model, rate = nn.Linear(3, 1).bfloat16(), torch.tensor(0.1)
        optimizer = torch.optim.NAdam(model.parameters(), lr=rate)
        run.keep(model=model, trainer=Trainer(optimizer))
        for step in run:
            rate.fill_(0.1 / step)
            update(optimizer, model(torch.randn(4, 3).bfloat16()))

    resumes(train)


class Careful(torch.optim.Optimizer):
    """Its state has other types than its weights."""

    def step(self):
        for weight in self.param_groups[0]["params"]:
            state = self.state[weight]
            if not state:
                state.update(master=weight.detach().float(), seen=torch.tensor(257), mode="plain")
            state["master"] -= 1e-3 * weight.grad
            state["seen"] += len(state["mode"])
            weight.data.copy_(state["master"])


def test_state_is_not_cast_to_its_weights_type(resumes):
    def train(run):
        model = nn.Linear(3, 1).bfloat16()
        optimizer = Careful(model.parameters(), {})
        run.keep(model=model, optimizer=optimizer)
        for _ in run:
            update(optimizer, model(torch.randn(4, 3).bfloat16()))

    resumes(train)


def test_lbfgs(resumes):
    def train(run):
        model, inputs = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), torch.randn(9, 3)
        optimizer = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=2, history_size=3)
        run.keep(model=model, optimizer=optimizer)

        def closure():
            optimizer.zero_grad()
            loss = (model(inputs) - 0.5).square().mean()
            loss.backward()
            return loss

        return [optimizer.step(closure).item() for _ in run][-1]

    resumes(train)


@pytest.mark.parametrize("kind", [torch.optim.SparseAdam, torch.optim.Adagrad, torch.optim.SGD])
def test_sparse_gradients(resumes, kind):
    def train(run):
        table = nn.Embedding(9, 2, sparse=True)
        optimizer = kind(table.parameters(), **{"momentum": 0.5} if kind is torch.optim.SGD else {})
        run.keep(table=table, optimizer=optimizer)
        for _ in run:
            update(optimizer, table(torch.randint(9, (5,))))

    resumes(train)


@pytest.mark.parametrize("remembers", [True, False])
def test_a_group_that_is_added_in_training(resumes, remembers):
    def train(run):
        model = nn.Sequential(nn.Linear(3, 3).requires_grad_(False), nn.Linear(3, 1))
        optimizer = torch.optim.Adam(model[1].parameters())
        schedule = lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
        run.keep(optimizer=optimizer, schedule=schedule, model=model)
        thawed = False
        for step in run:
            if step == 3 if remembers else step >= 3 and not thawed:
                thawed = True
                weights = model[0].requires_grad_().parameters()
                optimizer.add_param_group({"params": weights, "lr": 0.5, "initial_lr": 0.5})
            if step == 3:
                schedule.base_lrs.append(0.5)
                schedule.lr_lambdas.append(schedule.lr_lambdas[0])
            update(optimizer, model(torch.randn(4, 3)))
            schedule.step()
        return schedule.get_last_lr()

    resumes(train)


@pytest.mark.parametrize(
    "mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_a_restore_in_any_mode(resumes, mode):
    def train(run):
        model, ones = nn.Linear(3, 1), torch.ones(1, 3)
        optimizer = torch.optim.Adam(model.parameters())
        run.keep(model=model, optimizer=optimizer)
        with mode():
            model(ones)
            run.restore()
            assert model(ones).equal(nn.functional.linear(ones, model.weight + 0, model.bias + 0))
        for _ in run:
            update(optimizer, model(torch.randn(4, 3)))

    resumes(train)


METRICS = {
    "lists": classification.BinaryAUROC,
    "collection": lambda: torchmetrics.MetricCollection(
        [
            classification.BinaryRecall(),
            classification.BinaryPrecision(),
            classification.BinaryAUROC(),
            classification.BinaryAveragePrecision(),
        ]
    ),
    "extremes": lambda: wrappers.MinMaxMetric(classification.BinaryAccuracy()),
    "running": lambda: wrappers.Running(classification.BinaryAccuracy(), window=3),
    "composed": lambda: classification.BinaryRecall() + classification.BinaryAccuracy(),
    "tracker": lambda: wrappers.MetricTracker(classification.BinaryAccuracy()),
}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("kind", METRICS)
def test_metrics_keep_their_counts(resumes, kind, nested):
    def train(run):
        metric = METRICS[kind]()
        run.keep(
            x=nn.ModuleDict({"layer": nn.Linear(1, 1), "metric": metric}) if nested else metric
        )
        for step in run:
            if kind == "tracker" and step % 3 == 1:
                metric.increment()
            metric.update(torch.rand(20), torch.randint(2, (20,)))
            score = metric.compute_all() if kind == "tracker" else metric.compute()
        return repr(score)

    resumes(train)


class Parts:
    def __init__(self, **parts):
        self.parts = parts

    def state_dict(self):
        return {name: each.state_dict() for name, each in self.parts.items()}

    def load_state_dict(self, state):
        for name, each in self.parts.items():
            each.load_state_dict(state[name])


def test_a_metric_and_a_scaler_are_found_deep_in_an_object(resumes):
    def train(run):
        total = torchmetrics.SumMetric()
        run.keep(trainer=Parts(inner=Parts(total=total, scaler=torch.amp.GradScaler("cpu"))))
        for step in run:
            total.update(step)
            run.log(loss=math.inf if step == 2 else 1)
        return total.compute().item()

    resumes(train)


def test_a_metric_may_be_new_to_a_checkpoint(job):
    for last, extra in ((1, {}), (2, {"mean": torchmetrics.MeanMetric()})):
        with trainhooks.Run(job.folder, max_steps=last, keep_random=False) as run:
            run.keep(model=nn.ModuleDict({"layer": nn.Linear(1, 1)} | extra))
            assert list(run) == [last]


RANKS = """
import sys, torch, torch.distributed as dist, torchmetrics, trainhooks
rank = int(sys.argv[2])
dist.init_process_group("gloo", sys.argv[1], rank=rank, world_size=2)
class Together:
    def state_dict(self):
        dist.barrier()
        return {}
    def load_state_dict(self, state):
        dist.all_reduce(torch.ones(1))
class Fragile:
    state_dict = dict
    def load_state_dict(self, state):
        assert sys.argv[3] != str(rank), "spoilt"
with trainhooks.Run(max_steps=4) as run:
    total = torchmetrics.SumMetric()
    run.keep(fragile=Fragile(), together=Together(), total=total)
    for step in run:
        total.update(10**rank)
print("total", total.compute().item())
dist.destroy_process_group()
"""


def test_ranks_keep_their_own_counts_and_ask_for_state_together(job):
    def launch(code, spoilt=None, **options):
        meeting = f"file://{job.folder}-{job.launches}.ranks"
        commands = [[sys.executable, "-c", RANKS, meeting, rank, spoilt] for rank in (0, 1)]
        return [each.wait(code) for each in [job.spawn(words, **options) for words in commands]]

    launch(75, stop_at=2)
    assert all("spoilt" in each.err for each in launch(1, spoilt=1))
    assert all("total 44.0" in each.out for each in launch(0))


@pytest.mark.parametrize(
    ("enabled", "options", "fails"),
    [(True, {}, False), (False, {}, True), (True, {"on_nonfinite": "fail"}, True)],
)
def test_an_overflow_under_a_scaler_is_a_skipped_step(job, enabled, options, fails):
    failure = pytest.raises(trainhooks.Error, match="infinite at step 2")
    with (
        failure if fails else contextlib.nullcontext(),
        trainhooks.Run(job.folder, max_steps=30, **options) as run,
    ):
        run.keep(scaler=torch.amp.GradScaler("cpu", enabled=enabled))
        for step in run:
            run.log(loss=math.inf if 2 <= step <= 20 else 1)
    assert job.status()["state"] == ("failed" if fails else "finished")
