"""Runs whose folder is in a bucket, on a real S3 server."""

import csv
import json
import os
import random
import re
import shlex
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
from buckets import KEYS, BucketJob, Proxy, Server, client_variables
from campaign_buckets import bucket_faults, bucket_kills, bucket_outage, sharded_bucket_kills
from campaign_buckets import sharded_launch as sharded
from jobs import CLI, ROOT, Job, wait_for
from loaders import assert_same_curves, script_scalars
from safetensors.numpy import load_file

pytestmark = pytest.mark.buckets
SLOW = "step_us=5000"


@pytest.fixture(scope="module")
def server():
    with Server() as started:
        yield started


@pytest.fixture
def proxy(server):
    with Proxy(server) as started:
        yield started


@pytest.fixture
def job(tmp_path, proxy):
    return BucketJob(tmp_path / "run", proxy)


@pytest.fixture
def live(job):
    """Starts launches that would go on for minutes, and kills what is left of them."""
    launches = []

    def start(*words, **options):
        options = {"max_steps": 50_000, "checkpoint_every": 100} | options
        launches.append(job.spawn([*words, *job.command(SLOW)], **options))
        return launches[-1]

    yield start
    for launch in launches:
        launch.kill()


def downloads(proxy):
    return [line for line in proxy.requests if re.match(r"GET \S*safetensors", line)]


def test_a_run_goes_on_from_an_empty_disk(job, twin):
    options = {"max_steps": 60, "checkpoint_every": 7, "eval_every": 11}
    job.run(stop_at=20, code=75, **options)
    assert job.checkpoints()[-1] == 20
    assert f"resumed at step 20 from {job.address}/checkpoints/" in job.run(**options).err
    twin.run(**options)
    job.assert_same_as(twin)
    assert_same_curves(job.plain_copy(), twin, ["loss", "eval/loss"])
    assert "has finished already" in job.run(**options).err
    assert len([name for name in job.objects() if name.startswith("launches/")]) == 2
    assert not job.folder.exists()


def test_only_a_whole_and_current_local_copy_is_used(job, twin, proxy, tmp_path):
    home = {"local_dir": tmp_path / "home", "max_steps": 50}
    job.run(stop_at=10, code=75, **home)
    job.run(stop_at=20, code=75, **home)
    assert not downloads(proxy)
    (root,) = (tmp_path / "home").iterdir()
    assert stat.S_IMODE(root.stat().st_mode) == 0o700
    (file,) = root.glob("*/run/*/checkpoints/*20/state.safetensors")
    data = bytearray(file.read_bytes())
    data[-1] ^= 1
    file.write_bytes(data)
    assert "resumed at step 20" in job.run(stop_at=30, code=75, **home).err
    job.run(stop_at=40, code=75, max_steps=50)
    assert "resumed at step 40" in job.run(**home).err
    twin.run(max_steps=50)
    job.assert_same_as(twin)
    job.server.rclone("purge", f"store:{job.path}")
    assert "resumed" not in job.run(**home).err


def test_the_bucket_and_the_disk_keep_what_retention_says(job, tmp_path):
    options = {"checkpoint_every": 10, "keep_every": 2, "keep_last": 1, "eval_every": 30}
    job.run(SLOW, max_steps=130, local_dir=tmp_path / "home", **options)
    twin = Job(tmp_path / "twin")
    twin.run(max_steps=130, **options)
    assert job.checkpoints() == twin.checkpoints()
    assert sum(name.endswith(".safetensors") for name in job.objects()) == len(twin.checkpoints())
    assert len(list((tmp_path / "home").rglob("*.safetensors"))) == 2
    BucketJob(tmp_path / "other", job.proxy).run(max_steps=1, local_dir=tmp_path / "home")
    assert len(list((tmp_path / "home").rglob("*.safetensors"))) == 1


