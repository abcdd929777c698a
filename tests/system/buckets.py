"""A real S3 server on loopback, a proxy that makes faults, and jobs that use them."""

import collections
import contextlib
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from jobs import CLI, ROOT, Job, environment, wait_for

KEYS = {"writer": "the-writers-secret", "reader": "the-readers-secret"}
SEGMENT = re.compile(r"(?P<log>.+)\.(?P<offset>\d{13})\.(?P<series>[-0-9a-f]{24})\.[0-9a-f]{8}")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def client_variables(port, user="writer"):
    """With static keys and no configuration, no client looks for a metadata service."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": user,
        "AWS_SECRET_ACCESS_KEY": KEYS[user],
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "RCLONE_CONFIG": os.devnull,
    }


class Server:
    """SeaweedFS, for a `with` block. Its one bucket is `runs`."""

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="seaweed-"))
        self.names = itertools.count()
        rights = {"writer": ["Admin", "Read", "List", "Write"], "reader": ["Read", "List"]}
        users = [
            {"name": user, "credentials": [{"accessKey": user, "secretKey": key}]}
            | {"actions": rights[user]}
            for user, key in KEYS.items()
        ]
        (self.folder / "users.json").write_text(json.dumps({"identities": users}))
        parts = itertools.product(["s3", "master", "volume", "filer"], ["port", "port.grpc"])
        ports = free_ports(8)
        self.port = ports[0]
        weed = shutil.which("weed") or ROOT / "build-seaweedfs/bin/weed"
        command = [weed, "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
        command += ["-master.telemetry=false", "-s3", "-s3.port.iceberg=0", "-s3.config=users.json"]
        command += ["-dir=.", "-volume.max=64", "-master.volumeSizeLimitMB=1024"]
        command += ["-master.peers=none", "-master.electionTimeout=1s"]
        command += ["-master.heartbeatInterval=100ms", "-volume.minFreeSpace=0"]
        command += [f"-s3.localSocket={self.folder}/s3", f"-filer.localSocket={self.folder}/filer"]
        command += [f"-{a}.{b}={port}" for (a, b), port in zip(parts, ports, strict=True)]
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        try:
            wait_for(self.is_ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)

    def is_ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        time.sleep(0.3)
        words = ["copy", "--low-level-retries=1", "--retries=1", self.folder / "users.json"]
        # The second write waits, for some seconds, until the server trusts its volumes.
        tries = (self.rclone(*words, f"store:runs/{name}", check=False) for name in "ab")
        return all(each.returncode == 0 for each in tries)

    def remote(self):
        """The variables that make rclone's remote `store`."""
        settings = {"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": f"http://127.0.0.1:{self.port}"}
        settings |= {"ACCESS_KEY_ID": "writer", "SECRET_ACCESS_KEY": KEYS["writer"]}
        own = {f"RCLONE_CONFIG_STORE_{name}": value for name, value in settings.items()}
        return client_variables(self.port) | own

    def rclone(self, *words, check=True):
        return subprocess.run(
            ["rclone", *map(str, words)],
            env=environment(self.remote()),
            capture_output=True,
            text=True,
            check=check,
        )


