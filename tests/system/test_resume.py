"""Exact resume, and what a damaged or foreign checkpoint gets."""

import json
import random
import shutil
import time

import numpy
import pytest
from jobs import Job, fault, wait_for
from loaders import accumulator, assert_same_curves, plugin_accumulator
from safetensors import deserialize, safe_open
from safetensors.numpy import save_file

CURVES = ["loss", "eval/loss", "epoch/loss"]
OPTIONS = {"max_steps": 200, "checkpoint_every": 100, "eval_every": 100}


def test_logged_to_150_and_resumed_from_100_shows_each_step_once(job, twin):
    twin.run(**OPTIONS)
    job.run("do=fail", "at=150", code=1, **OPTIONS)
    assert job.run(**OPTIONS).err.count(f"resumed at step 100 from {job.checkpoint(100)}") == 1
    job.assert_same_as(twin)
    assert_same_curves(job, twin, CURVES)
    aside = (job.folder / "superseded/0001/dllogger.json").read_text()
    assert '"step": [4, 101]' in aside and '"step": [5, 150]' in aside


def test_a_stop_in_a_step_or_in_a_save_changes_nothing_and_keeps_each_summary(job, twin):
    twin.run(**OPTIONS)
    job.run("do=term", "at=37", code=75, **OPTIONS)
    job.run(
        "step_us=2000", code=75, env=fault("term", "step-0000000100", calls="pwrite"), **OPTIONS
    )
    job.run(**OPTIONS)
    job.run(**OPTIONS)
    job.assert_same_as(twin)
    assert_same_curves(job, twin, CURVES)
    assert len(job.records(0)) == 3 and not (job.folder / "superseded").exists()


def test_term_and_then_kill_before_the_save_ends(job, twin):
    twin.run(**OPTIONS)
    job.run(
        "do=term", "at=150", code=-9, env=fault("kill", "step-0000000150", calls="fsync"), **OPTIONS
    )
    assert "resumed at step 100" in job.run(**OPTIONS).err
    assert not job.checkpoint(150).exists()
    job.assert_same_as(twin)


def test_starting_anew_destroys_nothing(job, twin):
    options = {"max_steps": 30, "checkpoint_every": "never"}
    twin.run(**options)
    job.run(**options)
    before = sorted(job.files().values())
    assert "starting anew" in job.run(**options).err
    assert sorted(path.read_bytes() for path in job.folder.glob("superseded/0001/*")) == before
    assert_same_curves(job, twin, ["loss"])


def test_a_moved_folder_with_a_torn_tail_and_a_clock_that_was_ahead(job, twin, tmp_path):
    twin.run(**OPTIONS)
    job.run("do=term", "at=50", code=75, **OPTIONS)
    moved = Job(job.folder.rename(tmp_path / "moved"))
    events = next(moved.folder.glob("*tfevents*"))
    for log in (events, moved.folder / "dllogger.json"):
        log.write_bytes(log.read_bytes() + b"DLLL {\0\0\0")
    ahead = events.rename(moved.folder / "events.out.tfevents.9000000000.host.1.trainhooks")
    moved.run(**OPTIONS)
    assert min(moved.folder.glob("*tfevents*")) == ahead
    moved.assert_same_as(twin)
    assert_same_curves(moved, twin, CURVES)


def test_a_log_that_the_user_deleted_still_gets_each_step_once(job):
    options = {"max_steps": 400, "checkpoint_every": 1000}
    job.run("do=term", "at=20", code=75, **options)
    (job.folder / "dllogger.json").unlink()
    job.run("do=fail", "at=300", code=1, **options)
    job.run(**options)
    assert [step for step, _ in job.curve("loss")] == list(range(21, 401))


def test_the_users_files_are_left_alone(job):
    job.run(max_steps=2, checkpoint_every=1)
    names = ["notes.txt", "events.out.tfevents.1.mine", "checkpoints/README"]
    names += ["checkpoints/step-0000000001/notes.txt", "checkpoints/step-1/state.safetensors"]
    for name in names:
        (job.folder / name).parent.mkdir(exist_ok=True)
        (job.folder / name).write_text("mine")
    job.run("do=fail", "at=9", code=1, checkpoint_every=2, keep_last=1)
    job.run(max_steps=12, keep_last=1)
    assert 1 not in job.checkpoints()
    assert all((job.folder / name).read_text() == "mine" for name in names)


def test_a_read_only_run_changes_nothing(job):
    job.run("do=fail", "at=150", code=1, **OPTIONS)
    before = {path: path.stat().st_mtime_ns for path in job.folder.rglob("*")}
    assert "evaluation at step 100" in job.run(read_only="yes", start_from="best", more_steps=3).err
    assert {path: path.stat().st_mtime_ns for path in job.folder.rglob("*")} == before


def test_the_reference_reader_opens_every_type(job):
    job.run(0, program="tests/dtypes")
    tensors = dict(deserialize((job.checkpoint(1) / "state.safetensors").read_bytes()))
    assert tensors.pop("large")["shape"] == [0]
    assert len({tensor["dtype"] for tensor in tensors.values()}) == 22
    assert (tensors["type10"]["dtype"], tensors["type11"]["dtype"]) == ("F16", "BF16")
    assert tensors["type11"]["data"] == bytes((37 * i + 0xF0) % 256 for i in range(24))
    assert "has 0 wrong bytes" in job.run(0, program="tests/dtypes", env={"EMPTY": 1}).out