def test_going_back_supersedes_and_shows_each_step_once(job, twin):
    options = {"max_steps": 40, "checkpoint_every": 10, "keep_every": 1}
    job.run(**options)
    back = f"{job.address}/checkpoints/step-0000000010"
    assert "resumed at step 10" in job.run(start_from=back, stop_at=25, code=75, **options).err
    assert job.checkpoints() == [10, 20, 25]
    assert "superseded/0001/step-0000000040" in job.index()["checkpoints"]
    assert [step for step, _ in script_scalars(job.plain_copy().folder)["loss"]][-1] == 25
    assert "resumed at step 25" in job.run(start_from=back, **options).err
    twin.run(**options)
    job.assert_same_as(twin)
    assert_same_curves(job.plain_copy(), twin, ["loss"])


def test_a_lost_object_is_damage(job, twin):
    options = {"max_steps": 40, "checkpoint_every": 10, "keep_every": 1}
    job.run(stop_at=20, code=75, **options)
    data = job.index()["checkpoints"]["checkpoints/step-0000000020"]["data"]
    job.server.rclone("deletefile", f"store:{job.path}/{data}/state.safetensors")
    assert "DAMAGED" in job.cli("verify", job.address, code=1).out
    assert "resumed at step 10" in job.run(**options).err
    twin.run(**options)
    job.assert_same_as(twin)


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ({"PATH": "/nowhere"}, "apt install rclone"),
        ({"TRAINHOOKS_DIR": "s3://no-such-bucket/run"}, "make the bucket"),
        ({"TRAINHOOKS_DIR": "nosuchremote:runs/a"}, "rclone config"),
        ({"AWS_SECRET_ACCESS_KEY": "not-the-secret"}, "check the keys"),
        ({"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": KEYS["reader"]}, "may list"),
        ({"TRAINHOOKS_DIR": "s3://writer:not-the-secret@runs/a"}, "put them in the environment"),
        ({"TRAINHOOKS_TRACKER": "mlflow"}, "set it to off"),
    ],
)
def test_a_bucket_that_cannot_serve_fails_before_step_one(job, change, remedy):
    launch = job.run(max_steps=5, env=change, code=1)
    assert remedy in launch.err and "-secret" not in launch.err
    assert launch.endings() == [(0, 1)]
    assert job.server.rclone("lsf", "store:").stdout.split() == ["runs/"]


@pytest.mark.parametrize("status", [404, 500])
def test_a_failed_listing_is_no_empty_folder(job, proxy, status):
    job.run(max_steps=20, stop_at=10, code=75)
    before = job.objects()
    proxy.fault = lambda request: status if "prefix=" in request else None
    assert job.run(max_steps=20, disk_timeout="1s", code=1).endings() == [(0, 1)]
    assert job.objects() == before


def test_a_folder_that_was_copied_by_hand_is_not_started_over(job, twin):
    twin.run(max_steps=5)
    job.server.rclone("copy", twin.folder, f"store:{job.path}")
    assert "no index" in job.run(max_steps=9, code=1).err


def test_an_address_may_be_typed_in_many_ways(job):
    forms = [f" S3://{job.path}/ ", f"'s3:/{job.path}'", f"store:{job.path.replace('/', '//')}"]
    for step, typed in enumerate(forms):
        launch = job.run(dir=typed, env=job.server.remote(), stop_at=step + 1, code=75)
        assert (f"resumed at step {step}" in launch.err) == (step > 0)
    for file in job.plain_copy().folder.rglob("*"):
        assert file.is_dir() or KEYS["writer"].encode() not in file.read_bytes()


def test_a_last_checkpoint_that_cannot_go_up_fails_the_run_and_is_not_lost(job, proxy, tmp_path):
    options = {"max_steps": 10, "local_dir": tmp_path / "home", "disk_timeout": "1s"}
    proxy.fault = lambda request: 503 if "safetensors" in request else None
    place = re.search(r"It lies in (\S+);", job.run(code=1, **options).err)[1]
    assert Job(Path(place)).checkpoints() == [10] and job.checkpoints() == []
    proxy.fault = lambda request: "lose answer" if re.match(r"PUT \S*\.index", request) else None
    assert job.run(code=1, **options).endings() == [(0, 1)]
    proxy.fault = lambda request: None
    assert "resumed at step 10" in job.run(**options).err
    assert job.checkpoints() == [10]


