"""The MPI example with a sharded optimiser, and weights larger than the memory that joins them."""

import subprocess

import numpy
import pytest
from jobs import CLI, trainhooks
from safetensors.numpy import load_file

import trainhooks as package

EXAMPLE = {"program": "examples/sharded_optimizer", "checkpoint_every": 7, "max_epochs": 3}


def everything_in(job, path, *flags):
    trainhooks("weights", job.folder, "--name", "*", "-o", path, *flags)
    return {name: each.tolist() for name, each in load_file(path).items()}


@pytest.mark.mpi
def test_the_example_resumes_exactly_and_on_other_numbers_of_ranks(job, twin, tmp_path):
    output = tmp_path / "all.safetensors"
    twin.run(ranks=2, **EXAMPLE)
    job.run(ranks=2, stop_at=10, code=None, **EXAMPLE)
    job.run(ranks=2, **EXAMPLE)
    job.assert_same_as(twin)
    job.run(ranks=3, start_from=56, stop_at=58, code=None, **EXAMPLE)
    job.run(ranks=1, start_from=56, **EXAMPLE)
    ours, expected = everything_in(job, output), everything_in(twin, output)
    assert list(ours) == ["adam/means", "adam/squares", "weights"]
    for name, values in expected.items():
        assert ours[name] == pytest.approx(values, rel=1e-6, abs=1e-9)
    losses = [loss for _, loss in job.curve("loss")]
    assert sum(losses[-20:]) < sum(losses[:20]) / 2


@pytest.mark.release_build
def test_weights_need_not_fit_in_memory(job, tmp_path):
    row = numpy.arange(50 << 20, dtype="int32")[None]
    with package.Run(job.folder, max_steps=1) as run:
        run.keep(model=row)
        list(run)
    command = [
        "prlimit",
        f"--data={128 << 20}",
        CLI,
        "weights",
        job.folder,
        "-o",
        "out.safetensors",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (load_file(tmp_path / "out.safetensors")["model"] == row).all()
    for path in [*job.folder.glob("checkpoints/*/*"), tmp_path / "out.safetensors"]:
        path.unlink()
