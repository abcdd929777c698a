"""Runs that go to a real MLflow server on loopback, and to W&B's offline files."""

import fcntl
import json
import os
import signal
import socket
import struct
import sys
import urllib.parse
import urllib.request

import pytest
from jobs import CLI, Launch, environment, trainhooks, wait_for

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "NO_PROXY": "127.0.0.1",
    "TRAINHOOKS_TRACKER_PYTHON": sys.executable,
}
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_address():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{free.getsockname()[1]}"


class Server:
    def __init__(self, folder):
        self.folder, self.address = folder, free_address()
        self.launch = None

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--workers=1", "--host=127.0.0.1"]
        command += [f"--port={self.address.split(':')[1]}", "--backend-store-uri=sqlite:///runs.db"]
        variables = environment(QUIET | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
        self.launch = Launch(command, variables, self.folder / "server")
        wait_for(self.is_up, 200)

    def is_up(self):
        assert self.launch.process.poll() is None, self.launch.err
        try:
            return OPENER.open(f"http://{self.address}/health").status == 200
        except OSError:
            return False

    def variables(self, job):
        place = {"MLFLOW_TRACKING_URI": f"http://{self.address}"}
        return QUIET | place | {"MLFLOW_EXPERIMENT_NAME": job.folder.parent.name}

    def ask(self, call, body=None, **query):
        address = f"http://{self.address}/api/2.0/mlflow/{call}?{urllib.parse.urlencode(query)}"
        data = json.dumps(body).encode() if body else None
        headers = {"Content-Type": "application/json"}
        return json.load(OPENER.open(urllib.request.Request(address, data, headers)))

    def runs(self, job):
        """The newest first."""
        found = self.ask("experiments/search", {"max_results": 100})["experiments"]
        ids = [each["experiment_id"] for each in found if each["name"] == job.folder.parent.name]
        return self.ask("runs/search", {"experiment_ids": ids}).get("runs", []) if ids else []

    def curve(self, run, name):
        query = {"run_id": run["info"]["run_id"], "metric_key": name, "max_results": 25000}
        points = self.ask("metrics/get-history", **query).get("metrics", [])
        return sorted((int(point.get("step", 0)), point["value"]) for point in points)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = Server(tmp_path_factory.mktemp("mlflow"))
    try:
        started.start()
        yield started
    finally:
        started.launch.kill()


def send(job, tracker, variables, code=0):
    return job.spawn([CLI, "send", "--to", tracker, job.folder], env=variables).wait(code)


def wait_for_senders(job):
    for path in wait_for(lambda: list(job.folder.glob("trackers/*.lock"))):
        with path.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)


def train_with_kills(job, variables, tracker):
    """Each launch is killed some steps after a checkpoint, which the next one redoes."""
    options = {"env": variables, "tracker": tracker, "max_steps": 100, "checkpoint_every": 20}
    options |= {"eval_every": 10, "disk_timeout": "5m"}
    for step in (30, 50, 70):
        job.run("step_us=5000", "do=kill", f"at={step}", code=-signal.SIGKILL, **options)
    job.run(**options)
    wait_for_senders(job)


@pytest.mark.frameworks
def test_after_three_kills_mlflow_has_each_step_once(server, job):
    train_with_kills(job, server.variables(job) | {"RATE": 0.5}, " MLflow")
    assert list(job.folder.glob("superseded/*/dllogger.json"))
    (run,) = server.runs(job)
    assert len(job.curve("loss")) == 100
    for name in ("loss", "eval/loss"):
        assert server.curve(run, name) == job.curve(name)
    assert [step for step, _ in server.curve(run, "epoch/loss")] == [25, 50, 75, 100]
    parameters = {each["key"]: each["value"] for each in run["data"]["params"]}
    assert parameters.items() >= {"rate": "0.5", "trainhooks/max_steps": "100"}.items()

    # A sender that died before it could note anything but its id
    (cursor,) = job.folder.glob("trackers/*.json")
    cursor.write_text(json.dumps({"run": json.loads(cursor.read_text())["run"]}))
    assert "through step 100" in send(job, "mlflow", server.variables(job)).out
    (run,) = server.runs(job)
    assert server.curve(run, "loss") == job.curve("loss")
    assert run["info"]["status"] == "FINISHED"

    job.run(env=server.variables(job), start_from=80, max_steps=90)
    send(job, "mlflow", server.variables(job))
    newer, _ = server.runs(job)
    assert server.curve(newer, "loss") == job.curve("loss") and len(job.curve("loss")) == 90


