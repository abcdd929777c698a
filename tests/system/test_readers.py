"""trainhooks status, export and verify, and what every command does with a bad folder."""

import csv
import io
import json
import random
import re
import shutil
import subprocess

import numpy
import pytest
from jobs import CLI, ROOT, trainhooks, wait_for
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary import Writer
from tensorboard.summary.writer.event_file_writer import EventFileWriter

READERS = [["status"], ["status", "--json"], ["watch"], ["report", "-o-"], ["export"], ["verify"]]


def exported(folder, *flags, code=0):
    return list(csv.DictReader(io.StringIO(trainhooks("export", folder, *flags, code=code).stdout)))


def column(rows, name):
    return [(int(row["step"]), float(row[name])) for row in rows if row[name]]


def test_status_tells_each_state(job, twin):
    twin.run(max_steps=10, eval_every=5)
    launch = job.start("step_us=1000", max_steps=10**6)
    wait_for(lambda: job.status().get("step", 0) > 100)
    table = trainhooks("status", job.folder, twin.folder).stdout.splitlines()
    assert re.search(r"running +\d+/1000000 +[\d,.]+ samples/s +\d+:\d\d:\d\d", table[2])
    assert re.search(r"finished +10/10 .*\(eval/loss\)", table[1])
    launch.kill()
    listed = json.loads(trainhooks("status", "--json", job.folder, twin.folder).stdout)
    assert job.status()["state"] == "running" and listed[0]["state"] == "dead"
    assert listed[1].pop("hyperparameters")["seed"] == 0
    assert listed[1] == twin.status() | {"dir": str(twin.folder)}


@pytest.mark.parametrize("dllogger", ["on", "off"])
def test_export_gives_a_resumed_runs_curves(job, twin, dllogger):
    options = {"max_steps": 60, "eval_every": 20, "checkpoint_every": 10}
    twin.run(**options)
    job.run("do=kill", "at=37", code=-9, **options)
    job.run(**options)
    if dllogger == "off":
        (job.folder / "dllogger.json").unlink()
    rows = exported(job.folder)
    for name in ("loss", "eval/loss"):
        exact = pytest.approx(numpy.array(twin.curve(name)), rel=0 if dllogger == "on" else 1e-6)
        assert numpy.array(column(rows, name)) == exact
    lines = trainhooks("export", job.folder, "--jsonl", "-m", " loss, ").stdout.splitlines()
    assert [tuple(json.loads(line).values()) for line in lines] == column(rows, "loss")


@pytest.mark.release_build
def test_export_reads_what_pytorch_wrote(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        for step in range(50):
            writer.add_scalar("old", step / 4, step)
            writer.add_scalar("double", step / 3, step, new_style=True, double_precision=True)
            writer.add_scalars("pair", {"a": step, "b": -step}, step)
            writer.add_histogram("weights", numpy.arange(9.0), step)
        writer.add_text("notes", "words")
        writer.add_scalar("old", 99, 10)
    rows = exported(tmp_path)
    assert set(rows[0]) == {"step", "old", "double", "pair_a/pair", "pair_b/pair"}
    assert column(rows, "old") == [*((step, step / 4) for step in range(10)), (10, 99)]
    assert column(rows, "double") == [(step, step / 3) for step in range(50)]
    assert column(rows, "pair_b/pair")[-1] == (49, -49)


def test_export_reads_tensorflows_form_and_keeps_names_as_text(tmp_path):
    writer = Writer(str(tmp_path / "new"))
    names = ["=1+1", "+a", "-b", "@c", 'a,"b"\nc', "step"]
    for name in names:
        writer.add_scalar(name, 0.5, 7)
    writer.close()
    headings = ["step", "'=1+1", "'+a", "'-b", "'@c", 'a,"b"\nc', "step_"]
    assert list(exported(tmp_path / "new")[0]) == headings

    writer = EventFileWriter(str(tmp_path / "packed"))
    value = summary_pb2.Summary.Value(tag="loss")
    value.metadata.plugin_data.plugin_name = "scalars"
    value.tensor.dtype = 1
    value.tensor.tensor_content = numpy.float32(0.1).tobytes()
    writer.add_event(event_pb2.Event(step=3, summary=summary_pb2.Summary(value=[value])))
    writer.close()
    assert exported(tmp_path / "packed") == [{"step": "3", "loss": "0.1"}]


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x40
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("pattern", "offset"),
    [
        ("checkpoints/*10/*.safetensors", -1),
        ("checkpoints/*20/manifest.json", 90),
        ("events.*", 1000),
        ("dllogger.json", 0),
        ("status.json", 0),
    ],
)
def test_verify_finds_damage(job, pattern, offset):
    job.run(max_steps=20, checkpoint_every=10)
    assert ", 0 damaged" in trainhooks("verify", job.folder).stdout
    flip(next(job.folder.glob(pattern)), offset)
    assert ", 1 damaged" in trainhooks("verify", job.folder, code=1).stdout


