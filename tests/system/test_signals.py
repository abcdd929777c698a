"""Schedulers' warnings: to a job, its loader's workers and its supervisor, and under torchrun."""

import os
import pty
import signal
import subprocess
import sys
import time

import pytest
from campaign import is_alive
from jobs import CLI, ROOT, TORCHRUN, environment, wait_for

pytestmark = pytest.mark.release_build
LOADER_JOB = [sys.executable, ROOT / "tests/programs/loader_job.py"]
YIELDING = [signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU, signal.SIGHUP]


def python(job, script, *arguments, **options):
    path = job.folder.with_name("script.py")
    path.write_text(script)
    return job.spawn([sys.executable, path, *arguments], **options)


def assert_saved_and_stopped(job):
    assert job.status()["state"] == "stopped" and job.checkpoints()[-1] == job.status()["step"]


@pytest.fixture(autouse=True)
def without_nohup():
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize("supervised", [False, True])
@pytest.mark.parametrize("number", YIELDING)
def test_each_warning_saves_and_stops(job, number, supervised):
    launch = job.spawn([CLI, "run", "--"] * supervised + job.command("step_us=1000"))
    launch.pid_of(0)
    launch.process.send_signal(number)
    assert number.name in launch.wait(75).err
    assert_saved_and_stopped(job)


OWN_HANDLERS = """
import signal, trainhooks
seen = []
signal.signal(signal.SIGALRM, lambda *_: seen.append("alarm"))
signal.signal(signal.SIGHUP, signal.SIG_IGN)
signal.signal(signal.SIGTERM, lambda *_: seen.append("term"))
with trainhooks.Run(max_steps=3) as run:
    for step in run:
        signal.raise_signal(signal.SIGALRM)
        signal.raise_signal(signal.SIGHUP)
        if step == 2:
            signal.raise_signal(signal.SIGTERM)
        print(seen, flush=True)
signal.raise_signal(signal.SIGUSR2)
"""


def test_the_program_keeps_the_signals_that_it_uses_or_with_the_option_all(job, twin):
    assert python(job, OWN_HANDLERS).wait(75).out.splitlines()[-1] == str(["alarm"] * 2)
    launch = python(twin, OWN_HANDLERS, leave_signals=True).wait(-signal.SIGUSR2)
    assert launch.out.splitlines()[-1] == str(["alarm", "alarm", "term", "alarm"])


PRINTING = """
import os, sys, time, trainhooks
with trainhooks.Run() as run:
    for step in run:
        os.write(1, b"1")
        while not os.path.exists(sys.argv[1]):
            if "at once" in sys.argv:
                print("this fills the terminal, so it is under way as that closes" * 10**4)
            time.sleep(0.01)
        print("to nobody", flush=True)
        os.write(2, b"to nobody")
"""


