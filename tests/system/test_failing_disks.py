"""Full, slow, stuck and read-only disks."""

import json
import re
import shutil

import pytest
from jobs import FOR_EVER, Job, fault, wait_for
from loaders import script_scalars

LOGS = "dllogger,tfevents"
STEPS = 60000  # more than the queue holds


def steps_of(job):
    return [step for step, _ in job.curve("loss")]


def test_a_slow_disk_loses_nothing(job):
    job.run(max_steps=STEPS, env=fault(50, "dllogger", count=FOR_EVER, calls="write"))
    assert steps_of(job) == list(range(1, STEPS + 1))


def test_steps_do_not_wait_for_the_disk_while_the_queue_has_room(job):
    launch = job.start("do=hang", "at=5000", env=fault(600000, LOGS, count=FOR_EVER, calls="write"))
    wait_for(lambda: "hanging" in launch.out, 25)
    launch.kill()


def test_a_short_outage_loses_nothing(job):
    launch = job.run(
        "step_us=3000", max_steps=200, env=fault("ENOSPC", LOGS, at=6, count=6, calls="write")
    )
    assert launch.err.count("No space left on device") == 1
    assert (
        steps_of(job)
        == [step for step, _ in script_scalars(job.folder)["loss"]]
        == list(range(1, 201))
    )


def test_a_long_outage_drops_whole_records_counts_them_and_recovers(job):
    variables = fault("ENOSPC", "dllogger", at=4, count=12, calls="write")
    launch = job.start(env=variables, steps_per_epoch=10**9, checkpoint_every="end")
    wait_for(
        lambda: (
            (job.folder / "dllogger.json").exists()
            and (job.folder / "dllogger.json").stat().st_size > 2e6
        )
    )
    launch.process.terminate()
    last = launch.wait(75).endings()[0][0]
    steps = steps_of(job)
    assert steps == sorted(set(steps)) and steps[-1] == last
    assert job.status()["dropped_records"] == last - len(steps) > 0
    assert f"{last - len(steps)} log records were dropped" in launch.err


def test_a_disk_that_stays_full_leaves_no_torn_record(job):
    job.run(max_steps=STEPS, env=fault("ENOSPC", "dllogger", at=4, count=FOR_EVER, calls="write"))
    assert 0 < len(steps_of(job)) < STEPS and job.checkpoints() == [STEPS]
    job.run(max_steps=STEPS + 2)
    assert steps_of(job)[-2:] == [STEPS + 1, STEPS + 2]


def test_a_log_that_is_deleted_to_make_room_starts_again(job):
    full = fault("ENOSPC", "dllogger", at=4, count=20, calls="write")
    launch = job.start("step_us=1000", env=full)
    wait_for(lambda: "No space left" in launch.err)
    (job.folder / "dllogger.json").unlink()
    wait_for((job.folder / "dllogger.json").exists)
    launch.process.terminate()
    assert launch.wait(75).endings()[0][0] == steps_of(job)[-1]


def test_a_log_that_is_deleted_on_a_healthy_disk_starts_again(job):
    launch = job.start("step_us=1000")
    wait_for(lambda: job.status().get("step"))
    wait_for((job.folder / "dllogger.json").exists)  # each sink writes in its own time
    (job.folder / "dllogger.json").unlink()
    wait_for((job.folder / "dllogger.json").exists)
    launch.process.terminate()
    assert launch.wait(75).endings()[0][0] == steps_of(job)[-1]


def test_a_log_that_is_sent_to_nowhere_spoils_nothing_else(job):
    job.run(max_steps=1)
    (job.folder / "dllogger.json").unlink()
    (job.folder / "dllogger.json").symlink_to("/dev/null")
    job.run(max_steps=300, checkpoint_every=100)
    logs = json.loads((job.checkpoint(300) / "manifest.json").read_text())["logs"]
    assert job.status()["dropped_records"] == 0 and "tfevents" in str(logs)


