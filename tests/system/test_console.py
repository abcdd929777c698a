"""The console in a pipe and on a terminal, and signals from outside."""

import contextlib
import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios
import time

import pytest
from jobs import environment, fault, wait_for


def test_a_log_gets_a_few_plain_dated_lines(job):
    lines = job.run(max_steps=5000).err.splitlines()
    assert all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d  [ -~]+$", line) for line in lines)
    assert len(lines) < 20
    figures = r"epoch 199  step 5000/5000  loss \S+  \S+ samples/s  \S+ s/step  \S+ steps/s"
    assert any(re.search(figures, line) for line in lines)
    assert lines[-1].endswith(f"tensorboard --logdir {job.folder}")


def test_or_lines_on_a_cadence(job):
    launch = job.run(max_steps=25, console_every="10 Steps")
    assert re.findall(r"step (\d+)/25", launch.err) == ["1", "10", "20", "25"]


def on_terminal(job, columns, variables):
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    variables = environment({"TERM": "xterm"} | variables, dir=job.folder, max_steps=60)
    output = b""
    with subprocess.Popen(
        job.command("step_us=10000"), stderr=slave, stdout=subprocess.DEVNULL, env=variables
    ):
        os.close(slave)
        with contextlib.suppress(OSError):
            while piece := os.read(master, 65536):
                output += piece
    os.close(master)
    return output.decode()


@pytest.mark.parametrize("columns", [20, 45, 80, 200])
def test_the_live_line_fits_the_terminal(job, columns):
    output = on_terminal(job, columns, {})
    drawn = [
        re.sub(r"\x1b\[[\d;]*m", "", line) for line in re.findall(r"\r([^\r\n]+)\x1b\[K", output)
    ]
    assert len(drawn) > 1 and all("step " in line and len(line) < columns for line in drawn)
    if columns >= 80:
        assert re.search(
            r"epoch \d  step \d+/60 .* loss \S+  \S+ samples/s  0:00:\d\d left", drawn[-1]
        )
    assert "\x1b[1m" in output and "finished at step 60" in output


def test_no_color_and_dumb_terminals(job, twin):
    assert not re.search(r"\x1b\[[\d;]*m", on_terminal(job, 200, {"NO_COLOR": "1"}))
    assert "\x1b" not in on_terminal(twin, 200, {"TERM": "dumb"})


def test_a_stop_is_announced_once_and_at_once_and_a_second_ctrl_c_ends_the_process(job):
    launch = job.start("do=hang", "at=2")
    wait_for(lambda: "hanging" in launch.out)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGTERM):
        launch.process.send_signal(number)
        wait_for(lambda: "stopping: SIGINT" in launch.err)
        time.sleep(0.05)
    assert launch.process.poll() is None
    launch.process.send_signal(signal.SIGINT)
    assert launch.wait(-signal.SIGINT).err.count("stopping") == 1


def test_a_closed_pipe_does_not_end_the_run(job):
    reading, writing = os.pipe()
    os.close(reading)
    variables = environment(dir=job.folder, max_steps=5, typo=1)
    assert subprocess.call(job.command(), stderr=writing, env=variables) == 0
    os.close(writing)


def test_a_second_process_is_refused_and_a_dead_one_holds_no_lock(job):
    first = job.start("step_us=1000")
    pid = first.pid_of(0)
    assert f"is in use by process {pid} on " in job.run(code=1).err
    assert job.status()["state"] == "running"
    first.kill()
    job.run(max_steps=1)


def test_a_file_system_without_locks_gets_a_warning(job):
    launch = job.run(max_steps=1, env=fault("ENOLCK", ".lock", calls="lock"))
    assert "can't be locked" in launch.err


def test_a_stuck_loop_says_where_it_is(job):
    launch = job.run("do=hang", "at=3", "hang_ms=1500", max_steps=4, stuck_after="400ms")
    for text in (launch.err, (job.folder / "incidents/rank-00000.log").read_text()):
        assert text.count("no progress for 0.4 s: step 3, in the program's own step") == 1