@pytest.mark.release_build
def test_a_tensor_over_4_gib(job):
    size = 2**32 + 2**20
    job.run(size, program="tests/dtypes", snapshot_mib=64)
    with safe_open(job.checkpoint(1) / "state.safetensors", "numpy") as file:
        assert file.get_slice("large").get_shape() == [size]
    assert "has 0 wrong bytes" in job.run(size, program="tests/dtypes", env={"EMPTY": 1}).out
    shutil.rmtree(job.folder)


def test_weights_from_another_programs_file(job, tmp_path):
    weights = numpy.array([7, 8, 9, 10], numpy.float32)
    save_file({"weights": weights, "unused": numpy.zeros(3)}, tmp_path / "base.safetensors")
    job.run(max_steps=0, weights_from=tmp_path / "base.safetensors")
    assert job.state()["state.safetensors"]["weights"]["data"] == weights.tobytes()


def flip(path, offset, mask=1):
    data = bytearray(path.read_bytes())
    data[offset] ^= mask
    path.write_bytes(data)


def swap_in_foreign_file(path):
    save_file({"weights": numpy.zeros(4, numpy.float32)}, path)


DAMAGE = {
    "data": ("state.safetensors", lambda path: flip(path, -1), 'tensor "weights" does not match'),
    "padding": (
        "state.safetensors",
        lambda path: flip(path, 4000),
        "list of tensors does not match",
    ),
    "truncated": (
        "state.safetensors",
        lambda path: path.write_bytes(path.read_bytes()[:-2]),
        'cut short in tensor "weights"',
    ),
    "longer": (
        "state.safetensors",
        lambda path: path.write_bytes(path.read_bytes() + b"x"),
        "after its last tensor",
    ),
    "missing": ("rank-00000.safetensors", lambda path: path.unlink(), "No such file"),
    "foreign file": ("state.safetensors", swap_in_foreign_file, "does not match"),
    "manifest": ("manifest.json", lambda path: flip(path, 75), "is damaged"),
    "foreign manifest": (
        "manifest.json",
        lambda path: path.write_text("{}"),
        "not a trainhooks manifest",
    ),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_damage_falls_back_and_damage_in_all_fails_with_nothing_touched(job, twin, case):
    name, damage, complaint = DAMAGE[case]
    options = {"max_steps": 6, "checkpoint_every": 3}
    twin.run("per_rank=1", **options)
    job.run("per_rank=1", **options)
    damage(job.checkpoint(6) / name)
    launch = job.run("per_rank=1", **options)
    assert str(job.checkpoint(6) / name) in launch.err and complaint in launch.err
    assert (
        "resumed at step 3" in launch.err
        and (job.folder / "superseded/0001/step-0000000006").exists()
    )
    job.assert_same_as(twin)

    for step in (3, 6):
        damage(job.checkpoint(step) / name)
    before = job.files()
    assert complaint in job.run("per_rank=1", code=1, **options).err.splitlines()[-1]
    assert job.files() == before and job.status()["step"] == 6


def test_a_later_format_or_a_read_error_is_no_reason_to_fall_back(job):
    job.run(max_steps=6, checkpoint_every=3)
    before = job.files()
    for name in ("state.safetensors", "manifest.json"):
        launch = job.run(code=1, env=fault("EIO", f"step-0000000006/{name}", calls="read"))
        assert f"can't read {job.checkpoint(6) / name}: Input/output error" in launch.err
        assert job.files() == before
    manifest = job.checkpoint(6) / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 3}))
    before = job.files()
    assert f"{manifest} can't be used: it has format version 3" in job.run(code=1, max_steps=9).err
    assert job.files() == before


@pytest.mark.release_build
def test_the_example_killed_dozens_of_times_ends_as_if_undisturbed(job, twin):
    options = {"program": "examples/fashion_mnist", "max_epochs": 4, "checkpoint_every": 20}
    twin.run(**options)
    chance = random.Random(7)
    kills = 0
    while job.status().get("state") != "finished":
        launch = job.start(**options)
        if chance.random() < 0.8:
            wait_for(lambda: launch.err or launch.process.poll() is not None)  # noqa: B023
        time.sleep(chance.uniform(0, 0.15))
        launch.kill()
        kills += launch.code == -9
        assert kills < 2000
    job.run(**options)
    assert kills >= 24
    job.assert_same_as(twin)
    assert_same_curves(job, twin, [*CURVES, "learning_rate", "eval/accuracy"])
    assert job.status()["best_checkpoint"] == twin.status()["best_checkpoint"]


@pytest.mark.parametrize("open_loader", [accumulator, plugin_accumulator])
def test_a_tensorboard_that_stays_open_follows_every_kind_of_restart(job, twin, open_loader):
    """The kills come before any checkpoint, after one, and before a launch's own first one."""

    def curve(loader):
        points = loader.Scalars if open_loader is accumulator else loader.Tensors
        return [point.step for point in points("loss")]

    job.run("do=fail", "at=50", code=1, **OPTIONS)
    loader = open_loader(job.folder)
    for last in (150, 120):
        job.run("do=fail", f"at={last}", code=1, **OPTIONS)
        assert curve(loader.Reload()) == list(range(1, last + 1))
    job.run(**OPTIONS)
    assert curve(loader.Reload()) == list(range(1, 201))
    twin.run(**OPTIONS)
    assert_same_curves(job, twin, CURVES)
