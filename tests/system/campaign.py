"""Seeded faults against the test trainer. `scripts/campaign` runs it, and test_campaign.py briefly.

After every fault: nothing hangs, the next launch starts from the newest checkpoint that was
committed and is whole, and the run ends with the state and curves of one that nothing disturbed.
"""

import argparse
import contextlib
import glob
import os
import random
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import campaign_buckets as buckets
from forked_ranks import PATIENCE_SECONDS, SHARDED_TRAINER, Ranks
from jobs import Job, fault, trainhooks, wait_for

SETTINGS = ("size=20000", "per_rank=1", "large=1")
OPTIONS = {"checkpoint_every": 7, "eval_every": 11}
KILLS_A_RUN = 25


class Trial:
    """One run folder, and the chance that decides what happens to it."""

    def __init__(self, scratch, chance, ranks=None):
        scratch.mkdir()
        (scratch / "disk").mkdir()
        self.scratch, self.chance, self.ranks = scratch, chance, ranks
        self.job = Job(scratch / "run")
        self.folder = scratch / "disk/run"

    def start(self, *settings, **options):
        """Launches write their output beside the disk, which may be full or lose power."""
        options = OPTIONS | {"dir": self.folder, "ranks": self.ranks} | options
        return self.job.start(*SETTINGS, *settings, **options)

    def newest(self):
        return max(Job(self.folder).checkpoints(), default=0)

    def assert_started_from(self, launch, step):
        found = re.search(r"resumed at step (\d+)", launch.err)
        assert int(found[1] if found else 0) == step, launch.err

    def finish(self, start_step, may_have_gap=lambda launch: False, may_have_damage=False):
        last = self.newest() + 20
        launch = self.start(max_steps=last).wait(0)
        self.assert_started_from(launch, start_step)
        twin, done = Job(self.scratch / "twin"), Job(self.folder)
        twin.run(*SETTINGS, ranks=self.ranks, max_steps=last, eval_every=11)
        assert done.state() == twin.state()
        if not may_have_gap(launch):
            assert done.curves() == twin.curves()
            trainhooks("verify", done.checkpoint(last) if may_have_damage else self.folder)


def process_of(launch, rank):
    return int(wait_for(lambda: re.search(rf"rank {rank} starts as (\d+)\n", launch.out))[1])


def kills(trial):
    """Any one process of the job, at any moment from its start on."""
    for turn in range(KILLS_A_RUN):
        committed = trial.newest()
        launch = trial.start("step_us=200", env={"OMPI_MCA_orte_abort_on_non_zero_status": 1})
        ranks = [process_of(launch, rank) for rank in range(trial.ranks or 1)]
        if turn == 0:
            wait_for(trial.newest)
        time.sleep(trial.chance.uniform(0, 0.06))
        trial.chance.shuffle(ranks)
        os.kill(ranks[0], signal.SIGKILL)
        if turn % 5 > 0:  # mpirun takes a second or two to end the rest
            time.sleep(trial.chance.uniform(0, 0.02))
            for pid in ranks[1:]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            launch.kill()
        launch.wait()
        wait_for(lambda: not any(map(is_alive, ranks)))  # noqa: B023
        assert "trainhooks: error" not in launch.err, launch.err
        assert trial.newest() >= committed
        if "resumed" in launch.err:
            trial.assert_started_from(launch, committed)
    trial.finish(trial.newest())


def is_alive(pid):
    with contextlib.suppress(OSError):
        return len(os.listdir(f"/proc/{pid}/task")) > 1 or bool(os.listdir(f"/proc/{pid}/fd"))
    return False


class Witness:
    """Waits, and meanwhile notes the newest checkpoint that ever had a manifest."""

    def __init__(self, folder):
        self.pattern = f"{glob.escape(str(folder))}/checkpoints/step-*/manifest.json"
        self.committed = 0

    def wait(self, condition, launch):
        """Returns how long that took."""
        began = time.monotonic()
        while True:
            steps = [int(Path(path).parent.name[5:]) for path in glob.glob(self.pattern)]
            self.committed = max([self.committed, *steps])
            if condition():
                return time.monotonic() - began
            assert time.monotonic() - began < PATIENCE_SECONDS, f"hung:\n{launch.err}"
            time.sleep(0.001)


# What a rank prints as it passes from start-up to the restore, and from that to its steps.
MILESTONES = ("rank {} has opened the run", "rank {} is process")


