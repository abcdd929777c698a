"""PyTorch jobs as processes: signals, kills, ranks, notebooks and installed wheels."""

import ast
import os
import random
import signal
import subprocess
import sys
import sysconfig
import time

import pytest
from jobs import ROOT, TORCHRUN, environment, wait_for
from jupyter_client.manager import KernelManager

pytestmark = pytest.mark.release_build
TRAINER = [sys.executable, ROOT / "tests/programs/torch_trainer.py"]
EXAMPLE = ROOT / "examples/fashion_mnist.py"


def test_stopped_and_killed_in_mid_epoch_with_any_number_of_workers(job, twin):
    """The signals go to the whole process group, workers included, as a scheduler's do."""
    twin.spawn(TRAINER, max_steps=40).wait(0)
    for action, step, code in [
        ("SIGTERM", 3, 75),
        ("SIGKILL", 18, -9),
        ("SIGINT", 22, 75),
        ("SIGUSR1", 27, 75),
    ]:
        launch = job.spawn([*TRAINER, f"do={action}", f"at={step}"], max_steps=40).wait(code)
        assert "finished" not in launch.out and "Traceback" not in launch.err
    job.spawn([*TRAINER, "eval_at=28"], max_steps=40).wait(75)
    job.spawn([*TRAINER, "workers=0"], max_steps=33).wait(0)
    assert "the model is finished" in job.spawn([*TRAINER, "workers=1"], max_steps=40).wait(0).out
    assert job.state() == twin.state()
    assert job.curve("loss") == twin.curve("loss") and job.curve("draw") == twin.curve("draw")


def start_two_ranks(job, *settings, **options):
    """Without torchrun, which takes seconds to start and hides the ranks' exit codes."""
    place = {"WORLD_SIZE": 2, "RENDEZVOUS": f"file://{job.folder}-{job.launches}.ranks"}
    return [
        job.spawn([*TRAINER, *settings], env=place | {"RANK": rank}, **options) for rank in (0, 1)
    ]


def test_twenty_sigterms_to_one_of_two_gloo_ranks(job, twin):
    chance = random.Random(2)
    for turn in range(22):
        ranks = start_two_ranks(job, "sleep=0.01")
        victim = chance.randrange(2)
        pid = ranks[victim].pid_of(victim)
        time.sleep(chance.uniform(0, 0.1))
        if turn in (5, 15):
            for launch in ranks:
                launch.kill()
            continue
        os.kill(pid, signal.SIGTERM)
        assert [launch.wait().code for launch in ranks] == [75, 75], ranks[0].err + ranks[1].err
    last = job.checkpoints()[-1] + 5
    for each in (job, twin):
        for launch in start_two_ranks(each, max_steps=last):
            launch.wait(0)
    job.assert_same_as(twin)


def test_a_closed_run_leaves_no_thread_of_its_gloo_group(job):
    script = """
import os, sys, time, torch, trainhooks
torch.distributed.init_process_group("gloo", sys.argv[1], rank=int(sys.argv[2]), world_size=2)
before = set(os.listdir("/proc/self/task"))
with trainhooks.Run(max_steps=2, keep_random=False) as run:
    list(run)
until = time.monotonic() + 10
while set(os.listdir("/proc/self/task")) - before:
    assert time.monotonic() < until
    time.sleep(0.01)
"""
    command = [sys.executable, "-c", script, f"file://{job.folder}.ranks"]
    for launch in [job.spawn([*command, rank]) for rank in (0, 1)]:
        launch.wait(0)


def test_an_exception_on_one_rank_before_the_loop_hangs_nobody(job):
    ranks = start_two_ranks(job, "do=raise_early")
    assert "planted before the loop" in ranks[1].wait(1).err
    ranks[0].wait(1)


def test_the_example_under_torchrun(job):
    launch = job.spawn([*TORCHRUN, EXAMPLE], max_epochs=1).wait(0)
    assert "launcher torchrun, worker rank 0 of 2" in launch.err
    assert job.status()["step"] == 235 and job.curve("eval/accuracy")[-1][1] > 0.78


def test_the_example_needs_a_dozen_lines_of_ours_with_its_evaluation():
    names = [node for node in ast.walk(ast.parse(EXAMPLE.read_text())) if type(node) is ast.Name]
    lines = {name.lineno for name in names if name.id in ("trainhooks", "run", "evaluation")}
    assert 0 < len(lines) <= 12


