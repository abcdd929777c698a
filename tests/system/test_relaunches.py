"""Seeded sequences of launches into one folder, against a model of what each may do there."""

import json
import random
from dataclasses import dataclass

import pytest
from jobs import fault

KINDS = ["train"] * 4 + ["kill"] * 2 + ["look", "look at best", "failing start", "lose a manifest"]


@dataclass(frozen=True)
class Writer:
    """The launch that wrote a checkpoint."""

    seed: int = 1
    rate: int = 1
    command: str = "tag=a"
    keep_last: int = 3
    kept_for_good: frozenset = frozenset()


def contents(job):
    files = [path for path in job.folder.rglob("*") if path.is_file()]
    return {
        path: path.read_bytes()
        for path in files
        if "status" not in path.name and path.name != ".lock"
    }


def manifest(job, step):
    return json.loads((job.checkpoint(step) / "manifest.json").read_text())


def best(job):
    scored = [(manifest(job, step)["scores"].get("eval/loss"), step) for step in job.checkpoints()]
    return min((each for each in scored if each[0] is not None), default=None)


class History:
    def __init__(self, job, chance):
        self.job, self.chance = job, chance
        self.writers = {}
        self.orphans = []
        self.refusals = 0

    def launch(self, writer, *settings, env=None, **options):
        variables = {"RATE": writer.rate} | (env or {})
        common = {"seed": writer.seed, "checkpoint_every": 1, "eval_every": 3}
        return self.job.run(
            writer.command, *settings, env=variables, code=None, **common, **options
        )

    def take_no_step(self, kind, writer):
        before = contents(self.job)
        state = self.job.status()["state"]
        if kind == "failing start":
            self.launch(writer, f"do={self.chance.choice(['ready_hook', 'other_shape', 'refuse'])}")
        elif kind == "look":
            self.launch(Writer(seed=99), "do=look", keep_last=1)
        elif best(self.job) and best(self.job)[1] != self.job.checkpoints()[-1]:
            self.launch(writer, "do=look", start_from="best", keep_last=1)
        assert contents(self.job) == before
        assert self.job.status()["state"] == state or (
            kind == "failing start" and state != "finished"
        )

    def lose_a_manifest(self):
        checkpoint = self.job.checkpoint(self.chance.choice(self.job.checkpoints()))
        (checkpoint / "manifest.json").unlink()
        self.orphans.append((checkpoint.name, (checkpoint / "state.safetensors").read_bytes()))

    def pick(self, usual, others):
        return self.chance.choice(others) if self.chance.random() < 0.25 else usual

    def train(self, kind, earlier):
        job, steps, old_best = self.job, self.job.checkpoints(), best(self.job)
        start = max(steps, default=0)
        keep_last, allowed = self.pick(None, [1, 2, 5]), self.pick("", ["*"])
        seed, rate = self.pick(earlier.seed, [1, 2]), self.pick(earlier.rate, [1, 2, 3])
        command = self.pick(earlier.command, ["tag=a", "tag=b"])
        changed = steps and (seed, rate) != (earlier.seed, earlier.rate)
        attended = steps and (command != earlier.command or manifest(job, start)["run"]["finished"])
        for_good = earlier.kept_for_good
        if changed and not for_good:
            for_good = frozenset([start, old_best[1] if old_best else start])
        writer = Writer(seed, rate, command, keep_last or earlier.keep_last, for_good)

        before = contents(job)
        last = start + self.chance.randint(1, 6)
        launch = self.launch(
            writer,
            env=fault("kill", "checkpoints", at=self.chance.randint(10, 150))
            if kind == "kill"
            else None,
            allow_changes=allowed,
            keep_last=keep_last or "",
            **{self.chance.choice(["max_steps", "stop_at"]): last},
        )
        if changed and not allowed and (seed != earlier.seed or attended):
            assert launch.code == -9 or "holds another experiment" in launch.err
            assert contents(job) == before
            self.refusals += 1
            return
        assert launch.code in (0, 75) or (kind == "kill" and launch.code == -9), launch.err
        now = job.checkpoints()
        written = range(start + 1, max(now, default=0) + 1)
        assert launch.code == -9 or now[-1] == last
        self.writers |= dict.fromkeys(written, writer)
        promised = {*[*steps, *written][-writer.keep_last :], *(for_good & set(steps))}
        assert promised <= set(now)
        assert not old_best or best(job) <= old_best

    def go_on(self):
        steps = self.job.checkpoints()
        kind = self.chance.choice(KINDS) if steps else "train"
        earlier = self.writers[steps[-1]] if steps else Writer()
        if kind in ("train", "kill"):
            self.train(kind, earlier)
        elif kind == "lose a manifest":
            self.lose_a_manifest()
        else:
            self.take_no_step(kind, earlier)
        for name, weights in self.orphans:
            copies = self.job.folder.glob(f"**/{name}/state.safetensors")
            assert weights in [path.read_bytes() for path in copies]


@pytest.mark.parametrize("seed", range(6))
def test_launches_keep_what_was_promised_and_refused_ones_change_nothing(job, seed):
    history = History(job, random.Random(seed))
    for _ in range(50):
        history.go_on()
    assert history.refusals > 0 and history.orphans