def test_a_second_job_is_refused_and_a_paused_one_spoils_nothing(job, twin, live):
    first = live()
    wait_for(job.checkpoints)
    assert f"is in use by process {first.process.pid}" in job.run(max_steps=1, code=1).err
    first.process.send_signal(signal.SIGSTOP)
    second = live()
    step = int(wait_for(lambda: re.search(r"resumed at step (\d+)", second.err))[1])
    first.process.send_signal(signal.SIGCONT)
    assert "taken over by another job" in first.wait(1).err
    wait_for(lambda: job.checkpoints()[-1] > step)
    second.process.terminate()
    ((last, _),) = second.wait(75).endings()
    twin.run(max_steps=50_000, stop_at=last, code=75)
    job.assert_same_as(twin)
    assert_same_curves(job.plain_copy(), twin, ["loss"])


def children_of(launch):
    tasks = Path(f"/proc/{launch.process.pid}/task").glob("*/children")
    return [int(pid) for task in tasks for pid in task.read_text().split()]


def is_running(pid):
    found = subprocess.run(["cat", f"/proc/{pid}/stat"], capture_output=True, text=True).stdout
    return bool(found) and ") Z " not in found


def test_rclone_outlasts_a_signal_to_the_group_but_not_the_job(job, proxy, live):
    def delay(request):
        time.sleep(0.5 if "safetensors" in request else 0)

    proxy.fault = delay
    launch = live()
    wait_for(lambda: any("safetensors" in request for request in proxy.requests))
    os.killpg(launch.process.pid, signal.SIGTERM)
    ((last, _),) = launch.wait(75).endings()
    assert "warning" not in launch.err and job.checkpoints()[-1] == last
    proxy.requests.clear()
    proxy.fault = lambda request: "stall" if re.match(r"PUT \S*safetensors", request) else None
    launch = live(disk_timeout="10m")
    wait_for(lambda: any(re.match(r"PUT \S*safetensors", line) for line in proxy.requests))
    (child,) = children_of(launch)
    assert KEYS["writer"] not in Path(f"/proc/{child}/cmdline").read_text()
    launch.process.kill()
    wait_for(lambda: not is_running(child))


def test_the_commands_follow_and_steer_a_live_job(job, live):
    launch = live(checkpoint_every="1h")
    launch.pid_of(0)
    wait_for(lambda: "running" in job.cli("status", job.address, code=None).out)
    job.cli("save", job.address)
    wait_for(job.checkpoints)
    assert job.address in job.cli("watch", "--once", job.address).out
    ending = job.cli("stop", "--wait", job.address).out
    ((last, _),) = launch.wait(75).endings()
    assert f"stopped at step {last}" in ending
    assert "no job is running" in job.cli("stop", job.address, code=1).err


