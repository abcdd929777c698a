"""A terminal that takes no output, as after Ctrl-S."""

import os
import pty
import signal
import subprocess

from jobs import environment, wait_for


def test_a_paused_terminal_holds_up_neither_the_logs_nor_the_save(job):
    keyboard, terminal = pty.openpty()
    variables = environment({"TERM": "xterm"}, dir=job.folder, max_steps=10**7)
    process = subprocess.Popen(job.command("step_us=2000"), stderr=terminal, env=variables)
    try:
        wait_for(lambda: job.status().get("step"))
        os.write(keyboard, b"\x13")
        paused_at = job.status()["step"]
        wait_for(lambda: job.status()["step"] > paused_at + 500)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 75
    finally:
        process.kill()
        os.close(keyboard)
        os.close(terminal)
    status = job.status()
    assert (status["cause"], status["dropped_records"]) == ("signal", 0)
    assert job.checkpoints() == [status["step"]] == [job.curve("loss")[-1][0]]
