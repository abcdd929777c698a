"""trainhooks test-resume."""

import sys

import pytest
from jobs import BUILD, CLI, ROOT

pytestmark = pytest.mark.release_build
EXAMPLE = ROOT / "examples/fashion_mnist.py"


def check(job, *command, code, flags=("--steps=20",)):
    launch = job.spawn([CLI, "test-resume", *flags, "--", *command]).wait(code)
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
        [sys.executable, ROOT / "examples/language_model.py", ROOT / "LICENSE"],
    ],
    ids=["minimal", "custom_hook", "fashion_mnist", "char_lm", "mpi", "python", "stream"],
)
def test_the_examples_pass(job, command):
    assert "Resume is exact" in check(job, *command, code=0).out


def test_generators_that_nobody_seeds_or_uses_are_no_difference(job):
    script = "import numpy, trainhooks\nwith trainhooks.Run(max_epochs=3) as run:\n"
    script += "    for number in run.batches(range(4)): run.log(loss=number)"
    verdict = check(job, sys.executable, "-c", script, code=0).out
    assert "Resume is exact" in verdict and "an epoch's end" not in verdict


def check_copy(job, old, new):
    source = EXAMPLE.read_text()
    assert old in source
    copy = job.folder.with_name("changed.py")
    copy.write_text(source.replace(old, new))
    return check(job, sys.executable, copy, code=1).out


def test_an_optimiser_that_is_not_kept_is_caught(job):
    verdict = check_copy(job, "optimizer=optimizer, ", "")
    assert "State is not kept" in verdict and "stopped after step 5 " in verdict
    assert "tensors differ after step 6: model/1.bias, model/1.weight" in verdict


def test_a_program_that_is_not_deterministic_is_told_apart(job):
    verdict = check_copy(job, "torch.manual_seed(0)", "torch.seed()")
    assert "Not deterministic" in verdict and "first differ at step 1:" in verdict


def test_a_program_that_fails_or_opens_no_run_does_not_pass(job):
    assert "never opened" in check(job, "true", code=1).err
    launch = check(job, BUILD / "tests/trainer", "do=fail", "at=2", code=1)
    assert "planted failure" in launch.out


UNEVEN = """
import contextlib, random, sys, trainhooks
from pathlib import Path
with contextlib.suppress(SystemExit), trainhooks.Run(keep_random=False) as run:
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
        ("not resumed", "nothing", "step 6: extra is 2.5 in one and missing in the other"),
        ("resumed", "nothing", "step 6: extra is missing in one and 2.5 in the other"),
        ("step == 15 and not resumed", "nothing", "step 15: extra is 2.5 in one and missing"),
        ("step != 15 or resumed", "nothing", "step 15: extra is missing in one"),
        ("True", "checkpoints/*20/rank-*", "after step 20: all in a checkpoint that only"),
        ("True", "checkpoints/*20/*", "after step 20: all in "),
    ],
)
def test_what_only_one_run_has_is_a_difference(job, condition, removed, finding):
    verdict = check(job, sys.executable, "-c", UNEVEN, condition, removed, code=1).out
    assert "State is not kept" in verdict and finding in verdict


SCRIPT = """
import numpy, trainhooks
weight = numpy.zeros(1)
with trainhooks.Run(keep_random=False, {options}) as run:
    run.keep(weight=weight)
    unkept = 0
    for step in run:
        weight += 1 + unkept
        run.log(loss=1 / step)
        {line}
open("result", "w").close()
"""


def check_script(job, options="", line="pass", **expected):
    script = SCRIPT.format(options=options, line=line)
    launch = check(job, sys.executable, "-c", script, **expected)
    assert not job.folder.with_name("result").exists()
    return launch


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ("max_steps=1000", "pass"),
        ("max_steps=3", "pass"),
        ("max_epochs=2, steps_per_epoch=4", "pass"),
        ("", "if step == 9: break"),
        ("", "if step == 9: run.finish('enough')"),
    ],
)
def test_the_closing_lines_never_run(job, options, line):
    launch = check_script(job, options, line, code=0)
    assert "Resume is exact" in launch.out and "closing lines" not in launch.err


def test_state_that_begins_with_the_second_epoch_is_caught(job):
    launch = check_script(job, "steps_per_epoch=150", "unkept += step == 150", code=1, flags=())
    assert "steps 41, 106, 150 and 151 of 160" in launch.out
    assert "State is not kept" in launch.out and "after step 160: weight" in launch.out


@pytest.mark.parametrize(
    ("options", "gap"),
    [
        ("steps_per_epoch=150", "(step 150); --steps 160 reaches one"),
        ("steps_per_epoch=150, max_steps=10", "since the run ends too soon"),
        ("", "the run knows of none"),
        ("steps_per_epoch=4", "Not covered:\n  - whatever first happens after step 20"),
    ],
)
def test_what_was_not_covered_is_said(job, options, gap):
    assert gap in check_script(job, options, code=0).out


def test_a_program_that_starts_over_does_not_pass(job):
    script = 'rm -rf "$TRAINHOOKS_DIR"; exec "$0"'
    launch = check(job, "sh", "-c", script, BUILD / "tests/trainer", code=1)
    assert "stopped after step 5, but went on from step 0" in launch.err


def test_secrets_in_the_command_and_its_output_are_masked(job):
    assert "hunter2" not in check(job, "train --password hunter2", code=1).err
    assert "| api_key=***" in check(job, "echo", "api_key=hunter2", code=1).out
