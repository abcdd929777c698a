"""trainhooks run, stop and save, on live jobs."""

import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from jobs import BUILD, CLI, ROOT, TORCHRUN, Job, trainhooks, wait_for

TRAINER = BUILD / "tests/trainer"
USUAL_MPI = {"OMPI_MCA_orte_abort_on_non_zero_status": 1}


def supervise(job, *command, flags=(), **options):
    words = [CLI, "run", "--dir", job.folder, "--back-off=10ms", *flags, "--", *command]
    return job.spawn(words, **options | {"dir": "overridden"})


def wait_for_new_step(job, past=0):
    wait_for(lambda: job.status().get("state") == "running" and job.status()["step"] > past)
    return job.status()["step"]


def processes_of(job):
    """Everything that `run` started has the folder in its environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"TRAINHOOKS_DIR={job.folder}".encode() in path.read_bytes().split(b"\0"):
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


@pytest.mark.release_build
def test_the_example_gets_through_crashes_and_a_hang(job, twin):
    options = {"max_steps": 3000, "checkpoint_every": 100, "env": {"OPENBLAS_NUM_THREADS": 1}}
    example = BUILD / "examples/fashion_mnist"
    launch = supervise(job, example, flags=["--hang-timeout=8s"], **options)
    for number in (signal.SIGKILL, signal.SIGSEGV, signal.SIGSTOP):
        saved = job.checkpoints()
        wait_for(lambda: job.checkpoints()[-1:] > saved[-1:])  # noqa: B023
        (pid,) = processes_of(job)
        os.kill(pid, number)
        wait_for(lambda: pid not in processes_of(job))  # noqa: B023
    launch.wait(0)
    assert launch.err.count("restarting in") == 3 and "no step within" in launch.err
    twin.run(program="examples/fashion_mnist", **options)
    job.assert_same_as(twin)


@pytest.mark.mpi
@pytest.mark.release_build
def test_sigterm_over_mpirun(job, twin):
    command = job.command(program="examples/fashion_mnist_mpi", ranks=2)
    launch = supervise(job, *command, checkpoint_every=10, max_epochs=5, env=USUAL_MPI)
    wait_for(job.checkpoints)
    os.killpg(launch.process.pid, signal.SIGTERM)
    launch.wait(75)
    assert job.status()["state"] == "stopped" and job.checkpoints()[-1] == job.status()["step"]
    supervise(job, *command, max_epochs=5, env=USUAL_MPI).wait(0)
    twin.spawn(command, max_epochs=5).wait(0)
    assert job.state() == twin.state()


@pytest.mark.mpi
@pytest.mark.release_build
def test_a_rank_that_is_killed_under_mpirun_is_a_crash(job, twin):
    command = job.command("step_us=5000", "per_rank=1", ranks=2)
    launch = supervise(job, *command, max_steps=400, checkpoint_every=20, env=USUAL_MPI)
    wait_for(job.checkpoints)
    os.kill(launch.pid_of(1), signal.SIGKILL)
    assert "restarting in" in launch.wait(0).err
    twin.run("per_rank=1", ranks=2, max_steps=400)
    job.assert_same_as(twin)


@pytest.mark.release_build
def test_sigusr1_and_a_killed_rank_over_torchrun(job, twin):
    command = [*TORCHRUN, ROOT / "examples/fashion_mnist.py"]
    launch = supervise(job, *command, checkpoint_every=10, max_epochs=1000)
    wait_for(job.checkpoints, 120)
    launch.process.send_signal(signal.SIGUSR1)
    launch.wait(75)
    assert job.checkpoints()[-1] == job.status()["step"] and not processes_of(job)

    stopped, last = job.checkpoints(), job.status()["step"] + 300
    launch = supervise(job, *command, checkpoint_every=10, max_epochs=1000, max_steps=last)
    wait_for(lambda: job.checkpoints()[-1] > stopped[-1], 120)
    rank_one = [
        pid
        for pid in processes_of(job)
        if b"\0RANK=1\0" in Path(f"/proc/{pid}/environ").read_bytes()
    ]
    os.kill(min(rank_one), signal.SIGKILL)
    assert "restarting in" in launch.wait(0).err
    twin.spawn(command, max_epochs=1000, max_steps=last).wait(0)
    assert job.state() == twin.state()


@pytest.mark.release_build
@pytest.mark.parametrize(("launcher", "rank"), [([sys.executable], 0), (TORCHRUN, 1)])
def test_a_killed_loader_worker_is_a_crash(job, launcher, rank):
    program = [ROOT / "tests/programs/torch_trainer.py", "lose_worker_at=8", f"on={rank}"]
    launch = supervise(job, *launcher, *program, "workers=1", max_steps=20).wait(0)
    assert launch.err.count("restarting in") == 1 and "resumed at step" in launch.err


WORKER_LOST_IN_A_HOOK = """
import multiprocessing, sys, time, torch, trainhooks
class Victim(trainhooks.Hook):
    def after_step(self, run):
        if run.rank == 1:
            multiprocessing.active_children()[0].kill()
            time.sleep(20)