def test_the_commands_and_other_runs_read_a_run(job, twin, tmp_path):
    job.run(max_steps=30, eval_every=10)
    before = job.objects()
    (status,) = [json.loads(job.cli("status", "--json", f"{job.address}/").out)]
    assert job.address in json.dumps(status) and "finished" in json.dumps(status)
    folder = job.as_folder()
    rows = csv.DictReader(job.cli("export", job.address).out.splitlines())
    assert [(int(row["step"]), float(row["loss"])) for row in rows] == folder.curve("loss")
    assert "0 damaged" in job.cli("verify", job.address).out
    job.cli("report", job.address, "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert job.address in page and "/read-0/" not in page
    file = tmp_path / "weights.safetensors"
    job.cli("weights", job.address, "--name", "*", "-o", file)
    assert (
        load_file(file)["weights"].tobytes()
        == folder.state()["state.safetensors"]["weights"]["data"]
    )
    assert "no run has started" in job.cli("status", f"{job.address}-typo", code=1).err
    assert "is an address" in job.cli("send", job.address, code=2).err
    assert "rank 0 evaluates at 30" in job.run(read_only=1, max_steps=30).out
    assert job.objects() == before

    job.server.rclone("copy", file, f"store:{job.path}-files")
    sources = [folder.folder, job.address, f"{job.address}/checkpoints/step-0000000030"]
    sources += [f"{job.address}-files/weights.safetensors"]
    runs = [Job(tmp_path / f"tuned-{i}") for i in range(len(sources))]
    reading = {"env": job.variables(), "local_dir": tmp_path / "home"}
    for run, source in zip(runs, sources, strict=True):
        assert f"weights of {source}" in run.run(max_steps=3, weights_from=source, **reading).err
        run.assert_same_as(runs[0])
    assert "resumed at step 30" in twin.run(max_steps=33, start_from=job.address, **reading).err
    assert not list((tmp_path / "home").rglob("*.safetensors"))


def test_the_supervisor_restarts_a_job_and_passes_a_stop_on(job, live):
    launch = live(CLI, "run", "--back-off=10ms", "--")
    wait_for(job.checkpoints)
    os.kill(launch.pid_of(0), signal.SIGKILL)
    wait_for(lambda: launch.out.count("is process") == 2)
    launch.process.terminate()
    ((last, _),) = launch.wait(75).endings()
    assert job.checkpoints()[-1] == last


def test_the_supervisor_works_as_process_one(job, live):
    pod = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    launch = live(*pod, "--kill-child", CLI, "run", "--")
    launch.pid_of(0)
    os.kill(children_of(launch)[0], signal.SIGTERM)
    ((last, _),) = launch.wait(75).endings()
    assert job.checkpoints()[-1] == last


@pytest.mark.mpi
def test_ranks_send_and_fetch_their_own_files(job, twin, proxy):
    options = {"ranks": 2, "max_steps": 40, "checkpoint_every": 7}
    job.run("per_rank=1", stop_at=20, code=None, **options)
    job.run("per_rank=1", **options)
    assert sum("rank-00001" in line for line in downloads(proxy)) == 1
    twin.run("per_rank=1", **options)
    job.assert_same_as(twin)


@pytest.mark.mpi
def test_a_host_without_rank_zero_can_be_stopped_and_tells_how_it_ended(job, tmp_path):
    launch = job.start(SLOW, "per_rank=1", ranks=2, max_steps=20_000, local_dir=tmp_path / "host")
    launch.pid_of(1)
    (status,) = (tmp_path / "host1").glob("*/*/run/*/status.json")
    status.with_name("STOP").touch()
    ((last, code),) = set(launch.wait().endings())
    assert (code, job.checkpoints()[-1]) == (75, last)
    assert Job(status.parent).status()["state"] == "stopped"


@pytest.mark.release_build
def test_frozen_weights_go_up_once_and_shards_fit_other_ranks(job, twin, proxy):
    for stop in (2, 4):
        with sharded(job, 2, stop_at=stop, checkpoint_every=1) as launch:
            launch.wait(75)
    assert sum(bool(re.match(r"PUT \S*/frozen-0", line)) for line in proxy.requests) == 2
    with sharded(job, 1, max_steps=5) as launch:
        assert "resumed at step 4" in launch.wait(0).err


@pytest.mark.release_build
def test_the_manuals_example_runs(job):
    manual = (ROOT / "docs/buckets.md").read_text()
    for code in re.findall(r"```python\n(.*?)```", manual, re.S):
        code = code.replace("s3://my-bucket/runs/mlp", job.address)
        job.spawn([sys.executable, "-c", code], dir="").wait(0)
    assert job.checkpoints() == [100]


def test_the_programs_own_files_go_up_at_the_close(job, live, tmp_path):
    launch = live(local_dir=tmp_path / "home")
    launch.pid_of(0)
    (folder,) = (tmp_path / "home").glob("*/*/run/run")
    (folder / "samples").mkdir()
    (folder / "samples/notes.txt").write_text("mine")
    launch.process.terminate()
    launch.wait(75)
    assert (job.plain_copy().folder / "samples/notes.txt").read_text() == "mine"


def test_the_margin_before_a_deadline_includes_the_upload(job, proxy):
    proxy.fault = lambda request: time.sleep(2 if re.match(r"PUT \S*safetensors", request) else 0)
    job.run(stop_at=1, code=75)
    assert job.index()["upload_ms"] >= 2000
    assert job.run(SLOW, max_time="2s", max_steps=1000, code=75).endings()[0][0] <= 2


@pytest.mark.release_build
def test_the_traffic_is_linear_in_the_length_of_the_run(server, tmp_path):
    def traffic(saves):
        with Proxy(server) as proxy:
            job = BucketJob(tmp_path / f"run-{saves}", proxy)
            options = {"max_steps": 20 * saves, "checkpoint_every": 20, "disk_timeout": "10m"}
            job.run("step_us=30000", **options)
            return len(proxy.requests), proxy.bytes.total()

    for short, long in zip(traffic(2), traffic(20), strict=True):
        assert long < 12 * short


@pytest.mark.release_build
@pytest.mark.parametrize(
    ("trial", "size"),
    [(bucket_kills, 6), (sharded_bucket_kills, 3), (bucket_faults, 8), (bucket_outage, 4)],
)
def test_the_campaigns_short_form(job, trial, size):
    trial(job, random.Random(trial.__name__), size)


def test_the_keys_of_a_reader_are_enough_to_read(job, proxy):
    job.run(max_steps=3)
    job.spawn([CLI, "verify", job.address], env=client_variables(proxy.port, "reader")).wait(0)


def test_the_programs_stale_files_do_not_replace_newer_ones(job, live, proxy, tmp_path):
    for host in ("first", "second"):
        launch = live(local_dir=tmp_path / host)
        launch.pid_of(0)
        (folder,) = (tmp_path / host).glob("*/*/run/run")
        (folder / "notes.txt").write_text(host)
        launch.process.terminate()
        launch.wait(75)
    job.run(max_steps=1, local_dir=tmp_path / "first")
    assert (job.plain_copy().folder / "notes.txt").read_text() == "second"
    assert sum(bool(re.match(r"PUT \S*notes", line)) for line in proxy.requests) == 2


def test_a_file_that_an_end_hook_writes_goes_up(job):
    job.run("do=end_file", max_steps=3)
    assert "summary.txt" in job.objects()


def test_a_permanent_checkpoint_stays_if_the_working_copy_loses_it(job, live, tmp_path):
    launch = live(local_dir=tmp_path / "home", keep_every=2, keep_last=1, checkpoint_every=40)
    wait_for(lambda: max(job.checkpoints(), default=0) > 160)
    (folder,) = (tmp_path / "home").glob("*/*/run/run/checkpoints/step-0000000080")
    shutil.rmtree(folder)
    launch.process.terminate()
    launch.wait(75)
    assert 80 in job.checkpoints()


def test_variables_that_make_rclone_skip_files_are_not_passed_on(job):
    habits = {"RCLONE_EXCLUDE": "*.safetensors", "RCLONE_MAX_AGE": "1ms", "RCLONE_MAX_SIZE": "1B"}
    habits |= {"RCLONE_INTERACTIVE": "true", "RCLONE_DRY_RUN": "true", "RCLONE_MAX_DEPTH": "1"}
    job.run(max_steps=9, stop_at=5, code=75, env={"RCLONE_EXCLUDE": "*.safetensors"})
    assert any(name.endswith(".safetensors") for name in job.objects())
    assert "resumed at step 5" in job.run(max_steps=9, env=habits).err


def test_amazons_variable_for_certificates_works(job):
    job.run(max_steps=1, env={"AWS_CA_BUNDLE": "/etc/ssl/certs/ca-certificates.crt"})


def test_keys_that_may_not_delete_give_a_warning(job, proxy):
    proxy.fault = lambda request: 403 if request.startswith("DELETE") else None
    assert job.run(max_steps=3).err.count("can't delete from") == 1


@pytest.mark.mpi
def test_every_ranks_incidents_go_up(job):
    job.run("do=incident", "on=1", "at=2", ranks=2, max_steps=3)
    (file,) = job.plain_copy().folder.glob("incidents/rank-00001.*")
    assert "planted incident" in file.read_text()


def test_the_hint_about_the_curves_works(job, tmp_path):
    job.address += " é#%20+[a]"
    words = shlex.split(re.search(r"curves: trainhooks (.*)", job.run(max_steps=3).err)[1])
    job.cli(*words)
    assert "loss" in (tmp_path / "report.html").read_text()
