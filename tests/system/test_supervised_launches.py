"""trainhooks run: folders as people type them, and launches that take no step."""

import pytest
from jobs import CLI


def supervise(job, *flags, code, **options):
    return job.spawn([CLI, "run", *flags, "--", *job.command()], **options).wait(code)


@pytest.mark.parametrize("typed", ["~/{}", '"{}"', " '~/{}/' "])
@pytest.mark.parametrize("by_flag", [True, False])
def test_the_supervisor_the_job_and_the_readers_mean_one_folder(job, typed, by_flag):
    typed = typed.format(job.folder.name)
    home = {"HOME": job.folder.parent}
    flags = ["--dir", typed] if by_flag else []
    supervise(job, *flags, code=0, dir="other" if by_flag else typed, max_steps=3, env=home)
    assert [path for path in job.folder.parent.iterdir() if path.is_dir()] == [job.folder]
    assert "finished" in job.spawn([CLI, "status", typed], env=home).wait(0).out


@pytest.mark.parametrize("typed", ["runs/a'", "$RUNS/a", "s3://me:hunter2@bucket/a", "hdfs:/a"])
def test_a_folder_that_the_job_would_refuse_is_not_made(job, typed):
    assert "hunter2" not in supervise(job, "--dir", typed, code=2).err
    assert not any(path.is_dir() for path in job.folder.parent.iterdir())


@pytest.fixture
def slurm(tmp_path):
    """The variables of a batch job whose scontrol only notes that it was asked."""
    scontrol = tmp_path / "scontrol"
    scontrol.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\n')
    scontrol.chmod(0o755)
    return {"SLURM_JOB_ID": 7, "PATH": tmp_path}


@pytest.mark.parametrize("earlier", [{"code": 0}, {"code": 75, "stop_at": 2}])
def test_a_refused_launch_is_neither_restarted_nor_requeued(job, tmp_path, slurm, earlier):
    job.run(max_steps=5, seed=1, **earlier)
    before = job.files()
    launch = supervise(job, code=1, max_steps=5, seed=2, env=slurm)
    assert "another experiment" in launch.err and "restarting" not in launch.err
    assert job.files() == before and not (tmp_path / "asked").exists()


def test_a_finished_run_exits_with_0(job, tmp_path, slurm):
    job.run(max_steps=5)
    assert "restarting" not in supervise(job, code=0, max_steps=5, env=slurm).err
    assert not (tmp_path / "asked").exists()