torch.distributed.init_process_group("gloo", sys.argv[1], rank=int(sys.argv[2]), world_size=2)
batches = iter(torch.utils.data.DataLoader(range(99), num_workers=1))
with trainhooks.Run() as run:
    run.add_hook(Victim())
    list(run)
"""


@pytest.mark.release_build
def test_also_where_the_ranks_agree_on_the_failure(job):
    command = [sys.executable, "-c", WORKER_LOST_IN_A_HOOK, f"file://{job.folder}.ranks"]
    for launch in [job.spawn([*command, rank]) for rank in (0, 1)]:
        launch.wait(1)
    assert job.status()["reason"].startswith("rank 1") and job.status()["cut_off"]


@pytest.mark.parametrize("action", ["nan", "fail"])
def test_a_reported_failure_is_not_restarted(job, action):
    launch = supervise(job, TRAINER, f"do={action}", "at=5").wait(1)
    assert launch.out.count("is process") == 1 and "not restarted" in launch.err


@pytest.mark.release_build
@pytest.mark.parametrize("rank", [0, 1])
def test_an_exception_under_torchrun_is_not_restarted(job, rank):
    program = [ROOT / "tests/programs/torch_trainer.py", "workers=0", "raise_at=8", f"on={rank}"]
    launch = supervise(job, *TORCHRUN, *program, max_steps=20).wait(1)
    assert "not restarted" in launch.err and "restarting" not in launch.err
    assert "planted in a step" in (job.folder / f"incidents/rank-0000{rank}.log").read_text()


def test_work_after_the_run_is_neither_a_hang_nor_ignored(job):
    command = ["sh", "-c", f"{TRAINER} && sleep 4 && echo exported && false"]
    launch = supervise(job, *command, flags=["--hang-timeout=3s"], max_steps=3).wait(1)
    assert launch.out.count("exported") == 1 and "then ended with exit code 1" in launch.err


def test_it_gives_up_when_restarts_make_no_progress(job):
    launch = supervise(job, TRAINER, "do=kill", "at=5", checkpoint_every="never").wait(1)
    assert launch.out.count("is process") == 4 and "giving up" in launch.err
    assert re.findall(r"restarting in (\S+) s", launch.err) == ["0.01", "0.02", "0.04"]


def test_an_earlier_launchs_ending_is_not_taken_for_this_ones(job):
    job.run(max_steps=3)
    assert "giving up" in supervise(job, "false").wait(1).err


def test_a_stop_that_outlasts_the_grace_time_is_a_failure(job):
    launch = supervise(job, TRAINER, "do=hang", "at=3", flags=["--grace=200ms"])
    wait_for(lambda: "hanging" in launch.out)
    launch.process.terminate()
    assert "did not stop within --grace" in launch.wait(1).err and not processes_of(job)


ESCAPE = """
import os, signal, sys, time
if os.fork() == 0:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)
os.execv(sys.argv[1], sys.argv[1:])
"""


def test_no_orphan_is_left_even_one_in_a_session_of_its_own(job):
    supervise(job, sys.executable, "-c", ESCAPE, TRAINER, max_steps=3).wait(0)
    assert not processes_of(job)


def test_a_job_ends_when_its_supervisor_is_killed(job):
    launch = supervise(job, TRAINER, "step_us=1000")
    launch.pid_of(0)
    launch.process.kill()
    launch.wait()
    wait_for(lambda: not processes_of(job))


def test_commands_are_not_given_to_a_shell(job, tmp_path):
    assert supervise(job, "echo", "$(touch made); *").wait(0).out == "$(touch made); *\n"
    assert "separate words" in supervise(job, "touch made").wait(1).err
    assert not (tmp_path / "made").exists()


def test_save_and_stop_and_a_second_supervisor(job):
    launch = supervise(job, TRAINER, "step_us=1000", checkpoint_every="end")
    wait_for_new_step(job)
    assert "is in use by process" in supervise(job, TRAINER).wait(1).err
    trainhooks("save", job.folder)
    wait_for(job.checkpoints)
    assert "running" in trainhooks("status", job.folder).stdout
    assert "stopped at step" in trainhooks("stop", "--wait", job.folder).stdout
    launch.wait(75)
    assert len(job.checkpoints()) == 2


def test_a_request_to_a_job_that_dies_does_not_stop_the_next(job):
    launch = job.start("step_us=1000")
    wait_for_new_step(job)
    launch.process.send_signal(signal.SIGSTOP)
    trainhooks("stop", job.folder)
    launch.kill()
    assert "it is dead" in trainhooks("stop", job.folder, code=1).stderr
    assert "it is dead" in trainhooks("save", job.folder, code=1).stderr
    job.run("step_us=1000", max_steps=1500)


def test_stop_reaches_a_supervisor_between_two_launches(job):
    launch = supervise(job, "false", flags=["--back-off=5m"])
    wait_for(lambda: "restarting" in launch.err)
    assert "between two launches" in trainhooks("stop", "--wait", job.folder).stdout
    launch.wait(75)


@pytest.mark.needs_root
@pytest.mark.release_build
def test_slurm_requeues_after_a_time_limit_but_not_after_scancel_or_stop(job, twin, slurm):
    def submit(*flags, **options):
        words = [ROOT / "examples/supervised.sbatch", job.folder, BUILD / "tests/trainer_openmpi"]
        path = {"PATH": f"{CLI.parent}:{os.environ['PATH']}"}
        settings = ["per_rank=1", "step_us=20000"]
        return slurm.submit(job, *flags, *words, *settings, env=path, **options)

    number = submit("--time=1", "--signal=B:CONT@0")
    wait_for(lambda: job.status().get("state") == "stopped", 120)
    assert "time limit is near" in job.status()["reason"]
    step = wait_for_new_step(job, job.status()["step"])
    slurm.call("scancel", "--batch", "--signal=USR1", number)
    wait_for(lambda: job.status()["state"] == "stopped")
    step = wait_for_new_step(job, job.status()["step"])
    slurm.call("scancel", number)
    wait_for(lambda: slurm.state(number) == "CANCELLED")
    assert slurm.field(number, "Restarts") == "2"

    number = submit()
    wait_for_new_step(job, step + 100)
    trainhooks("stop", "--wait", job.folder)
    wait_for(lambda: slurm.state(number) == "FAILED")  # as Slurm calls any exit code but 0
    time.sleep(1)
    assert slurm.field(number, "Restarts") == "0"

    last = job.checkpoints()[-1] + 20
    number = submit(max_steps=last)
    wait_for(lambda: slurm.state(number) == "COMPLETED", 120)
    twin.run("per_rank=1", ranks=2, max_steps=last)
    job.assert_same_as(twin)


@pytest.mark.needs_root
@pytest.mark.release_build
def test_one_task_of_an_array_is_requeued_alone(job, slurm):
    """The last task is the one that has the array's own id."""
    script = job.folder.with_name("array.sh")
    script.write_text(
        '#!/bin/sh\n[ "$SLURM_ARRAY_TASK_ID" = 1 ] && exec sleep 300\n'
        f"exec {CLI} run -- {TRAINER} do=term at=3\n"
    )
    number = slurm.submit(job, "--array=1-2", "--requeue", script, max_steps=6)
    wait_for(lambda: job.status().get("state") == "finished", 120)
    assert " Restarts=0 " in slurm.call("scontrol", "--oneliner", "show", "job", f"{number}_1")
    slurm.call("scancel", number)


