"""Traces, checked against the rules that Perfetto's importer has, and the account of time."""

import itertools
import json
import random
import time

import pytest
from jobs import BUILD, refuse_constant, wait_for
from loaders import accumulator


def read_trace(path):
    events = json.loads(path.read_text(), parse_constant=refuse_constant)
    assert isinstance(events, list) and events
    for event in events:
        assert event["ph"] in "XCM" and isinstance(event["pid"], int)
        assert event["ph"] == "M" or event["ts"] >= 0
        assert event["ph"] != "C" or all(
            isinstance(value, float) for value in event["args"].values()
        )
    slices = [event for event in events if event["ph"] == "X"]
    for first, second in itertools.combinations(slices, 2):
        if (first["pid"], first["tid"]) == (second["pid"], second["tid"]):
            assert holds(first, second) or holds(second, first) or apart(first, second)
    return events


def nanoseconds(event):
    return round(event["ts"] * 1000), round(event["ts"] * 1000) + round(event["dur"] * 1000)


def holds(outer, inner):
    return (
        nanoseconds(outer)[0] <= nanoseconds(inner)[0]
        and nanoseconds(inner)[1] <= nanoseconds(outer)[1]
    )


def apart(first, second):
    return (
        nanoseconds(first)[1] <= nanoseconds(second)[0]
        or nanoseconds(second)[1] <= nanoseconds(first)[0]
    )


def named(events, name):
    return [event for event in events if event["name"] == name]


def trace_of(job, step):
    return read_trace(job.folder / f"trace/step-{step:010}.json")


def test_a_whole_step_under_its_own_number(job):
    options = {"max_steps": 10, "trace_every": 4, "eval_every": 8, "checkpoint_every": 8}
    job.run("spans=1", "step_us=20000", env={"FAKE_GPUS": "A100"}, **options)
    assert sorted(path.name for path in (job.folder / "trace").iterdir()) == [
        f"step-{step:010}.json" for step in (4, 8)
    ]
    events = trace_of(job, 8)
    (step,) = named(events, "step 8")
    assert step["args"]["step"] == 8 and named(events, "compute")[0]["dur"] >= 20000
    for name in ("compute", 'inner "x"', "kernel", "evaluation", "checkpoint", "agreement"):
        assert holds(step, named(events, name)[0])
    assert not named(trace_of(job, 4), "evaluation")
    assert {"0/util": 90} in [event["args"] for event in named(events, "gpu")] and named(
        events, "host"
    )
    assert {event["args"]["name"] for event in named(events, "thread_name")} == {
        "trainhooks",
        "loop",
        "device",
    }
    notes = accumulator(job.folder).Tensors("trace")
    assert [note.step for note in notes] == [4, 8]
    assert b"trace/step-0000000008.json" in notes[1].tensor_proto.string_val[0]


@pytest.mark.parametrize(("detail", "has_spans"), [("phases", False), ("Spans", True)])
def test_levels_of_detail(job, detail, has_spans):
    job.run("spans=1", "step_us=20000", max_steps=2, trace_every=2, trace_detail=detail)
    events = trace_of(job, 2)
    assert (
        named(events, "step 2")
        and bool(named(events, "compute")) == has_spans
        and not named(events, "host")
    )


def test_a_kill_leaves_traces_that_open_and_redone_steps_are_traced_anew(job):
    chance = random.Random(1)

    def traced():
        return sorted(int(path.stem[5:]) for path in job.folder.glob("trace/*.json"))

    job.run("spans=1", trace_every=1, stop_at=3, code=75)
    for _ in range(5):
        past = max([5, *traced()])
        launch = job.start("spans=1", "step_us=300", trace_every=1, checkpoint_every="end")
        wait_for(lambda: max(traced()) > past)  # noqa: B023
        time.sleep(chance.uniform(0, 0.02))
        launch.kill()
        for step in traced():
            assert named(trace_of(job, step), "compute")
    job.run(trace_every=1, max_steps=5)
    assert traced() == [1, 2, 3, 4, 5]
    has_spans = [bool(named(trace_of(job, step), "compute")) for step in traced()]
    assert has_spans == [True, True, True, False, False]


def test_the_number_of_traces_has_a_limit(job):
    assert job.run(max_steps=1100, trace_every=1).err.count("limit of traces") == 1
    assert len(list(job.folder.glob("trace/*"))) == 1000


@pytest.mark.mpi
def test_ranks_share_one_time_line(job):
    job.run(
        "spans=1", "step_us=200000", "late=1", ranks=3, max_steps=2, trace_every=2, agree_every=100
    )
    events = trace_of(job, 2)
    assert {event["args"]["name"] for event in named(events, "process_name")} == {
        "rank 0",
        "rank 1",
        "rank 2",
    }
    steps = named(events, "step 2")
    assert len(steps) == 3 and not any(apart(*pair) for pair in itertools.combinations(steps, 2))


def test_spans_reach_a_profiler_through_nvtx(job):
    launch = job.run(
        "spans=1",
        max_steps=1,
        env={"NVTX_INJECTION64_PATH": BUILD / "tests/profiler/libprofiler.so"},
    )
    assert 'push compute\npush inner "x"\npop\npop\n' in launch.out


@pytest.mark.release_build
def test_a_sleep_in_the_examples_data_loading_is_blamed(job):
    launch = job.run(
        program="tests/fashion_mnist_with_slow_data", max_steps=200, eval_every="never"
    )
    slept = float(launch.out.split()[-1])
    assert job.records(0)[0]["data"]["time/data_wait"] == pytest.approx(slept, rel=0.1)
    assert "Waiting for data took" in launch.err