PROGRAM = """
import pathlib, time, trainhooks
with trainhooks.Run(max_steps=6, checkpoint_every=2, tracker="mlflow", disk_timeout="5m") as run:
    run.parameters({"a@1": 1, "a#1": 2, "api_key": "hush"})
    for step in run:
        run.log({"loss": step, "top@1": 1, "top#1": 2, "../up": 3})
        while step == 6 and not pathlib.Path("go").exists():
            time.sleep(0.01)
    run.log(test=0.5)
"""


@pytest.mark.frameworks
def test_a_tracker_that_hangs_holds_nothing_up_and_catches_up(server, job, tmp_path):
    variables = server.variables(job) | {"MLFLOW_HTTP_REQUEST_TIMEOUT": 1}
    del variables["TRAINHOOKS_TRACKER_PYTHON"]
    os.killpg(server.launch.process.pid, signal.SIGSTOP)
    try:
        launch = job.spawn([sys.executable, "-c", PROGRAM], env=variables)
        wait_for(lambda: "can't send to mlflow" in launch.err and job.checkpoints())
    finally:
        os.killpg(server.launch.process.pid, signal.SIGCONT)
    (run,) = wait_for(lambda: server.runs(job))
    wait_for(lambda: server.curve(run, "loss"))
    assert launch.process.poll() is None
    (tmp_path / "go").touch()
    assert "not up to date" not in launch.wait(0).err
    (run,) = server.runs(job)
    assert server.curve(run, "loss") == job.curve("loss")
    latest = {each["key"]: each["value"] for each in run["data"]["metrics"]}
    assert latest.items() >= {"top_1": 1, "top_1.2": 2, "_/up": 3, "test": 0.5}.items()
    assert "a_1.2" in str(run["data"]["params"]) and "hush" not in str(run)


@pytest.mark.frameworks
def test_a_tracker_that_is_down_fails_no_job(job):
    variables = QUIET | {"MLFLOW_TRACKING_URI": f"http://{free_address()}"}
    launch = job.run(env=variables, tracker="mlflow", max_steps=3, disk_timeout="5m")
    assert "mlflow is not up to date" in launch.err
    assert "can't send to mlflow" in send(job, "mlflow", variables, code=1).err


def wandb_records(path):
    """The file is a LevelDB log: blocks of 32 KiB, in which a record may come in pieces."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, pieces = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        _, length, kind = struct.unpack_from("<IHB", data, place)
        pieces += data[place + 7 : place + 7 + length]
        place += 7 + length
        place += -place % 32768 if -place % 32768 < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


@pytest.mark.frameworks
def test_after_three_kills_wandb_has_each_step_once(job):
    train_with_kills(job, QUIET | {"RATE": 0.5}, "Weights & Biases")
    send(job, "W&B", QUIET)
    files = list(job.folder.glob("trackers/wandb/offline-run-*/*.wandb"))
    records = [record for path in files for record in wandb_records(path)]
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in each.history.item}
        for each in records
        if each.HasField("history")
    ]
    rows.sort(key=lambda row: row["_step"])
    assert [row["_step"] for row in rows] == list(range(len(rows)))
    for name in ("loss", "eval/loss"):
        assert [(row["trainhooks/step"], row[name]) for row in rows if name in row] == job.curve(
            name
        )
    assert len({each.run.run_id for each in records if each.HasField("run")}) == 1
    assert "rate" in {item.key for each in records for item in each.config.update}


def test_a_wrong_tracker_or_python_is_named(job):
    assert "must be `mlflow`, `wandb` or `off`" in job.run(tracker="comet", code=1).err
    assert "set tracker_python" in job.run(tracker="wandb", tracker_python="/none", code=1).err
    assert "not up to date" in job.run(tracker="wandb", tracker_python="false", max_steps=1).err
    job.run(tracker="None", tracker_python="/none", max_steps=2)
    assert "--to mlflow or" in trainhooks("send", "--to", "comet", job.folder, code=2).stderr