def kill_one_rank(launch, witness, chance, durations):
    """`durations` has the time that start-up and the restore last took, and one for some steps."""
    rank = chance.randrange(len(launch.processes))

    def has_passed(milestone):
        assert not any(launch.codes()), launch.err
        return milestone.format(rank) in launch.err

    stage = chance.choice([0, 1, 2, 2, 2])
    for index, milestone in enumerate(MILESTONES[:stage]):
        durations[index] = witness.wait(lambda: has_passed(milestone), launch)  # noqa: B023
    moment = time.monotonic() + chance.uniform(0, durations[stage])
    witness.wait(lambda: time.monotonic() >= moment, launch)
    # Until they are connected, torch gives ranks no way to notice a death.
    left_to_notice = has_passed(MILESTONES[0]) and chance.random() < 0.8
    launch.processes[rank].kill()
    if not left_to_notice:
        time.sleep(chance.uniform(0, 0.02))
        launch.kill()
    witness.wait(lambda: None not in launch.codes(), launch)
    others = [code for index, code in enumerate(launch.codes()) if index != rank]
    assert not left_to_notice or set(others) == {1}, f"{others}:\n{launch.err}"


def python_kills(trial):
    """Any one gloo rank of a PyTorch job, in its start-up, its restore, its steps or its saves."""
    chance = trial.chance
    # With three ranks, DDP adds in the same order after a restart only if its buckets are fixed.
    settings = (f"workers={chance.choice([0, 0, 1])}", "fixed_buckets=1")
    options = {"drop_last": trial.ranks > 2, "checkpoint_every": chance.choice([1, 2, 3, 5])}
    options |= {"keep_last": 1, "keep_best": chance.randrange(2)} if chance.random() < 0.75 else {}
    kill_gloo_ranks(trial, settings, options)


def sharded_kills(trial):
    """The same for FSDP2 with AdamW, whose saves have shards, linked files and late copies."""
    options = {"checkpoint_every": trial.chance.choice([1, 2]), "program": SHARDED_TRAINER}
    options["keep_last"] = trial.chance.choice([1, 2, 3])
    kill_gloo_ranks(trial, ("width=130", "frozen=1"), options)


def kill_gloo_ranks(trial, settings, options):
    chance, job, twin = trial.chance, Job(trial.folder), Job(trial.scratch / "twin")
    # Once in some hundred kills, gloo misses a death in mid-collective and waits for its time-out.
    settings += ("timeout=15",)
    witness, durations = Witness(job.folder), [0.1, 0.1, 0.15]
    for _ in range(KILLS_A_RUN):
        before = trial.newest()
        with Ranks(job, trial.ranks, *settings, **options) as launch:
            kill_one_rank(launch, witness, chance, durations)
        assert trial.newest() >= witness.committed, f"lost checkpoint {witness.committed}"
        if "resumed" in launch.err:
            trial.assert_started_from(launch, before)
    before = trial.newest()
    for each, start_step in ((job, before), (twin, 0)):
        with Ranks(each, trial.ranks, *settings, max_steps=before + 10, **options) as launch:
            witness.wait(lambda: None not in launch.codes(), launch)
        assert launch.codes() == [0] * trial.ranks, launch.err
        trial.assert_started_from(launch, start_step)
    job.assert_same_as(twin)
    trainhooks("verify", job.folder)


def damage(trial):
    """A flipped bit or a cut in any file of the newest checkpoint, or in a log."""
    trial.start(stop_at=trial.chance.randrange(22, 60)).wait()
    *_, older, newest = Job(trial.folder).checkpoints()
    logs = [trial.folder / "dllogger.json", *trial.folder.glob("events.*")]
    path = trial.chance.choice(sorted(Job(trial.folder).checkpoint(newest).iterdir()) * 2 + logs)
    content = bytearray(path.read_bytes())
    place = trial.chance.randrange(len(content))
    flipped = trial.chance.random() < 0.5
    if flipped:
        content[place] ^= 1 << trial.chance.randrange(8)
    else:
        del content[place:]
    path.write_bytes(content)
    if path not in logs:
        # The best checkpoint may share a frozen file with the newest.
        trial.finish(older, may_have_damage=path.name.startswith("frozen"))
    elif flipped:  # a resume doesn't read the logs, and only event files have checksums
        trainhooks("verify", trial.folder, code=1 if path.name.startswith("events") else None)
        trial.finish(newest, lambda _: True)
    else:
        trial.finish(newest, lambda launch: f"{path.name} has been cut" in launch.err)


def stalls(trial):
    """Slow calls on any file, and a stop in the middle of them."""
    calls = trial.chance.choice(["write", "pwrite", "fsync", "rename", "open"])
    slow = fault(trial.chance.randrange(50, 300), "run", trial.chance.randrange(1, 4), 3, calls)
    step = trial.chance.randrange(15, 40)
    assert "fault in" in trial.start("do=term", f"at={step}", env=slow).wait().out
    assert Job(trial.folder).status()["state"] == "stopped" and trial.newest() >= step
    trial.finish(trial.newest())


