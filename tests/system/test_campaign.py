"""The fault campaign's short form."""

import pytest
from campaign import run_trials

pytestmark = [pytest.mark.mpi, pytest.mark.release_build]


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("kills", 2),
        ("python_kills", 1),
        ("sharded_kills", 1),
        ("damage", 8),
        ("stalls", 2),
        ("power_cuts", 8),
        pytest.param("full_disk", 3, marks=pytest.mark.needs_root),
    ],
)
def test_faults(tmp_path, name, count):
    run_trials(name, count, 0, tmp_path)
