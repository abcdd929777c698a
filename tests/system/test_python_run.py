"""The Python package in this process: options, logging, endings and hooks."""

import subprocess
import sys
import threading
from datetime import timedelta

import numpy
import pytest
import torch
from jobs import wait_for
from loaders import accumulator

import trainhooks

pytestmark = pytest.mark.release_build


def test_importing_brings_in_neither_torch_nor_numpy(job):
    script = "import sys, trainhooks\n"
    script += f"with trainhooks.Run({str(job.folder)!r}, max_steps=2, seed=1) as run:\n"
    script += (
        "    for step in run: run.log(loss=1)\nassert not {'torch', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_options_in_pythons_forms(job, monkeypatch):
    monkeypatch.setenv("TRAINHOOKS_DIR", str(job.folder))
    options = {"max_steps": 1e3, "log_every": 5, "max_time": timedelta(hours=1), "warmup_steps": 0}
    options |= {"log_metrics": ["a", "b"], "quiet": True, "patience": None, "seed": numpy.int64(7)}
    with trainhooks.Run(**options) as run:
        expected = {
            "dir": str(job.folder),
            "max_steps": 1000,
            "log_every": "5",
            "max_time": "3600.0s",
        }
        expected |= {
            "warmup_steps": 0,
            "log_metrics": "a,b",
            "quiet": True,
            "patience": None,
            "seed": 7,
        }
        assert run.options.items() >= expected.items()
        assert run.topology == trainhooks.where() and run.topology.ranks == 1


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"max_step": 1}, TypeError, "did you mean max_steps"),
        ({"max_steps": 1.5}, trainhooks.Error, 'option max_steps is "1.5"'),
        ({"max_steps": True}, trainhooks.Error, "whole number"),
        ({"max_time": 90}, trainhooks.Error, "90 needs a unit"),
        ({"comm": "mpi"}, TypeError, "mpi4py"),
    ],
)
def test_bad_options(job, options, kind, message):
    with pytest.raises(kind, match=message):
        trainhooks.Run(job.folder, **options)


def test_values_of_every_kind(job):
    weight = torch.ones((), requires_grad=True)
    with trainhooks.Run(job.folder, max_steps=1) as run:
        run.parameters(lr=0.1, name="x", flag=True)
        run.declare("a", unit="ms", format=".1f")
        for step in run:
            assert type(step) is int and run.step == step == run.last_step
            run.log(
                {"b/c": True}, a=1, loss=weight * 2, half=torch.tensor([0.5], dtype=torch.bfloat16)
            )
            run.log("scalar", numpy.float32(0.25))
            run.log(vector=numpy.array([1, 2]), single=[3])
            run.count(tokens=5)
            run.text("note", "a\0b")
            run.histogram("weights", torch.arange(6.0, requires_grad=True).view(2, 3).t())
            with run.samples():
                run.sample("in", 4, None)
            with pytest.raises(TypeError, match="'word' was given a str"):
                run.log(word="1.5")
            with pytest.raises(ValueError, match="use one of log, eval"):
                run.due("evaluation")
    expected = {
        "b/c": 1,
        "a": 1,
        "loss": 2,
        "half": 0.5,
        "scalar": 0.25,
        "vector/1": 2,
        "single/0": 3,
    }
    assert job.records(2)[0]["data"].items() >= expected.items()
    assert job.lines()[1]["data"] == {"lr": 0.1, "name": "x", "flag": "True"}
    loader = accumulator(job.folder)
    assert loader.Histograms("weights")[0].histogram_value.sum == 15
    assert loader.Tensors("note")[0].tensor_proto.string_val[0].decode() == "a\ufffdb"
    assert run.step == 1 and run.outcome == trainhooks.Outcome.FINISHED
    with pytest.raises(trainhooks.Error, match="closed"):
        run.log(loss=1)


class OnDevice:
    """Stands in for a tensor on a GPU, whose every read would wait for the device."""

    device = torch.device("cuda")
    reads = 0

    def tolist(self):
        self.reads += 1
        return 0.5