def test_a_record_that_a_kill_cut_short_is_no_damage(job):
    job.run("do=kill", "at=900", "step_us=2000", code=-9)
    for path in [*job.folder.glob("events.*"), job.folder / "dllogger.json"]:
        path.write_bytes(path.read_bytes()[:-9])
    trainhooks("verify", job.folder)
    assert len(exported(job.folder)) > 10


@pytest.mark.parametrize("command", [*READERS, ["stop"], ["save"]], ids=" ".join)
def test_a_missing_empty_or_foreign_folder_gets_a_message(tmp_path, command):
    (tmp_path / "empty").mkdir()
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign/notes.txt").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    for name in ("missing", "empty", "foreign", "foreign/notes.txt"):
        assert name in trainhooks(*command, tmp_path / name, code=1).stderr
    assert sorted(tmp_path.rglob("*")) == before


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}


def test_mangled_folders_crash_no_reader_and_are_left_as_they_are(job, tmp_path):
    job.run(max_steps=60, checkpoint_every=20, eval_every=20)
    chance = random.Random(1)
    for turn in range(40):
        folder = shutil.copytree(job.folder, tmp_path / f"copy{turn}")
        files = sorted(path for path in folder.rglob("*") if path.is_file() and path.stat().st_size)
        for path in chance.sample(files, 3):
            for _ in range(chance.randrange(20)):
                flip(path, chance.randrange(path.stat().st_size))
            if chance.random() < 0.3:
                path.write_bytes(path.read_bytes()[: chance.randrange(path.stat().st_size)])
        before = snapshot(folder)
        assert all(trainhooks(*each, folder, code=None).returncode in (0, 1) for each in READERS)
        assert snapshot(folder) == before


def test_a_growing_folder_is_read_whole(job):
    launch = job.start("step_us=100", checkpoint_every=20, keep_last=1)
    wait_for(lambda: job.status().get("step", 0) > 0)
    for _ in range(10):
        for command in READERS:
            assert not trainhooks(*command, job.folder).stderr
    steps = [step for step, _ in column(exported(job.folder), "loss")]
    assert steps == list(range(1, len(steps) + 1))
    launch.kill()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["statos"], '"statos" is not a command'),
        (["status"], "status takes DIR..."),
        (["verify", "a", "b"], "verify takes DIR"),
        (["status", "runs/a'"], "stray quote"),
        (["report", "a"], "-o FILE"),
        (["run", "--", "true"], "run needs --dir"),
        (["run", "--dir=a", "--grace=soon", "true"], '--grace is "soon"'),
        (["watch", "--fast", "a"], "--fast is not an option"),
    ],
)
def test_mistakes_are_named(words, message):
    assert message in trainhooks(*words, code=2).stderr


def test_the_manual_page_has_every_command_and_option():
    page = subprocess.run(
        ["man", "--warnings", "--nh", "--nj", "-E", "ascii", "-l", ROOT / "cli/trainhooks.1"],
        capture_output=True,
        text=True,
        check=True,
    )
    commands = re.findall(r"^  ([a-z-]+)  +[A-Z]", trainhooks("--help").stdout, re.MULTILINE)
    assert len(commands) == 11 and not page.stderr
    for command in commands:
        section = page.stdout.split(f"\n   {command} ")[1]
        flags = re.findall(
            r"^  ... (--[a-z-]+)", trainhooks(command, "--help").stdout, re.MULTILINE
        )
        assert all(flag in re.split(r"\n   \S", section)[0] for flag in flags)
    assert re.fullmatch(r"trainhooks \d+\.\d+\.\d+\n", trainhooks("--version").stdout)


def test_output_that_cannot_be_written_is_a_failure(job):
    job.run(max_steps=5)
    with open("/dev/full", "w") as full:
        assert subprocess.run([CLI, "export", job.folder], stdout=full).returncode == 1


def test_a_report_overwrites_only_a_page(job):
    job.run(max_steps=5)
    before = job.files()
    trainhooks("report", job.folder, "-o", job.folder / "dllogger.json", code=2)
    assert job.files() == before
    for _ in range(2):
        trainhooks("report", job.folder, "-o", job.folder / "report.HTML")


def test_export_of_a_long_log_with_columns_of_unlike_density(tmp_path):
    strides = {"dense": 1, "thin": 7, "rare": 20011}
    steps = range(45000)
    writer = EventFileWriter(str(tmp_path), max_queue_size=10**6)
    for step in steps:
        values = [
            summary_pb2.Summary.Value(tag=name, simple_value=step / 4)
            for name, stride in strides.items()
            if step % stride == 0 and not (name == "dense" and 9000 < step < 30000)
        ]
        writer.add_event(event_pb2.Event(step=step, summary=summary_pb2.Summary(value=values)))
    writer.close()
    expected = [
        [str(step), *("" if step % stride else str(step / 4) for stride in strides.values())]
        for step in steps
    ]
    for row in expected[9001:30000]:
        row[1] = ""
    rows = [line.split(",") for line in trainhooks("export", tmp_path).stdout.splitlines()]
    assert rows == [["step", *strides], *(row for row in expected if any(row[1:]))]