def submit_supervised(slurm, job, command, *flags, **options):
    script = job.folder.with_suffix(".sh")
    script.write_text(f"#!/bin/sh\nexec {CLI} run -- {command}\n")
    return slurm.submit(job, "--requeue", "--open-mode=append", *flags, script, **options)


@pytest.mark.needs_root
@pytest.mark.release_build
def test_preempted_jobs_save_and_come_back(tmp_path, twin, slurm):
    """Only a step is told of its grace time, which here is longer than the test waits."""
    launchers = {"requeue": "", "cancel": "", "grace": "srun"}
    jobs = {partition: Job(tmp_path / partition) for partition in launchers}
    options = {"max_steps": 600, "checkpoint_every": "end", "env": {"SLURM_TIME_FORMAT": "%a,%T"}}
    numbers = {}
    for partition, job in jobs.items():
        command = f"{launchers[partition]} {TRAINER} step_us=20000"
        numbers[partition] = submit_supervised(slurm, job, command, f"-p{partition}", **options)
    for job in jobs.values():
        wait_for_new_step(job)
    slurm.call("sbatch", "--partition=urgent", "--ntasks=32", "--wrap=true")
    twin.run(**options)
    for partition, job in jobs.items():
        wait_for(lambda: slurm.state(numbers[partition]) in ("COMPLETED", "PREEMPTED"), 100)  # noqa: B023
        log = job.folder.with_suffix(".log").read_text()
        assert f"resumed at step {job.checkpoints()[0]} " in log and "be requeued" not in log
        assert ("requeueing" in log) == (partition != "requeue")
        assert slurm.field(numbers[partition], "Restarts") == "1"
        job.assert_same_as(twin)


