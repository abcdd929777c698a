"""A run folder that a release wrote must open, whole, in every later one. Never regenerate these.

format-1 is `trainer per_rank=1` with keep_last=2 and the options below, stopped by SIGTERM after
steps 13 and 37. format-2 is the same with `large=1` on two ranks.
"""

import shutil

import pytest
from jobs import ROOT, trainhooks
from loaders import assert_same_curves

OPTIONS = {"max_steps": 60, "eval_every": 10, "checkpoint_every": 10, "patience": 100}


def test_format_1_is_read_and_resumes_exactly(job, twin):
    shutil.copytree(ROOT / "tests/fixtures/format-1", job.folder)
    assert "stopped  37/60" in trainhooks("status", job.folder).stdout
    assert len(trainhooks("export", job.folder, "-m", "loss").stdout.splitlines()) == 38
    trainhooks("verify", job.folder)
    launch = job.run("per_rank=1", **OPTIONS)
    assert "resumed at step 37" in launch.err and "warning" not in launch.err
    twin.run("per_rank=1", **OPTIONS)
    job.assert_same_as(twin)
    assert_same_curves(job, twin, ["loss", "eval/loss"])


def test_format_1_goes_on_at_the_same_sample_with_another_batch_size(job):
    """It is 96 samples into its second epoch of 200."""
    shutil.copytree(ROOT / "tests/fixtures/format-1", job.folder)
    job.run("per_rank=1", max_epochs=2, batch_size=16, allow_changes="batch_size")
    assert job.status()["step"] == 37 + 7


@pytest.mark.mpi
def test_format_2_is_read_and_resumes_exactly(job, twin):
    shutil.copytree(ROOT / "tests/fixtures/format-2", job.folder)
    assert "stopped  37/60" in trainhooks("status", job.folder).stdout
    assert len(trainhooks("export", job.folder, "-m", "loss").stdout.splitlines()) == 38
    trainhooks("verify", job.folder)
    launch = job.run("per_rank=1", "large=1", ranks=2, **OPTIONS)
    assert "resumed at step 37" in launch.err and "warning" not in launch.err
    twin.run("per_rank=1", "large=1", ranks=2, **OPTIONS)
    job.assert_same_as(twin)
    assert_same_curves(job, twin, ["loss", "eval/loss"])
