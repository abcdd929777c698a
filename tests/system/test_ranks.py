"""Several ranks under real launchers."""

import os
import random
import re
import signal
import time

import pytest
from jobs import FOR_EVER, fault, wait_for

both = pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
pytestmark = pytest.mark.mpi


def one_ending(launch, ranks):
    endings = launch.endings()
    assert len(endings) == ranks and len(set(endings)) == 1, launch.out + launch.err
    return endings[0]


@pytest.mark.parametrize(
    ("mpi", "ranks", "stops"), [("openmpi", 4, 50), ("openmpi", 3, 30), ("mpich", 2, 20)]
)
@pytest.mark.release_build
def test_stops_at_random_moments_on_random_ranks(job, twin, mpi, ranks, stops):
    chance = random.Random(ranks)
    options = {"ranks": ranks, "mpi": mpi, "checkpoint_every": 15, "agree_every": 1 + ranks % 2 * 4}
    for _ in range(stops):
        launch = job.start("per_rank=1", "step_us=500", **options)
        pid = launch.pid_of(chance.randrange(ranks))
        time.sleep(chance.uniform(0, 0.04))
        os.kill(pid, chance.choice([signal.SIGTERM, signal.SIGUSR1]))
        step, code = one_ending(launch.wait(), ranks)
        assert code == 75 and job.checkpoints()[-1] == step
    job.run("per_rank=1", max_steps=step + 10, **options)
    twin.run("per_rank=1", max_steps=step + 10, **options)
    job.assert_same_as(twin)


@both
def test_one_signalled_rank_stops_all_and_only_rank_zero_writes(job, mpi):
    launch = job.run(
        "do=term",
        "at=7",
        "on=2",
        "per_rank=1",
        ranks=4,
        mpi=mpi,
        code=None,
        env={"THREAD_MULTIPLE": 1},
    )
    assert one_ending(launch, 4) == (7, 75)
    assert job.status()["reason"] == "rank 2: SIGTERM" and launch.err.count("stopped at step") == 1
    launcher = {"openmpi": "Open MPI", "mpich": "MPICH"}[mpi]
    place = f"launcher {launcher}, worker rank 0 of 4, local rank 0, 1 host"
    assert f"several devices on one host; {place}" in launch.err
    assert len(list(job.folder.glob("*tfevents*"))) == 1 and len(job.curve("loss")) == 7
    files = job.state()
    assert set(files.pop("state.safetensors")) == {"weights", "optimizer/momentum"}
    own = {name: bytes(each["data"]) for file in files.values() for name, each in file.items()}
    assert list(own) == ["random", *(f"rank-0000{rank}/random" for rank in (1, 2, 3))]
    assert len(set(own.values())) == 4


def collectives(launch):
    return tuple(map(int, re.search(r"collectives: (\d+) calls, (\d+) bytes", launch.out).groups()))


def test_an_ordinary_step_makes_one_collective_of_a_fixed_size(job, twin):
    for ranks, each in ((2, job), (4, twin)):
        assert collectives(each.run(ranks=ranks, max_steps=102)) == (100, 3200)


def test_agreeing_every_ten_steps(job):
    calls, _ = collectives(job.run(ranks=2, max_steps=10000, agree_every=10))
    assert 999 <= calls <= 1020
    launch = job.run("do=term", "at=10003", "on=1", ranks=3, agree_every=10, code=None)
    assert one_ending(launch, 3) == (10010, 75)


def test_a_stop_reaches_every_rank_inside_a_long_evaluation(job):
    options = {"ranks": 4, "max_steps": 4, "eval_every": 2}
    launch = job.run("do=term_in_eval", "at=2", "on=3", "eval_us=200000000", code=None, **options)
    assert one_ending(launch, 4) == (2, 75)
    assert not job.curve("eval/loss") and job.status()["best_checkpoint"] is None
    job.run(**options)
    assert [step for step, _ in job.curve("eval/loss")] == [2, 4]


def test_ranks_whose_clocks_differ_act_on_the_same_steps(job):
    times = {
        "eval_every": "40ms",
        "checkpoint_every": "70ms",
        "log_every": "10ms",
        "max_time": "2s",
    }
    launch = job.run(
        "skew=1", "per_rank=1", "step_us=2000", ranks=3, code=None, keep_last=99, **times
    )
    assert one_ending(launch, 3)[1] == 75
    steps = [re.findall(rf"rank {rank} evaluates at (\d+)", launch.out) for rank in range(3)]
    assert steps[0] == steps[1] == steps[2] and len(steps[0]) > 1
    assert all(len(list(job.checkpoint(step).iterdir())) == 5 for step in job.checkpoints())


def test_uneven_and_empty_shards_give_the_one_process_figures(job, twin):
    twin.run(max_epochs=2, eval_every=5, batch_size=32)
    job.run("mean=1", ranks=4, max_epochs=2, eval_every=5)
    assert job.curve("eval/loss") == twin.curve("eval/loss")
    assert job.curve("loss") == twin.curve("loss")
    assert job.state() == twin.state()


def test_resuming_on_another_number_of_ranks(job, twin):
    twin.run(max_steps=30, batch_size=24)
    job.run(ranks=2, max_steps=10, batch_size=12)
    assert "warning" not in job.run(ranks=3, max_steps=20).err
    job.run(max_steps=30, batch_size=24)
    assert job.state() == twin.state()


