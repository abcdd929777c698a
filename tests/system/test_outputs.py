"""The log files and status.json, read as their users read them."""

import io
import math
import random
import re
import subprocess
from datetime import datetime

import pytest
from jobs import wait_for
from loaders import LOADERS, accumulator, plugin_accumulator
from PIL import Image
from tensorboard.plugins.hparams import metadata as hparams

AWKWARD = '"quoted" \\ <b>\x1b[31m\né🔥'


@pytest.fixture
def png(tmp_path):
    path = tmp_path / "picture.png"
    Image.frombytes("RGB", (300, 200), random.Random(1).randbytes(180000)).save(path)
    return path


@pytest.fixture
def showcase(job, png):
    return job.run(png, program="tests/showcase", env={"TZ": "IST-5:30"})


@pytest.mark.parametrize("load", LOADERS)
def test_scalars(job, showcase, load):
    scalars = load(job.folder)
    assert scalars["loss"] == [(1, 1), (2, 0.5), (3, pytest.approx(1 / 3)), (4, 0.25)]
    assert scalars["epoch/loss"][0] == (2, 0.75)
    assert scalars["eval/loss"] == [(2, 0.25)]
    assert [step for step, _ in scalars["perf/samples_per_sec"]] == [2, 3, 4]
    assert math.isnan(scalars[AWKWARD][0][1])
    assert scalars[AWKWARD][1:3] == [(2, math.inf), (3, -math.inf)]


def test_text_histograms_and_images(job, showcase, png):
    loader = accumulator(job.folder)
    texts = {tag: loader.Tensors(tag)[0] for tag in ("notes", "config", "samples")}
    assert (texts["notes"].step, texts["config"].step) == (2, 0)
    assert texts["notes"].tensor_proto.string_val[0].decode() == "**bold** \ufffd"
    assert b"````\n```\n<script>" in texts["samples"].tensor_proto.string_val[0]
    assert set(plugin_accumulator(job.folder).PluginTagToContent("text")) == set(texts)

    histogram = loader.Histograms("weights")[0].histogram_value
    assert (histogram.min, histogram.max, histogram.num, histogram.sum) == (1, 999, 999, 499500)
    assert sum(histogram.bucket) == 999 and set(histogram.bucket) == {15, 16}
    assert loader.Histograms("constant")[0].histogram_value.bucket == [1]

    image = loader.Images("picture")[0]
    assert (image.width, image.height, image.encoded_image_string) == (300, 200, png.read_bytes())
    assert Image.open(io.BytesIO(image.encoded_image_string)).size == (300, 200)
    assert loader.Tags()["images"] == ["picture"] and '"broken" is left out' in showcase.err


def test_hyperparameters(job, showcase):
    contents = plugin_accumulator(job.folder).PluginTagToContent("hparams")
    start = hparams.parse_session_start_info_plugin_data(contents[hparams.SESSION_START_INFO_TAG])
    assert start.hparams["learning_rate"].number_value == 0.001
    assert start.hparams["optimizer"].string_value == AWKWARD
    assert start.hparams["trainhooks/batch_size"].number_value == 2
    assert start.hparams["trainhooks/quiet"].WhichOneof("kind") == "bool_value"
    assert (
        hparams.parse_session_end_info_plugin_data(contents[hparams.SESSION_END_INFO_TAG]).status
        == 1
    )


def test_dllogger_lines(job, showcase):
    options, parameters, *rest = job.lines()
    assert [(line["step"], line["group"], line["from_step"]) for line in (options, parameters)] == [
        ("PARAMETER", "options", 1),
        ("PARAMETER", "hyperparameters", 1),
    ]
    assert options["data"]["max_steps"] == 4
    assert parameters["data"] == {"learning_rate": 0.001, "optimizer": AWKWARD}
    assert list(rest[0]) == ["timestamp", "elapsedtime", "datetime", "type", "metric", "metadata"]
    assert (rest[0]["metric"], rest[0]["metadata"]) == ("loss", {"unit": "nat", "format": ":.3f"})

    logs = [line for line in rest if line["type"] == "LOG"]
    assert [line["step"] for line in logs] == [[0, 1], [0, 2], [0], [1, 3], [1, 4], [1], []]
    assert list(logs[0]) == ["timestamp", "datetime", "elapsedtime", "type", "step", "data"]
    assert job.curve("loss")[2] == (3, 1 / 3)
    assert [value for _, value in job.curve(AWKWARD)] == ["NaN", "Infinity", "-Infinity", 1e-5]
    assert logs[-1]["data"].keys() >= {"perf/samples_per_sec", "perf/step_ms", "perf/step_ms_p99"}
    for line in job.lines():
        assert line["datetime"].endswith("+05:30")
        assert datetime.fromisoformat(line["datetime"]).timestamp() == pytest.approx(
            float(line["timestamp"]), abs=1e-5
        )


def test_names_and_samples_reach_the_console_as_text(showcase):
    assert "\x1b" not in showcase.err
    assert (
        r"<b>\x1b[31m\né🔥" in showcase.err and r"prediction: ```\n<script>\x1b[2J" in showcase.err
    )
    assert "loss 0.250 nat" in showcase.err


@pytest.mark.parametrize("language", ["de_DE", "ps_AF"])
def test_the_hosts_locale_changes_no_number(job, png, tmp_path, language):
    subprocess.run(["localedef", "-i", language, "-f", "UTF-8", tmp_path / language], check=True)
    variables = {"LOCPATH": tmp_path, "LC_ALL": language}
    assert job.run(png, program="tests/showcase", env=variables).out != "0.5\n"
    assert job.curve("loss")[1] == (2, 0.5)
    assert job.lines()[0]["data"]["min_delta"] == 0.1
    assert job.status()["best_score"] == 0.25
    assert "(eval/loss 0.25)" in job.run(png, program="tests/showcase", env=variables).err


def test_status_follows_the_run(job):
    launch = job.start("step_us=2000", checkpoint_every=50, eval_every=50, log_every="never")
    first = wait_for(lambda: job.status().get("latest_checkpoint") and job.status())
    assert first["state"] == "running" and first["pid"] == launch.process.pid
    wait_for(lambda: job.status()["step"] > first["step"] and job.status()["samples_per_sec"])
    launch.process.terminate()
    step = launch.wait(75).endings()[0][0]
    last = job.status()
    assert (last["state"], last["reason"], last["step"]) == ("stopped", "SIGTERM", step)
    assert job.folder / last["latest_checkpoint"] == job.checkpoint(step)
    assert (job.folder / last["best_checkpoint"] / "manifest.json").exists()


def test_status_gives_the_reason_for_a_failure(job):
    launch = job.run("do=nan", "at=3", code=1, quiet=1)
    assert job.status()["state"] == "failed" and job.status()["latest_checkpoint"] is None
    assert re.fullmatch(rf".*trainhooks: error: {re.escape(job.status()['reason'])}\n", launch.err)
    assert job.curve("loss")[-1] == (3, "NaN")


def test_values_reach_the_file_while_the_next_step_is_still_running(job):
    launch = job.start("do=hang", "at=4")
    wait_for(lambda: "hanging" in launch.out and (job.folder / "dllogger.json").exists())
    wait_for(lambda: '"step": [0, 3]' in (job.folder / "dllogger.json").read_text())
    launch.kill()
