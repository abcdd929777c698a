"""trainhooks test-resume."""

import sys

import pytest
from jobs import BUILD, CLI, ROOT

pytestmark = pytest.mark.release_build
EXAMPLE = ROOT / "examples/fashion_mnist.py"


def check(job, *command, code):
    launch = job.spawn([CLI, "test-resume", "--steps=20", "--", *command]).wait(code)
    assert not list(job.folder.parent.glob("test-resume-*")) and not job.folder.exists()
    return launch


@pytest.mark.parametrize(
    "command",
    [
        [BUILD / "examples/minimal"],
        [BUILD / "examples/custom_hook"],
        [BUILD / "examples/fashion_mnist"],
        [BUILD / "examples/char_lm", ROOT / "LICENSE"],
        ["mpiexec.openmpi", "-n", 2, BUILD / "examples/fashion_mnist_mpi"],
        [sys.executable, EXAMPLE],
    ],
    ids=["minimal", "custom_hook", "fashion_mnist", "char_lm", "mpi", "python"],
)
def test_the_examples_pass(job, command):
    assert "Resume is exact" in check(job, *command, code=0).out


def check_copy(job, old, new):
    source = EXAMPLE.read_text()
    assert old in source
    copy = job.folder.with_name("changed.py")
    copy.write_text(source.replace(old, new))
    return check(job, sys.executable, copy, code=1).out


def test_an_optimiser_that_is_not_kept_is_caught(job):
    verdict = check_copy(job, "optimizer=optimizer, ", "")
    assert "State is not kept" in verdict and "stopped after step 11" in verdict
    assert "tensors differ after step 12: model/1.bias, model/1.weight" in verdict


def test_a_program_that_is_not_deterministic_is_told_apart(job):
    verdict = check_copy(job, "torch.manual_seed(0)", "torch.seed()")
    assert "Not deterministic" in verdict and "first differ at step 1:" in verdict


def test_a_program_that_fails_or_opens_no_run_does_not_pass(job):
    assert "never opened" in check(job, "true", code=1).err
    launch = check(job, BUILD / "tests/trainer", "do=fail", "at=2", code=1)
    assert "planted failure" in launch.out


UNEVEN = """
import random, sys, trainhooks
from pathlib import Path
with trainhooks.Run(keep_random=False) as run:
    run.keep(generator=random.Random(0))
    run.keep_per_rank(own=random.Random(1))
    resumed = run.restore() > 0
    for step in run:
        run.log(loss=1)
        if eval(sys.argv[1]):
            run.log(extra=2.5)
for path in Path(run.options["dir"]).glob(sys.argv[2]) if resumed else ():
    path.unlink()
"""


@pytest.mark.parametrize(
    ("condition", "removed", "finding"),
    [
        ("not resumed", "nothing", "step 12: extra is 2.5 in one and missing in the other"),
        ("resumed", "nothing", "step 12: extra is missing in one and 2.5 in the other"),
        ("step == 15 and not resumed", "nothing", "step 15: extra is 2.5 in one and missing"),
        ("step != 15 or resumed", "nothing", "step 15: extra is missing in one"),
        ("True", "checkpoints/*20/rank-*", "after step 20: all in rank-00000.safetensors"),
        ("True", "checkpoints/*20/*", "after step 20: all in "),
    ],
)
def test_what_only_one_run_has_is_a_difference(job, condition, removed, finding):
    verdict = check(job, sys.executable, "-c", UNEVEN, condition, removed, code=1).out
    assert "State is not kept" in verdict and finding in verdict