def test_a_global_batch_size_gives_the_same_batches_on_any_number_of_ranks(job, twin):
    twin.run(max_epochs=2, batch_size=23)
    options = {"max_epochs": 2, "batch_size": "none", "global_batch_size": 23}
    job.run(ranks=2, more_steps=3, **options)
    job.run(ranks=3, more_steps=8, **options)
    job.run(more_steps=100, **options)
    assert job.state() == twin.state()


def test_but_not_with_per_rank_state(job):
    job.run("per_rank=1", ranks=2, max_steps=2)
    before = job.files()
    launch = job.run("per_rank=1", ranks=3, max_steps=4, code=None)
    assert one_ending(launch, 3) == (0, 1) and "of 2 ranks, and this launch has 3" in launch.err
    assert job.files() == before


@both
def test_every_type_is_broadcast_from_the_chosen_root(job, mpi):
    launch = job.run(100000, program="tests/dtypes", ranks=3, mpi=mpi, broadcast_root=2)
    assert launch.out.count("has 0 wrong bytes") == 3


@both
@pytest.mark.release_build
def test_a_broadcast_over_2_gib(job, mpi):
    launch = job.run(
        2**31 + 2**20, program="tests/dtypes", ranks=2, mpi=mpi, checkpoint_every="never"
    )
    assert launch.out.count("has 0 wrong bytes") == 2


@pytest.mark.parametrize(
    ("action", "step", "cause"),
    [
        ("bad_option", 0, 'option log_every is "often"'),
        ("other_seed", 0, "this rank has option seed 1, where rank 0 has option seed 0"),
        (
            "other_shape",
            0,
            'this rank has tensor "weights" F32 [5], where rank 0 has tensor "weights" F32 [4]',
        ),
        ("no_data", 0, "planted lack of data"),
        ("refuse", 0, 'provider "optimizer" refused its state: planted refusal'),
        ("begin_hook", 0, "planted failure in begin_hook"),
        ("ready_hook", 0, "planted failure in ready_hook"),
        ("before_hook", 1, "planted failure in before_hook"),
        ("after_hook", 1, "planted failure in after_hook"),
        ("nan", 3, "loss is NaN at step 3"),
    ],
)
def test_a_failure_on_one_rank_ends_all_with_its_cause(job, action, step, cause):
    launch = job.run(f"do={action}", "on=1", "at=3", ranks=3, max_steps=9, code=None)
    assert one_ending(launch, 3) == (step, 1)
    assert launch.err.count(f"error: rank 1: {cause}") == 1 and not job.checkpoints()


def test_a_rank_that_abandons_a_step_returns_at_once_and_records_why(job):
    launch = job.run("do=abandon", "on=1", "at=3", ranks=2, code=1)
    assert "error: rank 1: th_close was called with step 3 still open" in launch.err
    assert "step 3 still open" in (job.folder / "incidents/rank-00001.log").read_text()


def test_one_ranks_file_that_cannot_be_written_commits_nothing(job):
    broken = fault("EIO", "rank-00002", count=FOR_EVER)
    launch = job.run("per_rank=1", ranks=3, max_steps=6, checkpoint_every=2, env=broken, code=None)
    assert one_ending(launch, 3) == (6, 1)
    assert re.search(
        r"error: the checkpoint of step 6 .* rank 2: can't write \S+rank-00002", launch.err
    )
    assert not list(job.folder.glob("checkpoints/*"))


def test_damage_in_one_ranks_file_takes_all_back(job, twin):
    options = {"ranks": 2, "max_steps": 4, "checkpoint_every": 2}
    twin.run("per_rank=1", **options)
    job.run("per_rank=1", **options)
    (job.checkpoint(4) / "rank-00001.safetensors").write_bytes(b"x")
    assert "resumed at step 2" in job.run("per_rank=1", **options).err
    job.assert_same_as(twin)


def test_a_folder_that_a_rank_cannot_see_yet(job):
    unseen = fault("ENOENT", "rank-00001", count=5, calls="open")
    assert "fault in open" in job.run("per_rank=1", ranks=2, max_steps=2, env=unseen).out
    assert job.checkpoints() == [2]


def test_ranks_with_no_communicator_are_told_what_is_missing(job):
    launch = job.start("comm=0", ranks=2, mpi="mpich")
    wait_for(lambda: "th_mpi_comm(MPI_COMM_WORLD)" in launch.err)
    assert "of 2 under MPICH, but the run has no communicator" in launch.err
    os.kill(int(wait_for(lambda: re.search(r"is process (\d+)", launch.out))[1]), signal.SIGKILL)
    launch.wait()


def test_each_rank_says_where_it_is_when_one_is_stuck(job):
    job.run("do=hang", "on=1", "at=3", "hang_ms=3000", ranks=2, max_steps=4, stuck_after="1s")
    notes = [(job.folder / f"incidents/rank-0000{rank}.log").read_text() for rank in range(2)]
    assert "rank 0: no progress for 1 s: step 3, waiting for the other ranks" in notes[0]
    assert "rank 1: no progress for 1 s: step 3, in the program's own step" in notes[1]


@pytest.mark.release_build
def test_the_example_trains_data_parallel(job):
    job.run(program="examples/fashion_mnist_mpi", ranks=2, max_epochs=2)
    assert job.status()["step"] == 2 * 235 and job.status()["best_score"] > 0.85