@pytest.mark.needs_root
@pytest.mark.release_build
def test_a_job_that_could_be_preempted_stays_cancelled(job, slurm):
    number = submit_supervised(slurm, job, f"{TRAINER} step_us=20000", "--partition=cancel")
    wait_for_new_step(job)
    assert slurm.field(number, "PreemptTime") == "None"
    slurm.call("scancel", number)
    wait_for(lambda: slurm.state(number) == "CANCELLED")
    assert job.status()["state"] == "stopped" and slurm.field(number, "Restarts") == "0"


def wrap_scontrol(folder, script):
    """The variables under which `script` stands before the real scontrol, which is "$real"."""
    (folder / "scontrol").write_text(f"#!/bin/sh\nreal={shutil.which('scontrol')}\n{script}\n")
    (folder / "scontrol").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def stop_once_under_slurm(slurm, job, *flags, **options):
    """Returns the number of restarts and the log, once the first launch has ended."""
    number = submit_supervised(slurm, job, f"{TRAINER} do=term at=3", *flags, **options)
    wait_for(job.checkpoints)
    wait_for(lambda: slurm.state(number) in ("PENDING", "FAILED"))
    slurm.call("scancel", number, check=False)
    return int(slurm.field(number, "Restarts")), job.folder.with_suffix(".log").read_text()


@pytest.mark.needs_root
@pytest.mark.release_build
@pytest.mark.parametrize(("flag", "restarts"), [(0, 0), (2, 1)])
def test_any_batch_flag_but_zero_is_a_batch_job(job, slurm, tmp_path, flag, restarts):
    variables = wrap_scontrol(tmp_path, f'"$real" "$@" | sed s/BatchFlag=1/BatchFlag={flag}/')
    assert stop_once_under_slurm(slurm, job, env=variables)[0] == restarts


@pytest.mark.needs_root
@pytest.mark.release_build
def test_a_refused_requeue_is_a_warning_unless_slurm_got_there_first(job, twin, slurm, tmp_path):
    restarts, log = stop_once_under_slurm(slurm, job, "--no-requeue")
    assert restarts == 0 and "can't be requeued" in log

    # The job is requeued between our question and our request, and Slurm's SIGTERM has passed.
    script = 'trap "" TERM\nif [ "$1" = requeue ]; then "$real" "$@"; sleep 1; fi\n"$real" "$@"'
    restarts, log = stop_once_under_slurm(slurm, twin, env=wrap_scontrol(tmp_path, script))
    assert restarts == 1 and "requeueing" in log and "can't be requeued" not in log