@pytest.mark.parametrize(
    ("make_ends", "supervised"), [(pty.openpty, False), (pty.openpty, True), (os.pipe, False)]
)
def test_a_step_that_prints_after_a_hang_up_completes(job, tmp_path, make_ends, supervised):
    ours, theirs = make_ends()
    command = [CLI, "run", "--"] * supervised + [sys.executable, "-c", PRINTING, tmp_path / "go"]
    command += ["at once"] * os.isatty(theirs)
    variables = environment({"PYTHONUNBUFFERED": "1" * supervised}, dir=job.folder, quiet=True)
    with subprocess.Popen(command, env=variables, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        assert os.read(ours, 1) == b"1"
        time.sleep(0.1)
        os.close(ours)
        process.send_signal(signal.SIGHUP)
        time.sleep(0.5)
        (tmp_path / "go").touch()
    assert process.returncode == 75
    assert_saved_and_stopped(job)


def assert_nothing_is_left(launch):
    pids = launch.out.split()
    assert len(pids) > 1
    wait_for(lambda: not any(map(is_alive, pids)), 20)


@pytest.mark.parametrize(
    "words",
    [
        "SIGTERM fork before",
        "SIGHUP fork inside early",
        "SIGINT fork evaluation",
        "SIGTERM fork ours file_system",
        "SIGUSR1 spawn before",
        "SIGTERM spawn inside early",
        "SIGALRM spawn ours file_system",
        "SIGTERM forkserver before",
        "SIGUSR2 forkserver inside early",
        "SIGXCPU forkserver ours",
    ],
)
def test_a_signal_to_every_process_loses_nothing(job, words):
    launch = job.spawn([*LOADER_JOB, *words.split()]).wait(75)
    assert job.checkpoints() == [1]
    assert_nothing_is_left(launch)
    assert "Traceback" not in launch.err and "resource_tracker" not in launch.err, launch.err


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_no_worker_outlives_a_parent_that_is_killed(job, method):
    assert_nothing_is_left(job.spawn([*LOADER_JOB, "SIGTERM", method, "ours", "die"]).wait(-9))


ENDING_CHILDREN = """
import multiprocessing, os, signal, time, torch, trainhooks

def start_worker():
    settings = {"num_workers": 1, "worker_init_fn": trainhooks.worker_init}  # it changes nothing
    batches = iter(torch.utils.data.DataLoader(range(99), **settings))
    next(batches)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # torch's would raise
    return batches, *multiprocessing.active_children()

def code_of(child):
    child.join(20)
    return child.exitcode

if __name__ == "__main__":
    with trainhooks.Run():
        batches, worker = start_worker()
        worker.terminate()
        assert code_of(worker) == 0
        for method in "fork", "forkserver", "spawn":
            child = multiprocessing.get_context(method).Process(target=time.sleep, args=(60,))
            child.start()
            child.terminate()
            assert code_of(child) == -signal.SIGTERM, method
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, ())
    for number in signal.SIGTERM, signal.SIGUSR2:
        batches, worker = start_worker()
        os.system(f"kill -{number:d} {worker.pid}")
        assert code_of(worker) == -number
"""


def test_children_can_be_ended_and_after_the_run_workers_are_as_torch_has_them(job):
    python(job, ENDING_CHILDREN).wait(0)


POOL = """
import concurrent.futures, multiprocessing, os, sys, trainhooks

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    pool = concurrent.futures.ProcessPoolExecutor(1, context, trainhooks.worker_init)
    worker = pool.submit(os.getpid).result()
    with pool, trainhooks.Run() as run:
        for _ in run:
            os.system(f"kill {worker} {os.getpid()}")
            assert pool.submit(os.getpid).result() == worker
"""


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_worker_init_shields_the_workers_of_a_pool(job, method):
    python(job, POOL, method).wait(75)


OWN_DATASET = """
import sys, torch, trainhooks

class Rows:
    offset = 0
    def __len__(self):
        return 8
    def __getitem__(self, index):
        assert torch.utils.data.get_worker_info().dataset is self
        return self.offset

def start(worker):
    torch.utils.data.get_worker_info().dataset.offset = 10 + worker

if __name__ == "__main__":
    with trainhooks.Run(max_steps=2, dataset_size=8, batch_size=1) as run:
        loader = run.loader(Rows(), num_workers=2, worker_init_fn=start)
        assert [int(batch) for _, batch in zip(run, loader)] == [10, 11]
"""


def test_a_worker_sees_the_programs_own_dataset(job):
    python(job, OWN_DATASET).wait(0)


ATTEMPTS = """
import os, sys, trainhooks
attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
if f"{attempt}:crash_early" in sys.argv:
    sys.exit(3)
with trainhooks.Run(max_steps=9, checkpoint_every="end") as run:
    for step in run:
        print(f"{attempt}:{step}", flush=True)
        if f"{attempt}:stop" in sys.argv:
            run.stop()
        if f"{attempt}:crash" in sys.argv:
            os._exit(3)
"""


def test_a_stop_outlasts_torchruns_restarts_but_not_its_launch(job):
    script = job.folder.with_name("attempts.py")
    script.write_text(ATTEMPTS)
    launcher = [*TORCHRUN, "--nproc-per-node=1", "--max-restarts=3", "--rdzv-id=same", script]
    assert job.spawn([*launcher, "0:stop", "1:crash_early"]).wait(1).out.split() == ["0:1"]
    assert_saved_and_stopped(job)
    steps = job.spawn([*launcher, "0:crash_early", "1:crash"]).wait(0).out.split()
    assert steps == ["1:2", *(f"2:{step}" for step in range(2, 10))]
    assert not list(job.folder.glob(".torchrun*"))


@pytest.mark.mpi
def test_all_ranks_stay_stopped_unless_the_restart_was_for_a_new_host(job):
    def steps_of_attempt(number, stop_at):
        variables = {"TORCHELASTIC_RESTART_COUNT": number}
        launch = job.start(ranks=2, env=variables, stop_at=stop_at).wait()
        return launch.endings()

    assert steps_of_attempt(0, 3) == [(3, 75)] * 2
    assert steps_of_attempt(0, 6) == [(6, 75)] * 2
    assert steps_of_attempt(1, 9) == [(6, 75)] * 2