def test_a_log_that_is_moved_is_written_to_its_end(job, twin):
    launch = job.start("step_us=1000", max_steps=1500, checkpoint_every=100)
    wait_for(job.checkpoints)
    twin.folder.mkdir()
    (job.folder / "dllogger.json").rename(twin.folder / "dllogger.json")
    (job.folder / "dllogger.json").touch()
    launch.wait()
    assert steps_of(twin) == list(range(1, 1501))


def test_a_folder_that_is_moved_ends_its_job_and_goes_on_in_its_new_place(job, twin):
    launch = job.start("step_us=1000", max_steps=10**6, checkpoint_every=100)
    wait_for(job.checkpoints)
    job.folder.rename(twin.folder)
    assert "moved" in launch.wait(1).err and not job.folder.exists()
    last = twin.checkpoints()[-1] + 50
    twin.run(max_steps=last)
    assert steps_of(twin) == list(range(1, last + 1))


@pytest.mark.parametrize("change", ["emptied", "added to"])
def test_an_outage_loses_and_repeats_nothing_in_a_log_that_was_changed(job, change):
    full = fault("ENOSPC", "dllogger", at=55, count=3, calls="write")
    launch = job.start("step_us=2000", max_steps=2000, env=full)
    wait_for(lambda: job.status().get("step"))
    wait_for((job.folder / "dllogger.json").exists)
    with (job.folder / "dllogger.json").open("w" if change == "emptied" else "a") as log:
        log.write("" if change == "emptied" else "DLLL {}\n" * 500)
    assert "fault in" in launch.wait(0).out and job.status()["dropped_records"] == 0
    steps = steps_of(job)
    assert steps == list(range(steps[0] if change == "emptied" else 1, 2001))


def test_a_stuck_log_neither_ends_nor_hangs_training(job):
    stuck = fault(600000, LOGS, at=3, calls="write")
    launch = job.run(max_steps=2 * STEPS, disk_timeout="500ms", env=stuck)
    assert launch.err.count("has been stuck") == 1 and "records were dropped" in launch.err
    assert job.checkpoints() == [2 * STEPS]


def test_a_stuck_save_does_not_hang_training_and_fails_the_run_at_its_end(job):
    stuck = fault(600000, "step-0000000020", calls="pwrite")
    launch = job.run(max_steps=50, checkpoint_every=10, disk_timeout="250ms", env=stuck, code=1)
    assert launch.endings() == [(50, 1)] and "has been stuck for over 1 s" in launch.err
    assert job.checkpoints() == [10]


def test_a_disk_that_fills_during_the_second_save_spares_the_first(job):
    full = fault("ENOSPC", "step-0000000020", count=FOR_EVER, calls="pwrite")
    launch = job.run(max_steps=20, checkpoint_every=10, keep_last=1, env=full, code=1)
    assert (
        f"{job.checkpoint(20)}/state.safetensors: No space left on device; the disk is full"
        in launch.err
    )
    assert list(job.checkpoint(10).parent.iterdir()) == [job.checkpoint(10)]
    assert "resumed at step 10" in job.run(max_steps=20).err


def test_a_failed_save_is_loud_and_is_tried_again(job):
    launch = job.start(
        "step_us=1000", checkpoint_every=10**6, env=fault("EIO", "checkpoints/step", calls="pwrite")
    )
    launch.pid_of(0)
    (job.folder / "SAVE").touch()
    wait_for(job.checkpoints)
    assert re.search(r"will try again: the checkpoint of step \d+ was not saved", launch.err)
    launch.kill()


def test_a_read_only_folder_fails_before_the_first_step(job):
    launch = job.run(max_steps=5, env=fault("EROFS", "/run/", count=FOR_EVER), code=1)
    assert "Read-only file system; check the permissions" in launch.err and launch.endings() == [
        (0, 1)
    ]


