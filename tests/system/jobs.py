"""Starts the test programs, and reads their run folders with other people's readers."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from safetensors import deserialize

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TEST_BUILD", ROOT / "build")).resolve()
CLI = BUILD / "cli/trainhooks"
TIMEOUT = 300

# Ranks talk through shared memory, and their launchers over loopback.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_orte_abort_on_non_zero_status": "0",
    "UCX_TLS": "self,sm",
    "HYDRA_IFACE": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
}


TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--nnodes=1"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def environment(variables=None, **options):
    outside = re.compile("TRAINHOOKS_|SLURM_|TF_CONFIG|CUDA_|NO_COLOR|AWS_|RCLONE_")
    result = {name: value for name, value in os.environ.items() if not outside.match(name)}
    result["AWS_EC2_METADATA_DISABLED"] = "true"
    result |= MPI_SETTINGS | {"LD_LIBRARY_PATH": str(BUILD / "tests/new_driver")}
    result |= {f"TRAINHOOKS_{name.upper()}": str(value) for name, value in options.items()}
    return result | {name: str(value) for name, value in (variables or {}).items()}


def trainhooks(*words, code=0):
    command = [CLI, *map(str, words)]
    result = subprocess.run(
        command, env=environment(), capture_output=True, text=True, timeout=TIMEOUT
    )
    assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr, result.stderr
    assert code is None or result.returncode == code, result.stdout + result.stderr
    return result


def wait_for(condition, seconds=60):
    until = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < until, "waited in vain"
        time.sleep(0.005)
    return result


def fault(kind, path, at=1, count=1, calls=None):
    """The variables that tests/programs/faults.c reads."""
    chosen = {"FAULT_CALLS": calls} if calls else {}
    return {"FAULT": kind, "FAULT_PATH": path, "FAULT_AT": at, "FAULT_COUNT": count} | chosen


FOR_EVER = 10**9


class Launch:
    """A running command. Its output goes to files, so that it can be read meanwhile."""

    def __init__(self, command, variables, scratch):
        self.paths = [scratch.with_suffix(".out"), scratch.with_suffix(".err")]
        with self.paths[0].open("wb") as out, self.paths[1].open("wb") as err:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                env=variables,
                cwd=scratch.parent,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def out(self):
        return self.paths[0].read_text(errors="replace")

    @property
    def err(self):
        return self.paths[1].read_text(errors="replace")

    @property
    def code(self):
        return self.process.returncode

    def pid_of(self, rank):
        return int(wait_for(lambda: re.search(rf"rank {rank} is process (\d+)\n", self.out))[1])

    def endings(self):
        """Each rank's last step and exit code."""
        found = re.findall(r"rank \d+ ends at (\d+) with (\d+)", self.out)
        return [(int(step), int(code)) for step, code in found]

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def wait(self, code=None):
        try:
            self.process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            self.process.terminate()
            time.sleep(3)
            self.kill()
            raise
        assert "Sanitizer" not in self.err and "runtime error" not in self.err, self.err
        assert code is None or self.code == code, self.err
        return self


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


class Job:
    def __init__(self, folder):
        self.folder = folder
        self.launches = 0

    def command(self, *settings, program="tests/trainer", ranks=None, mpi="openmpi"):
        if not ranks:
            return [BUILD / program, *settings]
        suffix = f"_{mpi}" if program.startswith("tests/") else ""
        return [f"mpiexec.{mpi}", "-n", ranks, BUILD / f"{program}{suffix}", *settings]

    def spawn(self, command, env=None, **options):
        self.launches += 1
        variables = environment(env, **{"dir": self.folder} | options)
        if str(command[0]).startswith("mpi"):  # MPI keeps memory until the process ends
            variables["LSAN_OPTIONS"] = "detect_leaks=0"
        return Launch(
            command, variables, self.folder.with_name(f"{self.folder.name}-{self.launches}")
        )

    def start(self, *settings, program="tests/trainer", ranks=None, mpi="openmpi", **options):
        return self.spawn(self.command(*settings, program=program, ranks=ranks, mpi=mpi), **options)

    def run(self, *settings, code=0, **options):
        return self.start(*settings, **options).wait(code)

    def status(self):
        path = self.folder / "status.json"
        return json.loads(path.read_text(), parse_constant=refuse_constant) if path.exists() else {}

    def lines(self):
        lines = (self.folder / "dllogger.json").read_text(encoding="ascii").splitlines()
        assert all(line.startswith("DLLL ") for line in lines)
        return [json.loads(line[5:], parse_constant=refuse_constant) for line in lines]

    def records(self, length):
        """The LOG lines of steps (2), epochs (1) or summaries (0)."""
        logs = [line for line in self.lines() if isinstance(line.get("step"), list)]
        return [line for line in logs if len(line["step"]) == length]

    def curve(self, name):
        return [
            (line["step"][1], line["data"][name])
            for line in self.records(2)
            if name in line["data"]
        ]

    def curves(self):
        """All in the JSON log that is the same in any two runs."""
        timing = re.compile("(perf|host|gpu|span)/")
        lines = [
            line for line in self.lines() if isinstance(line.get("step"), list) and line["step"]
        ]
        points = [(line["step"], *item) for line in lines for item in line["data"].items()]
        points.sort(key=lambda point: point[1])  # each metric's stay in the order of the file
        return [point for point in points if not timing.match(point[1])]

    def checkpoint(self, step):
        return self.folder / "checkpoints" / f"step-{step:010}"

    def checkpoints(self):
        manifests = self.folder.glob("checkpoints/step-*/manifest.json")
        return sorted(int(path.parent.name[5:]) for path in manifests)

    def state(self):
        """Every tensor of the newest checkpoint, by the reference reader."""
        files = sorted(self.checkpoint(self.checkpoints()[-1]).glob("*.safetensors"))
        assert files
        return {path.name: dict(deserialize(path.read_bytes())) for path in files}

    def files(self):
        """The checkpoints and logs, to show that nothing touched them."""
        paths = (path for path in self.folder.rglob("*") if path.is_file())
        spared = re.compile(r"status\.json|\.status\.spare|\.lock|rank-\d+\.log")
        return {path: path.read_bytes() for path in paths if not spared.fullmatch(path.name)}

    def assert_same_as(self, other):
        assert self.state() == other.state()
        assert self.curves() == other.curves()
