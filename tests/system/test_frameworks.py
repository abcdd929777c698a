"""The adapters for Transformers, Lightning and Keras, on the real packages."""

import json
import os
import random
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from buckets import BucketJob, Proxy, Server, client_variables, free_ports
from forked_ranks import FORKS, PRELOADED, Ranks
from jobs import ROOT, Job, wait_for
from safetensors.torch import load_file

import trainhooks

pytestmark = pytest.mark.frameworks
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
BEST = "eval_strategy='steps' eval_steps=3 load_best_model_at_end=True save_total_limit=2"


@pytest.fixture(autouse=True)
def imported_once(monkeypatch):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    heavy = ["trainhooks.transformers", "transformers.models.gpt2.modeling_gpt2", "peft"]
    FORKS.set_forkserver_preload([*PRELOADED, *heavy, "datasets", "trainhooks.lightning"])


def start(job, framework, settings, ranks=1, **options):
    program = str(ROOT / f"tests/programs/{framework}_trainer.py")
    return Ranks(job, ranks, *settings.split(), program=program, **options)


def train(job, framework, settings, ranks=1, code=0, **options):
    with start(job, framework, settings, ranks, **options) as launch:
        return launch.wait(code)


def assert_same_result(job, other):
    ours, theirs = (torch.load(f"{each.folder}.result") for each in (job, other))
    assert ours["ending"] == theirs["ending"]
    assert all(torch.equal(each, theirs["weights"][name]) for name, each in ours["weights"].items())


def after_a_step(launch):
    wait_for(lambda: "took step" in launch.err or any(launch.codes()))
    assert not any(launch.codes()), launch.err


@pytest.mark.parametrize(
    ("framework", "settings"),
    [
        ("transformers", "bf16=True"),
        ("transformers", f"{BEST} patience=4 num_train_epochs=30 learning_rate=0.05"),
        ("transformers", "lora=1 eval_strategy='epoch' save_strategy='epoch' eval_on_start=True"),
        ("transformers", "stream=1 max_steps=16"),
        ("lightning", "accumulate_grad_batches=2 val_check_interval=4"),
        ("lightning", "two=1 max_epochs=2"),
        ("lightning", "callback='ema'"),
        ("lightning", "callback='top'"),
        ("lightning", "stream=1 patience=1 max_epochs=9"),
    ],
)
def test_stops_and_a_kill_change_nothing_and_the_weights_are_the_stock_ones(
    job, twin, framework, settings
):
    for step in (2, 7, 8):
        train(job, framework, settings, code=75, stop_at=step)
    with start(job, framework, f"{settings} sleep=0.2", checkpoint_every=2) as launch:
        wait_for(lambda: launch.err.count("took step") >= 3 or any(launch.codes()))
    train(job, framework, settings)
    assert "warning:" not in train(twin, framework, settings).err
    assert_same_result(job, twin)
    assert job.curves() == twin.curves() and job.curve("loss")
    assert "took step" not in train(job, framework, settings).err
    assert_same_result(job, twin)
    stock = Job(job.folder.with_name("stock"))
    train(stock, framework, f"{settings} stock=1")
    assert_same_result(twin, stock)
    assert "of the stock Trainer" in train(stock, framework, settings, code=1).err


@pytest.mark.parametrize(
    ("framework", "settings"),
    [
        ("transformers", "num_train_epochs=40"),
        ("transformers", "stream=1 max_steps=160"),
        ("lightning", "max_epochs=25"),
    ],
)
def test_sigterm_to_one_of_two_ranks_stops_both_and_changes_nothing(job, twin, framework, settings):
    chance = random.Random(1)
    for turn in range(3 if "stream" in settings else 20):
        with start(job, framework, f"{settings} sleep=0.02", 2) as launch:
            after_a_step(launch)
            time.sleep(chance.uniform(0, 0.05))
            os.kill(launch.processes[turn % 2].pid, signal.SIGTERM)
            launch.wait(75)
    with start(job, framework, f"{settings} sleep=0.02", 2) as launch:
        after_a_step(launch)
    for each in (job, twin):
        train(each, framework, settings, 2)
    assert_same_result(job, twin)
    assert job.curves() == twin.curves()


def test_a_model_sharded_by_fsdp2_resumes_exactly_and_ends_with_its_best_weights(job, twin):
    train(job, "transformers", f"fsdp=1 {BEST}", 2, code=75, stop_at=5)
    for each in (job, twin):
        train(each, "transformers", f"fsdp=1 {BEST}", 2)
    assert_same_result(job, twin)
    weights = torch.load(f"{job.folder}.result")["weights"]
    best = trainhooks.load_weights(job.folder, best=True)
    exported = load_file(f"{job.folder}.model/model.safetensors")
    for other in (best, exported):
        assert all(torch.equal(each, other[name]) for name, each in weights.items())
    assert json.loads((job.checkpoint(12) / "manifest.json").read_text())["index"]["sharded"]


def test_ranks_that_lightning_starts_stop_together(job):
    script = ROOT / "tests/programs/lightning_trainer.py"
    command = [
        sys.executable,
        script,
        "strategy='ddp'",
        "devices=2",
        "max_epochs=999",
        "sleep=0.02",
    ]
    launch = job.spawn(command, env={"MASTER_ADDR": "127.0.0.1"})
    wait_for(lambda: "rank 1 took step 3" in launch.out or launch.process.poll(), 200)
    launch.process.terminate()
    launch.wait(75)
    assert job.checkpoints()[-1] == job.status()["step"] >= 3


