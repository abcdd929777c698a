import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from jobs import Job
from slurm import Slurm

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # also for a test that meets an address unawares


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path / "run")


@pytest.fixture
def twin(tmp_path):
    """A second folder, for the run that nothing disturbs."""
    return Job(tmp_path / "twin")


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 2 MiB."""
    folder = tmp_path / "disk"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="session")
def slurm():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        cluster = Slurm(Path(folder))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