MPI_SCRIPT = """
import os, signal, sys, numpy, trainhooks
from mpi4py import MPI
weights = numpy.full(3, MPI.COMM_WORLD.rank + 1.0)
with trainhooks.Run(comm=MPI.COMM_WORLD, max_steps=6, keep_random=False) as run:
    run.keep(weights=weights)
    run.declare("rank", reduce="max")
    for step in run:
        weights += step
        run.log(rank=run.rank)
        if step == 2 and run.rank == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        assert step != 5 or run.rank != 2 or "fail" not in sys.argv, "planted"
assert weights[0] == 22
"""


@pytest.mark.mpi
def test_mpi4py_with_a_stop_a_failure_and_another_rank_count(job):
    def launch(ranks, *arguments):
        return job.spawn(
            ["mpiexec", "-n", ranks, sys.executable, "-c", MPI_SCRIPT, *arguments]
        ).wait()

    launch(2)
    assert job.status()["reason"] == "rank 1: SIGTERM"
    assert "AssertionError: planted" in launch(3, "fail").err
    assert "Traceback" not in launch(3).err
    assert job.curve("rank") == [(1, 1), (2, 1), (3, 2), (4, 2), (5, 2), (6, 2)]


CELL = """
import time, trainhooks
with trainhooks.Run() as run:
    for step in run:
        time.sleep(0.01)
print("taken for finished")
"""


def test_an_interrupt_in_a_notebook_stops_cleanly_and_the_kernel_lives(job, tmp_path):
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "kernel"))
    manager.start_kernel(env=environment(dir=job.folder))
    try:
        client = manager.client()
        client.start_channels()
        client.wait_for_ready(60)
        for _ in range(2):
            before = job.status().get("step", 0)
            client.execute(CELL)
            wait_for(lambda: job.status().get("step", 0) > before)  # noqa: B023
            manager.interrupt_kernel()
            reply = client.get_shell_msg(timeout=60)["content"]
            assert (reply["ename"], reply["evalue"]) == ("KeyboardInterrupt", "stopped: SIGINT")
            assert (
                job.status()["state"] == "stopped" and job.checkpoints()[-1] == job.status()["step"]
            )
        client.stop_channels()
    finally:
        manager.shutdown_kernel(now=True)


def new_environment(folder):
    """It borrows PyTorch from this one, whose own copy of the package comes later on the path."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder / "bin/python"


def run_example_in(folder, job):
    python = folder / "bin/python"
    (next(folder.glob("lib/python3*/site-packages")) / "torch.pth").write_text(
        sysconfig.get_path("purelib")
    )
    origin = job.spawn([python, "-c", "import trainhooks; print(trainhooks.__file__)"]).wait(0).out
    assert origin.startswith(str(folder))
    job.spawn([python, EXAMPLE], max_steps=30).wait(0)
    assert (
        "finished  30/30"
        in job.spawn([folder / "bin/trainhooks", "status", job.folder]).wait(0).out
    )


def test_a_built_wheel_is_self_contained(job, tmp_path):
    subprocess.run([ROOT / "scripts/wheel", tmp_path / "dist"], check=True)
    (wheel,) = (tmp_path / "dist").iterdir()
    assert "-cp311-abi3-manylinux" in wheel.name
    report = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel], text=True)
    assert 'platform tag: "manylinux' in " ".join(report.split())
    subprocess.run(
        [new_environment(tmp_path / "env"), "-m", "pip", "install", "-q", wheel], check=True
    )
    package = next(tmp_path.glob("env/lib/*/site-packages/trainhooks"))
    libraries = subprocess.check_output(["ldd", package / "_core.abi3.so"], text=True)
    assert libraries.count("trainhooks.libs") == 2 and (package / "py.typed").exists()
    run_example_in(tmp_path / "env", job)
    for library in package.parent.glob("trainhooks.libs/libisal*"):
        library.unlink()
    assert (
        "libisal2"
        in job.spawn([tmp_path / "env/bin/python", "-c", "import trainhooks"]).wait(1).err
    )


def test_installing_from_git(job, tmp_path):
    install = [
        new_environment(tmp_path / "env"),
        "-m",
        "pip",
        "install",
        "-q",
        f"git+file://{ROOT}",
    ]
    subprocess.run(install, check=True)
    run_example_in(tmp_path / "env", job)


def test_a_missing_library_names_its_package(tmp_path):
    hidden = ["-DCMAKE_FIND_ROOT_PATH=/nowhere", "-DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY"]
    result = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path, *hidden], capture_output=True, text=True
    )
    assert (
        result.returncode != 0
        and "libjansson-dev" in result.stderr
        and "libisal-dev" in result.stderr
    )