def test_training_arguments_keep_their_meaning(job, twin):
    import transformers

    train(job, "transformers", "seq=1 save_steps=5")
    assert job.checkpoints() == [5, 10, 15, 20, 21]
    assert [step for step, _ in job.curve("loss")] == list(range(2, 21, 2))
    loaded = transformers.AutoModelForCausalLM.from_pretrained(f"{job.folder}.model").state_dict()
    weights = torch.load(f"{job.folder}.result")["weights"]
    assert all(torch.equal(each, loaded[name]) for name, each in weights.items())
    train(twin, "transformers", f"lora=1 {BEST}")
    best = min(twin.curve("eval/loss"), key=lambda point: point[1])[0]
    assert twin.checkpoints() == sorted({best, 18, 21})
    stored = [
        name for path in twin.checkpoint(21).glob("*.safetensors") for name in load_file(path)
    ]
    assert all("lora" in name for name in stored if re.match(r"model/\w", name))


@pytest.mark.parametrize(
    ("framework", "setting", "name"),
    [
        ("transformers", "save_only_model=True", "save_only_model"),
        ("transformers", "auto_find_batch_size=True", "auto_find_batch_size"),
        ("lightning", "strategy='ddp_spawn'", "a strategy that spawns"),
        ("lightning", "callback='exception'", "OnExceptionCheckpoint"),
        ("lightning", "callback='prune'", "ModelPruning"),
        ("lightning", "callback='swa'", "StochasticWeightAveraging with batch"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named_before_step_1(job, framework, setting, name):
    launch = train(job, framework, setting, code=1)
    assert f"can't honour {name}" in launch.err and "took step" not in launch.err


@pytest.mark.parametrize("framework", ["transformers", "lightning"])
@pytest.mark.parametrize("address", ["s3://runs/a", "store:runs/a"])
def test_a_trainers_own_folder_cannot_be_an_address(job, framework, address):
    nowhere = client_variables(free_ports(1)[0])
    err = train(job, framework, f"folder='{address}'", code=1, own=lambda _: nowhere).err
    assert "give the address as TRAINHOOKS_DIR" in err and "took step" not in err
    assert not Path(Path(address).parts[0]).exists()


@pytest.mark.buckets
@pytest.mark.parametrize(
    ("framework", "settings", "ranks"), [("transformers", BEST, 2), ("lightning", "", 1)]
)
def test_a_run_in_a_bucket_goes_on_from_an_empty_disk(job, twin, framework, settings, ranks):
    def launch(given, code, **options):
        options = remote.settings() | options
        remote.launches += 1
        words = f"{settings} folder='{job.folder}' {given}"
        train(job, framework, words, ranks, code, own=lambda _: remote.variables(), **options)
        shutil.rmtree(job.folder, ignore_errors=True)

    train(twin, framework, settings, ranks)
    with Server() as server, Proxy(server) as proxy:
        remote = BucketJob(job.folder, proxy)
        proxy.fault = lambda request: time.sleep(0.5 * bool(re.match("PUT.*safetensors", request)))
        launch("", 75, stop_at=2)
        branch = {"dir": f"{remote.address}-branch", "start_from": remote.address}
        launch("", 75, stop_at=3, **branch)
        launch(f"dir='{remote.address}'", 0, dir="")
        assert_same_result(job, twin)
        assert remote.as_folder().curves() == twin.curves()


def test_stock_checkpoints_that_the_script_would_resume_from_are_refused(job, twin):
    train(job, "lightning", "stock=1 callback='last' max_epochs=1")
    err = train(job, "lightning", "callback='last' ckpt_path='last'", code=1).err
    assert "of the stock Trainer" in err
    (twin.folder / "checkpoint-3").mkdir(parents=True)
    assert (
        "of the stock Trainer" in train(twin, "transformers", f"folder='{job.folder}'", code=1).err
    )


def test_keras_resumes_exactly_in_the_middle_of_an_epoch(job, tmp_path):
    def launch(launches, code):
        command = [sys.executable, ROOT / "tests/programs/keras_trainer.py", json.dumps(launches)]
        return job.spawn(command, env=OFFLINE | {"KERAS_HOME": tmp_path}, dir="").wait(code)

    kinds = ("arrays", "dataset")
    launch(
        [
            *([kind, kind, step] for kind in kinds for step in (5, 7)),
            ["ordered", "ordered", 7],
            ["stray", "stray weights"],
            [*kinds[:1] * 2, None, [2, 2]],
        ],
        -9,
    )
    twins = [[f"{kind}{twin}", kind] for kind in kinds for twin in ("", "-twin")]
    out = launch([*twins, ["ordered", "ordered"], ["stock", "stock"]], 0).out
    results = [json.loads(line) for line in out.splitlines() if line.startswith("[")]
    assert results[0] == results[1] != results[2] == results[3]
    assert results[0][1]["learning_rate"][-1] < results[0][1]["learning_rate"][0]
    (weights, history), (stock_weights, stock_history) = results[4:]
    assert history == stock_history
    assert weights == stock_weights
    assert (tmp_path / "ordered.csv").read_text() == (tmp_path / "stock.csv").read_text()
    for kind in kinds:
        ours, twin = Job(tmp_path / kind), Job(tmp_path / f"{kind}-twin")
        assert ours.curves() == twin.curves() and len(ours.curve("loss")) == 20
        assert [step for step, _ in ours.curve("eval/loss")] == [5, 10, 15, 20]


def test_no_framework_is_imported_unasked(job):
    code = (
        "import sys, trainhooks; print({'transformers', 'lightning', 'keras'} & set(sys.modules))"
    )
    assert job.spawn([sys.executable, "-c", code]).wait(0).out == "set()\n"
