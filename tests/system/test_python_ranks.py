"""What ranks on torch.distributed share, and how they end."""

import json
import sys

import pytest

pytestmark = pytest.mark.release_build

START = """
import datetime, json, os, random, sys, time, numpy, torch, trainhooks
import torch.distributed as dist
dist.init_process_group(
    "gloo", sys.argv[1], datetime.timedelta(seconds=int(sys.argv[3])), 2, int(sys.argv[2])
)
def draw():
    return [random.random(), numpy.random.rand(), torch.rand(1).item()]
"""


def start(job, script, timeout=120, **options):
    command = [sys.executable, "-c", START + script, f"file://{job.folder}-{job.launches}.ranks"]
    return [job.spawn([*command, rank, timeout], **options) for rank in (0, 1)]


DRAWS = """
with trainhooks.Run(seed=5) as run:
    run.restore()
    draws = {"before": draw()}
    for step in run:
        draws[step] = draw()
    dist.destroy_process_group()
print(json.dumps(draws))
"""


def test_ranks_and_launches_draw_alike_before_the_loop_and_only_there(job, twin):
    def draws(each, last):
        return [json.loads(rank.wait(0).out) for rank in start(each, DRAWS, max_steps=last)]

    whole, first, second = draws(twin, 2), draws(job, 1), draws(job, 2)
    assert all(each["before"] == whole[0]["before"] for each in whole + first + second)
    assert not set(whole[0]["1"]) & set(whole[1]["1"])
    assert [first[rank] | second[rank] for rank in (0, 1)] == whole
    assert job.status()["state"] == "finished"


def test_a_hung_rank_ends_the_job_at_the_programs_own_time_out(job):
    script = """
with trainhooks.Run(checkpoint_every=2) as run:
    for step in run:
        time.sleep(3600 * (run.rank == 1 and step == 5))
"""
    ranks = start(job, script, timeout=15)
    try:
        assert "can't reach each other" in ranks[0].wait(1).err
    finally:
        ranks[1].kill()
    assert job.status()["cut_off"] and job.checkpoints()


def test_but_nobody_hurries_a_rank_after_the_loop(job):
    script = """
with trainhooks.Run(max_steps=2) as run:
    run._comm.timeout = datetime.timedelta(seconds=1)
    list(run)
    time.sleep(3 * (run.rank == 0))
"""
    for rank in start(job, script):
        rank.wait(0)