def test_a_device_is_read_only_on_logging_steps(job):
    value = OnDevice()
    with trainhooks.Run(job.folder, max_steps=10, log_every=5) as run:
        for _ in run:
            run.log(loss=value)
    assert value.reads == 2 and job.curve("loss") == [(5, 0.5), (10, 0.5)]


def test_the_guards_read_a_device_under_the_names_that_they_find(job):
    loss, score, other = OnDevice(), OnDevice(), OnDevice()
    with trainhooks.Run(job.folder, max_steps=10, log_every=5, log_metrics="lr") as run:
        for step in run:
            run.log(train_loss=loss, norm=other, lr=1, **{"val_acc": score} if step == 3 else {})
        assert run.options["loss_metric"] == "train_loss"
    assert run.options["best_metric"] == "max:val_acc"
    assert (loss.reads, score.reads, other.reads) == (2, 1, 0)


def test_micro_batches_give_a_mean_and_counts_add_up_once(job):
    with trainhooks.Run(
        job.folder, max_steps=20, warmup_steps=1, dataset_size=16, batch_size=8
    ) as run:
        for _ in zip(run, run.loader(range(16)), strict=False):
            for value in (1.0, 2.0, 6.0):
                run.log(loss=torch.tensor(value), pair=numpy.array([value, 1]), gpu=OnDevice())
                run.count(samples=2, tokens=torch.tensor(5))
    for name, mean in {"loss": 3, "pair/0": 3, "pair/1": 1, "gpu": 0.5}.items():
        assert job.curve(name) == [(step, mean) for step in range(1, 21)]
    speeds = job.records(2)[-1]["data"]
    assert speeds["perf/tokens_per_sec"] / speeds["perf/samples_per_sec"] == pytest.approx(15 / 6)


def test_an_exception_fails_the_run_saves_nothing_and_propagates(job):
    with pytest.raises(ZeroDivisionError), trainhooks.Run(job.folder) as run:
        for step in run:
            run.log(loss=1 / (3 - step))
    assert (job.status()["state"], job.status()["reason"]) == (
        "failed",
        "ZeroDivisionError: division by zero",
    )
    assert not job.checkpoints()


def test_break_completes_the_step_and_finishes(job):
    with trainhooks.Run(job.folder) as run:
        for step in run:
            run.log(loss=step)
            if step == 3:
                break
    assert (
        job.status()["state"] == "finished"
        and job.checkpoints() == [3]
        and len(job.curve("loss")) == 3
    )


def test_a_stop_skips_all_that_follows_the_loop(job):
    with pytest.raises(SystemExit) as caught, trainhooks.Run(job.folder) as run:
        for _ in run:
            run.stop()
        pytest.fail("a half-trained model was taken for a finished one")
    assert caught.value.code == 75 and job.checkpoints() == [1]


def test_a_failure_has_the_cores_message(job):
    with (
        pytest.raises(trainhooks.Error, match="loss is NaN at step 1"),
        trainhooks.Run(job.folder) as run,
    ):
        for _ in run:
            run.log(loss=torch.tensor(float("nan")))


def test_an_evaluation_gives_up_for_a_stop_and_comes_back(job):
    def evaluate(run, stop_at):
        with run.evaluation() as evaluation:
            for batch in evaluation.batches(run.shard(4)):
                evaluation.add("loss", torch.tensor(batch), 1)
                evaluation.sum("rows", 1)
                evaluation.ratio("odd", batch % 2, 1)
                if batch == stop_at:
                    run.stop()

    with pytest.raises(SystemExit), trainhooks.Run(job.folder, max_steps=2, eval_every=2) as run:
        for _ in run:
            if run.due("eval"):
                evaluate(run, 1)
    with trainhooks.Run(job.folder, max_steps=2, eval_every=2) as run:
        assert run.restore() == 2 and run.due("eval")
        evaluate(run, None)
        assert (run.get("eval/loss"), run.get("eval/rows"), run.get("eval/odd")) == (1.5, 4, 0.5)
        assert list(run) == []
    assert job.curve("eval/loss") == [(2, 1.5)] and job.status()["state"] == "finished"