@pytest.mark.needs_root
def test_a_disk_with_no_room_for_a_checkpoint_fails_before_the_first_step(small_disk):
    job = Job(small_disk.parent / "job")
    launch = job.run("size=1000000", dir=small_disk, max_steps=5, code=1)
    assert "a checkpoint takes 3.8 MiB" in launch.err and launch.endings() == [(0, 1)]


@pytest.mark.needs_root
def test_a_really_full_disk_ends_nothing_but_the_last_save(small_disk):
    launch = Job(small_disk.parent / "job").run(dir=small_disk, max_steps=STEPS, code=1)
    assert launch.endings() == [(STEPS, 1)]
    assert Job(small_disk).status()["state"] == "failed" and steps_of(Job(small_disk))


OPTIONS = {
    "max_steps": 12,
    "checkpoint_every": 3,
    "eval_every": 4,
    "keep_last": 1,
    "dataset_size": 40,
}


@pytest.mark.parametrize("kind", ["kill", "ENOSPC", "EIO"])
def test_a_fault_at_every_call_of_save_retention_and_rollback(tmp_path, twin, kind):
    """The folder starts with a checkpoint, a later one that is damaged, and logs past both."""
    twin.run("per_rank=1", **OPTIONS)
    start = Job(tmp_path / "start")
    start.run("per_rank=1", "do=fail", "at=8", code=1, **OPTIONS | {"keep_last": 9})
    (start.checkpoint(6) / "state.safetensors").write_bytes(b"")
    start.checkpoint(7).mkdir()
    (start.checkpoint(7) / "state.safetensors").write_bytes(b"left over")
    calls = set()
    for at in range(1, 1000):
        job = Job(tmp_path / "run")
        shutil.rmtree(job.folder, ignore_errors=True)
        shutil.copytree(start.folder, job.folder)
        faulty = fault(kind, f"checkpoints,superseded,{LOGS}", at=at)
        launch = job.run("per_rank=1", code=None, env=faulty, **OPTIONS)
        if not (hit := re.search(r"fault in (\w+)", launch.out)):
            break
        calls.add(hit[1])
        assert launch.code in ((-9,) if kind == "kill" else (0, 1)), launch.err
        assert (
            int(re.search(r"resumed at step (\d+)", job.run("per_rank=1", **OPTIONS).err)[1]) >= 4
        )
        job.assert_same_as(twin)
        assert script_scalars(job.folder)["loss"] == script_scalars(twin.folder)["loss"]
        assert len(list(job.folder.glob("checkpoints/*"))) == len(job.checkpoints())
    assert calls >= {
        "open",
        "read",
        "pwrite",
        "fsync",
        "ftruncate",
        "rename",
        "unlink",
        "mkdir",
        "rmdir",
    }


@pytest.mark.parametrize("ranks", [None, pytest.param(2, marks=pytest.mark.mpi)])
@pytest.mark.release_build
def test_no_failed_file_call_costs_a_checkpoint_that_had_a_manifest(tmp_path, ranks):
    """From th_open to th_close. With ranks, the calls of each are counted apart."""
    launch = {"ranks": ranks, "mpi": "mpich", "max_steps": 4, "checkpoint_every": 2, "keep_last": 1}
    launch["loss_metric"] = "none"  # so that retention keeps no second checkpoint
    start = Job(tmp_path / "start")
    start.run("per_rank=1", code=75, stop_at=1, **launch)
    job = Job(tmp_path / "run")
    for at in range(1, 1000):
        shutil.rmtree(job.folder, ignore_errors=True)
        shutil.copytree(start.folder, job.folder)
        out = job.run("per_rank=1", code=None, env=fault("EIO", "/run", at=at), **launch).out
        if "fault in" not in out:
            break
        newest = max(map(int, re.findall(r"committed .*step-(\d+)/", out)), default=1)
        assert f"resumed at step {newest} " in job.run("per_rank=1", **launch).err, out
    assert at > 60
