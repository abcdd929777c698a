"""Several runs side by side, and their hyperparameters: status, export and report."""

import csv
import io
import json
import re
import shutil

import pytest
from jobs import ROOT, trainhooks

import trainhooks as library


def train(folder, values, hyperparameters=None, **options):
    options = {"max_steps": 4, "keep_random": False, "quiet": True} | options
    with library.Run(folder, **options) as run:
        run.parameters(**hyperparameters or {})
        for _ in run:
            for name, value in values.items():
                run.log(name, value)
    return folder


def table(*folders):
    lines = trainhooks("status", *folders).stdout.splitlines()
    headings, *rows = (re.split("  +", line) for line in lines)
    return [dict(zip(headings, row, strict=True)) for row in rows]


def sections(*folders):
    page = trainhooks("report", *folders, "-o-").stdout
    return dict(re.findall("<h2>(.*?)</h2>(.*?)(?=<h2>|$)", page, re.DOTALL))


@pytest.mark.parametrize(
    ("metric", "options", "order"),
    [
        ("val_loss", {}, "cab"),
        ("val_accuracy", {}, "bac"),
        ("points", {"best_metric": "max:points"}, "bac"),
    ],
)
def test_status_sorts_by_the_best_score(tmp_path, metric, options, order):
    folders = [train(tmp_path / "unscored", {"loss": 1})]
    for name, score in {"a": 0.5, "b": 0.9, "c": -2}.items():
        folders.append(train(tmp_path / name, {"loss": 1, metric: score}, **options))
    folders.insert(2, train(tmp_path / "other", {"loss": 1, "val_f1": 0.7}))
    names = [row["RUN"].rpartition("/")[2] for row in table(*folders)]
    assert names == [*order, "other", "unscored"]


@pytest.mark.parametrize("checkpoint_every", ["end", "never"])
def test_status_shows_what_differs(tmp_path, checkpoint_every):
    first = {"lr": 0.000123456789, "layers": 4, "note": "a\033[2J" + "é" * 50}
    train(tmp_path / "a", {"loss": 1}, first, checkpoint_every=checkpoint_every)
    train(tmp_path / "b", {"loss": 1}, {"lr": 2, "layers": 4}, seed=3, keep_last=1)
    rows = table(tmp_path / "a", tmp_path / "b")
    assert list(rows[0])[6:] == ["lr", "note", "seed"]
    assert [(row["lr"], row["seed"]) for row in rows] == [("0.000123456789", "0"), ("2", "3")]
    assert rows[0]["note"].endswith("é...") and "\033" not in rows[0]["note"]
    assert rows[1]["note"] == "-" and list(table(tmp_path / "a")[0])[6:] == []


def test_a_change_is_shown_with_its_step(tmp_path):
    for steps, rate in ((4, 0.1), (6, 0.1), (9, 0.012345678901234)):
        values = {"lr": rate, "layers": 4}
        train(tmp_path, {"loss": 1}, values, max_steps=steps, allow_changes="lr")
    parts = sections(tmp_path)
    own = re.sub("<.*?>", "|", parts["Hyperparameters"])
    assert "lr|0.1 |from step 1||0.012345678901234 |from step 7||||layers|4|" in own
    assert "keep_last" in parts["Options"] and "keep_last" not in own
    assert "layers" not in parts["Options"]
    assert parts["How it went"].count("class='restart'") == 2
    listed = json.loads(trainhooks("status", "--json", tmp_path).stdout)
    assert listed[0]["hyperparameters"]["lr"] == 0.012345678901234


def test_an_earlier_release_has_its_hyperparameters_set_apart_and_masked(tmp_path):
    old = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "old")
    added = '"hf_token": "hunter2", "data": "https://me:hunter2@host/x", "max_tokens": 512.0, '
    log = old / "dllogger.json"
    added += '"weights_from": "https://me:hunter2@host/y", '
    log.write_text(log.read_text().replace('"ranks": ', added + '"ranks": '))
    new = train(tmp_path / "new", {"loss": 1})
    parts = sections(old)
    assert "max_tokens<td>512<" in parts["Hyperparameters"]
    assert "ranks" in parts["Options"] and "ranks" not in parts["Hyperparameters"]
    for words in (["status"], ["status", "--json"], ["report", "-o-"]):
        text = trainhooks(*words, old, new).stdout
        assert "hf_token" in text and "hunter2" not in text


@pytest.mark.parametrize("name", ["train_loss", "train/loss", "Loss/train"])
def test_the_loss_comes_first_under_any_usual_name(tmp_path, name):
    train(tmp_path, {"lr": 1, "loss_scale": 8, "val_loss": 2, name: 3})
    charts = re.findall("<figcaption><b[^>]*>(.*?)</b>", sections(tmp_path)["How it went"])
    assert charts[:2] == [name, "val_loss"]


def test_export_takes_several_runs(tmp_path):
    first = train(tmp_path / 'a,"b"c', {"loss": 1, "run": 7}, max_steps=2)
    second = train(tmp_path / "b", {"extra": 3, "loss": 2}, max_steps=1)
    words = ["export", "-m", "loss, run, extra", first, second]
    assert list(csv.reader(io.StringIO(trainhooks(*words).stdout))) == [
        ["run", "step", "loss", "run_", "extra"],
        [str(first), "1", "1.0", "7.0", ""],
        [str(first), "2", "1.0", "7.0", ""],
        [str(second), "1", "2.0", "", "3.0"],
    ]
    result = trainhooks(*words, tmp_path / "missing", "--jsonl", code=1)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert rows[0] == {"run": str(first), "step": 1, "loss": 1, "run_": 7}
    assert len(rows) == 3 and "missing does not exist" in result.stderr