class Summing(trainhooks.Hook):
    every = 2

    def __init__(self):
        self.total, self.calls = 0, []

    def state_dict(self):
        return self.total

    def load_state_dict(self, total):
        self.total = total

    def begin(self, run):
        self.calls.append("begin")

    def before_step(self, run):
        run.want("norm")

    def after_step(self, run):
        self.total += run.get("norm")
        run.report("total", self.total)

    def end(self, run, outcome):
        self.calls.append(outcome)


def test_a_hook_with_a_cadence_and_state(job):
    for last in (4, 6):
        hook = Summing()
        with trainhooks.Run(job.folder, max_steps=last, log_every="never") as run:
            run.add_hook(hook)
            for step in run:
                if run.wanted("norm"):
                    run.log(norm=step)
    assert job.curve("total") == [(2, 2), (4, 6), (6, 12)]
    assert hook.calls == ["begin", trainhooks.Outcome.FINISHED]


@pytest.mark.parametrize("callback", ["begin", "ready", "before_step", "after_step", "end"])
def test_an_exception_in_a_hook_propagates(job, callback):
    def explode(*_):
        raise KeyError("planted")

    with pytest.raises(KeyError, match="planted"), trainhooks.Run(job.folder, max_steps=2) as run:
        run.add_hook(type("Faulty", (trainhooks.Hook,), {callback: explode})())
        list(run)
    assert f"Faulty.{callback}: KeyError" in job.status()["reason"]


def test_sinks_gauges_and_spans_from_other_threads(job):
    records = []

    def prefetch():
        with run.span("load"):
            pass

    with trainhooks.Run(job.folder, max_steps=1) as run:
        run.add_sink(records.append)
        run.add_gauge("queue", lambda: {"length": 7})
        for _ in run:
            run.log(loss=2)
            run.add_span("gpu", "kernel", run.time(), 0.001)
            with run.span("forward"), run.work():
                thread = threading.Thread(target=prefetch)
                thread.start()
                thread.join()
    assert [record.kind for record in records] == ["start", "step", "summary", "end"]
    assert records[1].values.items() >= {"loss": 2, "queue/length": 7}.items()
    assert records[1].values.keys() >= {
        "span/forward",
        "span/gpu/kernel",
        "span/other_threads/load",
    }


def test_other_threads_run_while_the_loop_waits_and_cannot_corrupt_it(job):
    """Closing waits for the sink, which needs the GIL, as does the other thread."""
    refusals, released = [], threading.Event()

    def intrude():
        def refused():
            try:
                run.due("log")
            except trainhooks.Error as error:
                refusals.append(str(error))
            return refusals

        wait_for(refused)
        released.set()

    with trainhooks.Run(job.folder, max_steps=1) as run:
        run.add_sink(lambda record: released.wait())
        thread = threading.Thread(target=intrude)
        thread.start()
        list(run)
    thread.join()
    assert "another thread" in refusals[0]


def test_benchmark_mode(job):
    with trainhooks.Run(
        job.folder, benchmark="inference", benchmark_steps=5, warmup_steps=1
    ) as run:
        assert list(run) == [1, 2, 3, 4, 5, 6]
    assert "inference/step_ms_p99" in (job.folder / "benchmark-inference/dllogger.json").read_text()


def test_a_step_that_found_no_input_is_neither_counted_nor_warned_of(job, capfd):
    with trainhooks.Run(job.folder) as run:
        for step in run:
            if step == 3:
                run.end_of_input()
                break
            run.log(loss=1)
    assert job.checkpoints() == [2] and "warning" not in capfd.readouterr().err


def test_a_slow_start_shows_signs_of_life_and_yields_to_a_successor(job):
    job.run(max_steps=3, checkpoint_every="never")
    before = job.files()
    with pytest.raises(trainhooks.Error, match="taken over"), trainhooks.Run(job.folder) as run:
        first = job.status()["updated"]
        wait_for(lambda: job.status()["updated"] > first)
        (job.folder / ".lock").write_text("process 7 on far")
        next(run)
    assert job.files() == before
