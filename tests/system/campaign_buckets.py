"""The fault campaign's trials on a run in a bucket. Every launch has an empty disk."""

import re
import shutil
import time

from buckets import BucketJob, Proxy, Server
from forked_ranks import SHARDED_TRAINER, Ranks
from jobs import Job, wait_for
from loaders import assert_same_curves

SETTINGS = ("size=200000", "per_rank=1")
OPTIONS = {"checkpoint_every": 7, "eval_every": 11, "max_steps": 10**5}
SHARDED_SETTINGS = ("width=130", "frozen=1", "timeout=30")


def in_bucket(trial_function, size):
    """Makes one of these a trial of campaign.py."""

    def run(trial):
        with Server() as server, Proxy(server) as proxy:
            trial_function(BucketJob(trial.scratch / "run", proxy), trial.chance, size)

    return run


def newest(job):
    return max(job.checkpoints(), default=0)


def start_step(launch):
    found = re.search(r"resumed at step (\d+)", launch.err)
    return int(found[1]) if found else 0


def await_moment(job, chance, turn):
    """Some request from the launch's first to those of its third upload, and then a little. The
    first launch gets as far as a checkpoint."""
    job.proxy.requests.clear()
    if turn == 0:
        wait_for(lambda: newest(job))
    count = chance.randrange(1, 60)
    wait_for(lambda: len(job.proxy.requests) >= count)
    time.sleep(chance.uniform(0, 0.03))


def wipe_disks(job):
    for disk in job.folder.parent.glob("disk-*"):
        shutil.rmtree(disk)


def finish(job):
    before, twin = newest(job), Job(job.folder.with_name("twin"))
    options = OPTIONS | {"max_steps": before + 20}
    assert start_step(job.run(*SETTINGS, **options)) == before > 0
    twin.run(*SETTINGS, **options)
    job.assert_same_as(twin)
    assert_same_curves(job.plain_copy(), twin, ["loss", "eval/loss"])
    job.cli("verify", job.address)
    kept = len(job.index()["checkpoints"])
    assert sum(name.endswith("state.safetensors") for name in job.objects()) == kept


def bucket_kills(job, chance, kills):
    committed = 0
    for turn in range(kills):
        launch = job.start(*SETTINGS, "step_us=5000", **OPTIONS)
        try:
            await_moment(job, chance, turn)
        finally:
            launch.kill()
        assert "trainhooks: error" not in launch.err and "older" not in launch.err, launch.err
        has_told = re.search(r"resumed at step|step \d+/", launch.err)  # the console lags
        assert not has_told or start_step(launch) >= committed
        assert newest(job) >= committed
        committed = newest(job)
        wipe_disks(job)
    finish(job)


def sharded_launch(job, ranks, **options):
    """FSDP2, with a disk for each rank."""
    settings = job.settings()

    def variables(rank):
        return job.variables() | {"TRAINHOOKS_LOCAL_DIR": f"{settings['local_dir']}{rank}"}

    words = (*SHARDED_SETTINGS, f"states={job.folder}")
    return Ranks(job, ranks, *words, program=SHARDED_TRAINER, own=variables, **settings | options)


def sharded_bucket_kills(job, chance, kills):
    committed, options = 0, {"checkpoint_every": 2, "keep_last": chance.choice([1, 2])}
    for turn in range(kills):
        with sharded_launch(job, 2, max_steps=10**4, **options) as launch:
            await_moment(job, chance, turn)
            chance.choice(launch.processes).kill()
            time.sleep(chance.choice([0, 0, 0.3]))  # the other may notice, and close its run
        assert "older" not in launch.err, launch.err
        assert newest(job) >= committed
        committed = newest(job)
        wipe_disks(job)
    twin, options["max_steps"] = Job(job.folder.with_name("twin")), committed + 5
    with sharded_launch(job, 2, **options) as launch:
        assert start_step(launch.wait(0)) >= committed > 0
    with Ranks(twin, 2, *SHARDED_SETTINGS, program=SHARDED_TRAINER, **options) as launch:
        launch.wait(0)
    job.assert_same_as(twin)
    job.cli("verify", job.address)


def stop_and_finish(job, launch):
    launch.process.terminate()
    ((last, _),) = launch.wait(75).endings()
    assert newest(job) == last
    finish(job)


def bucket_faults(job, chance, faults):
    """Each fault lasts for a few requests, so that some outlast rclone's own tries."""
    plan = []
    for number in range(faults):
        kind = [500, "cut", "lose answer", 503, "stall"][number % 5]
        plan += [None] * chance.randrange(8) + [kind] * chance.choice([1, 1, 4])
    job.proxy.fault = lambda request: plan.pop(0) if plan else None
    launch = job.start(*SETTINGS, "step_us=20000", disk_timeout="10s", **OPTIONS)
    try:
        wait_for(lambda: not plan or launch.process.poll() is not None, 60 + 20 * faults)
        launch.pid_of(0)
        stop_and_finish(job, launch)
    finally:
        launch.kill()


def bucket_outage(job, chance, seconds):
    launch = job.start(*SETTINGS, "step_us=20000", disk_timeout="30s", **OPTIONS)
    try:
        wait_for(lambda: newest(job))
        time.sleep(chance.uniform(0, 0.5))
        job.proxy.fault = lambda request: "cut"
        time.sleep(seconds)
        wait_for(lambda: "the upload is tried again" in launch.err)
        (folder,) = job.folder.parent.glob("disk-*/*/*/run/run/checkpoints")
        before = newest(job)
        wait_for(lambda: max(Job(folder.parent).checkpoints(), default=0) > before + 50)
        assert len(list(folder.glob("*"))) < 8 and newest(job) == before
        job.proxy.fault = lambda request: None
        wait_for(lambda: newest(job) > before + 50 and "is up to date again" in launch.err)
        stop_and_finish(job, launch)
    finally:
        launch.kill()