class Proxy:
    """Passes connections on to the server, and counts. `fault` is called with each request's first
    line, and may answer "cut", "stall", "lose answer" or an HTTP status."""

    REQUEST = re.compile(rb"(GET|PUT|POST|HEAD|DELETE) /\S* HTTP/1\.1\r\n")

    def __init__(self, server):
        self.server, self.fault = server, lambda request: None
        self.requests, self.bytes = [], collections.Counter()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def serve(self, client):
        server = socket.create_connection(("127.0.0.1", self.server.port))
        losing = threading.Event()
        threading.Thread(target=self.answer, args=[server, client, losing], daemon=True).start()
        fault = None
        with client, server, contextlib.suppress(OSError):
            while data := client.recv(1 << 16):
                if found := self.REQUEST.match(data):
                    self.requests.append(found[0].decode())
                    fault = self.fault(found[0].decode())
                if fault == "cut":
                    server.sendall(data[: len(data) // 2])
                    break
                if isinstance(fault, int):
                    reply = f"HTTP/1.1 {fault} Fault\r\nContent-Length: 0\r\nConnection: close\r\n"
                    client.sendall(f"{reply}\r\n".encode())
                    break
                if fault == "lose answer":
                    losing.set()
                if fault != "stall":
                    self.bytes["up"] += len(data)
                    server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def answer(self, server, client, losing):
        with contextlib.suppress(OSError):
            while data := server.recv(1 << 16):
                if losing.is_set() and not data.startswith(b"HTTP/1.1 100"):
                    break
                self.bytes["down"] += len(data)
                client.sendall(data)
            client.shutdown(socket.SHUT_RD)


# Gives each rank a local folder of its own, as on hosts that share no disk.
APART = "import os, sys; e = os.environ; e['TRAINHOOKS_LOCAL_DIR'] += e['OMPI_COMM_WORLD_RANK']"
APART = [sys.executable, "-S", "-c", f"{APART}; os.execv(sys.argv[1], sys.argv[1:])"]


class BucketJob(Job):
    """Each launch is on a machine with an empty disk, unless it is given a `local_dir`."""

    def __init__(self, folder, proxy):
        super().__init__(folder)
        self.proxy, self.server = proxy, proxy.server
        self.path = f"runs/{next(self.server.names)}/run"
        self.address = f"s3://{self.path}"

    def settings(self):
        disk = self.folder.with_name(f"disk-{self.launches}-")
        return {"dir": self.address, "local_dir": disk, "disk_timeout": "6s"}

    def variables(self):
        return client_variables(self.proxy.port)

    def command(self, *settings, ranks=None, **options):
        command = super().command(*settings, ranks=ranks, **options)
        return [*command[:3], *APART, *command[3:]] if ranks else command

    def spawn(self, command, env=None, **options):
        return super().spawn(command, self.variables() | (env or {}), **self.settings() | options)

    def cli(self, *words, code=0):
        return self.spawn([CLI, *words]).wait(code)

    def objects(self):
        words = ["lsf", "--recursive", "--files-only", f"store:{self.path}"]
        return sorted(self.server.rclone(*words).stdout.split())

    def index(self):
        """The newest. A live job may delete it at any time."""
        words = ["cat", f"store:{self.path}/launches", "--include=*.index"]
        text = self.server.rclone(*words, check=False).stdout
        found = re.findall(r"^{.*?^}", text.replace("\n}{", "\n}\n{"), re.S | re.M)
        return json.loads(found[-1]) if found else {"checkpoints": {}}

    def checkpoints(self):
        paths = self.index()["checkpoints"]
        return sorted(int(path[-10:]) for path in paths if path.startswith("checkpoints/"))

    def plain_copy(self):
        copy = Path(tempfile.mkdtemp(dir=self.folder.parent))
        self.server.rclone("copy", f"store:{self.path}", copy)
        return Job(copy)

    def as_folder(self):
        """Puts the run folder together as docs/buckets.md says, with none of the library's code."""
        copy, folder = self.plain_copy().folder, Path(tempfile.mkdtemp(dir=self.folder.parent))
        index = json.loads(max(copy.glob("launches/*.index")).read_text())
        for path, entry in index["checkpoints"].items():
            (folder / path).mkdir(parents=True)
            shutil.copy(copy / entry["manifest"], folder / path / "manifest.json")
            for part in filter(None, (entry["data"], entry["frozen"])):
                for file in (copy / part).glob("*.safetensors"):
                    shutil.copy(file, folder / path)
        for file in sorted(copy.rglob("*")):
            found = SEGMENT.fullmatch(str(file.relative_to(copy)))
            ends = index["logs"].get(found["log"], {}) if found else {}
            if found and int(found["offset"]) < ends.get(found["series"], 0):
                (folder / found["log"]).parent.mkdir(parents=True, exist_ok=True)
                with (folder / found["log"]).open("ab") as log:
                    assert log.tell() == int(found["offset"])
                    log.write(file.read_bytes())
        return Job(folder)

    def assert_same_as(self, other):
        self.as_folder().assert_same_as(other)


if __name__ == "__main__":  # runs a command that can reach s3://runs, also as store:runs
    with Server() as running:
        sys.exit(subprocess.call(sys.argv[1:], env=environment(running.remote())))