def full_disk(trial):
    """A tmpfs that has little or no room left, until the next launch."""
    disk = trial.folder.parent
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=True)
    try:
        trial.start(stop_at=10).wait()
        room = trial.chance.choice([0, 4096, trial.chance.randrange(400_000)])
        (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - room))
        launch = trial.start(stop_at=60).wait()
        assert [code in (1, 75) for _, code in launch.endings()] == [True] * (trial.ranks or 1)
        assert trial.newest() >= 10
        (disk / "ballast").unlink()
        trial.finish(trial.newest(), lambda _: "when the disk recovers" in launch.err)
        assert [step for step, _ in Job(trial.folder).curve("loss")[:10]] == list(range(1, 11))
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def note_as_durable(path, durable):
    """In the form that tests/programs/faults.c gives to each fsync."""
    if path.is_file():
        shutil.copy(path, durable / str(path.stat().st_ino))
        return
    lines = [f"{each.stat().st_ino} {each.is_dir():d} {each.name}\n" for each in path.iterdir()]
    (durable / str(path.stat().st_ino)).write_text("".join(lines))
    for each in path.iterdir():
        note_as_durable(each, durable)


def rebuild(path, inode, is_folder, durable):
    note = durable / str(inode)
    content = note.read_bytes() if note.exists() else b""
    if not is_folder:
        path.write_bytes(content)
        return
    path.mkdir()
    for line in content.decode().splitlines():
        number, kind, name = line.split(" ", 2)
        if name not in (".", ".."):
            rebuild(path / name, number, kind == "1", durable)


def power_cuts(trial):
    """A kill in a disk call, or a clean end, after which only what was synced is left."""
    disk, durable = trial.folder.parent, trial.scratch / "durable"
    for turn in range(4):
        committed = trial.newest()
        durable.mkdir()
        note_as_durable(disk, durable)
        cut = fault("kill", "run", trial.chance.randrange(1, 250)) | {"DURABLE": durable}
        if turn == 2:
            last = committed + trial.chance.randrange(1, 30)
            trial.start("do=term", f"at={last}", env={"DURABLE": durable}).wait()
            committed = last
        else:
            cut["OMPI_MCA_orte_abort_on_non_zero_status"] = 1
            assert "fault in" in trial.start("step_us=500", env=cut).wait().out
        with contextlib.suppress(ValueError):  # an earlier cut may have emptied the file
            announced = Job(trial.folder).status().get("latest_checkpoint") or "0"
            committed = max(committed, int(announced.split("-")[-1]))
        committed = max([committed, *Job(trial.folder).checkpoints()[:-1]])
        inode = disk.stat().st_ino
        shutil.rmtree(disk)
        rebuild(disk, inode, True, durable)
        shutil.rmtree(durable)
        assert trial.newest() >= committed
        if trial.newest():
            trainhooks("verify", Job(trial.folder).checkpoint(trial.newest()))
    trial.finish(trial.newest())


# Each fault, its trials in the whole campaign, and the rank counts that they take in turn.
FAULTS = {
    "kills": (kills, 1000 // KILLS_A_RUN, [None, 2, None, 3, None]),
    "python_kills": (python_kills, 300 // KILLS_A_RUN, [2, 2, 2, 3]),
    "sharded_kills": (sharded_kills, 100 // KILLS_A_RUN, [2]),
    "damage": (damage, 100, [None, 2, None, None]),
    "stalls": (stalls, 20, [None, 2]),
    "full_disk": (full_disk, 30, [None, 2, None]),
    "power_cuts": (power_cuts, 50, [None, None, 2, None, None]),
    "bucket_kills": (buckets.in_bucket(buckets.bucket_kills, KILLS_A_RUN), 4, [None]),
    "sharded_bucket_kills": (buckets.in_bucket(buckets.sharded_bucket_kills, KILLS_A_RUN), 4, [2]),
    "bucket_faults": (buckets.in_bucket(buckets.bucket_faults, 20), 2, [None]),
    "bucket_outage": (buckets.in_bucket(buckets.bucket_outage, 60), 1, [None]),
}


def run_trials(name, count, seed, scratch):
    function, _, rank_counts = FAULTS[name]
    for number in range(count):
        chance = random.Random(f"{seed} {name} {number}")
        trial = Trial(scratch / f"{name}-{number}", chance, rank_counts[number % len(rank_counts)])
        function(trial)
        shutil.rmtree(trial.scratch)


def main():
    parser = argparse.ArgumentParser(prog="scripts/campaign", description=__doc__.split("\n\n")[1])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", choices=FAULTS, action="append")
    given = parser.parse_args()
    names = given.only or FAULTS
    if "full_disk" in names and os.geteuid() != 0:
        parser.error("full_disk mounts a tmpfs; use sudo, or choose other faults with --only")
    scratch = Path(tempfile.mkdtemp(prefix="campaign-"))
    print(f"A trial that fails leaves its folder in {scratch}")
    for name in names:
        began = time.monotonic()
        run_trials(name, FAULTS[name][1], given.seed, scratch)
        print(
            f"{name}: {FAULTS[name][1]} trials passed in {time.monotonic() - began:.0f} s",
            flush=True,
        )
    scratch.rmdir()


if __name__ == "__main__":
    main()
