"""scripts/gpu-check: on a real GPU where there is one, and against stand-ins everywhere."""

import os
import shutil
import sys

import pytest
from jobs import BUILD, ROOT

pytestmark = pytest.mark.release_build
CHECK = [sys.executable, ROOT / "scripts/gpu-check"]

SMI = """#!/bin/sh
case "$*" in
*uuid*) echo "GPU-00000000, A100, 1.0" ;;
*) echo "1024, 79872, 81920, {util}, 40, 250.5, 61, 1410" ;;
esac
"""


@pytest.mark.parametrize(("util", "code"), [(90, 0), (20, 1)])
def test_it_tells_readings_that_agree_from_ones_that_do_not(job, tmp_path, util, code):
    scripts = {
        "nvidia-smi": SMI.format(util=util),
        "train": f"#!/bin/sh\nexec {BUILD}/tests/trainer step_us=500",
    }
    for name, text in scripts.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "FAKE_GPUS": "A100"}
    flags = ["--seconds=3", f"--torch={'none' if code else 'cpu'}"]
    launch = job.spawn([*CHECK, tmp_path / "train", *flags], env=variables, dir="").wait(code)
    assert launch.out.count("ok      PyTorch") == (0 if code else 4)
    assert launch.out.count("FAILED") == code and "ok      the same weights" in launch.out


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")
def test_on_a_real_gpu(job):
    variables = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    job.spawn([*CHECK, BUILD / "examples/cuda_train"], env=variables, dir="").wait(0)
