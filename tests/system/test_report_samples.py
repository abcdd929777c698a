"""The samples in trainhooks report."""

import html
import re

import pytest
from jobs import trainhooks
from loaders import LOADERS

import trainhooks as library

MARKDOWN = "**target:**\n\n```\n---\n<b>é"


def samples_in_report(folder):
    page = trainhooks("report", folder, "-o", "-").stdout
    return re.search(r"<h2>Samples</h2>.*?</b> (.*?)</div>", page, re.DOTALL)[1]


def parts_of(section):
    return [
        {
            label: html.unescape(text)
            for label, text in re.findall("<dt>(.*?)</dt><dd>([^<]*)", each)
        }
        for each in section.split("<dl>")[1:]
    ]


def open_run(folder, **options):
    return library.Run(folder, keep_random=False, quiet=True, **options)


@pytest.fixture
def sampled(tmp_path):
    with open_run(tmp_path / "run", max_steps=3) as run:
        run.add_sink(lambda record: None)
        for step in run:
            run.log(loss=step)
            run.sample(MARKDOWN, "", f"step {step}")
            run.sample(None, None, "alone")
    return tmp_path / "run"


def test_the_last_samples_are_shown_part_by_part(sampled):
    section = samples_in_report(sampled)
    assert "at step 3" in section
    assert parts_of(section) == [
        {"input": MARKDOWN, "target": "", "prediction": "step 3"},
        {"prediction": "alone"},
    ]


@pytest.mark.parametrize("load", LOADERS)
def test_tensorboard_reads_past_samples(sampled, load):
    assert load(sampled)["loss"] == [(1, 1), (2, 2), (3, 3)]


def test_a_resume_drops_the_samples_of_the_steps_that_it_redoes(tmp_path):
    with pytest.raises(KeyError), open_run(tmp_path, max_steps=5, checkpoint_every=2) as run:
        for step in run:
            if step == 4:
                raise KeyError
            run.sample(None, None, f"step {step}")
    assert parts_of(samples_in_report(tmp_path)) == [{"prediction": "step 3"}]
    with open_run(tmp_path, max_steps=5, checkpoint_every=2) as run:
        assert list(run) == [3, 4, 5]
    assert parts_of(samples_in_report(tmp_path)) == [{"prediction": "step 2"}]


def test_samples_that_are_only_text_are_shown_whole(tmp_path):
    """Earlier releases wrote just this event."""
    text = MARKDOWN * 5000
    with open_run(tmp_path, max_steps=2) as run:
        for step in run:
            if step == 1:
                run.sample("earlier", None, None)
            else:
                run.text("samples", text)
    section = samples_in_report(tmp_path)
    assert html.unescape(re.search("<pre>([^<]*)</pre>", section)[1]) == text
    assert "earlier" not in section


def test_long_samples_are_cut_short(tmp_path):
    with open_run(tmp_path, max_steps=1) as run:
        for _ in run:
            for _ in range(10):
                run.sample("x" * 100_000, "y", "z")
    section = samples_in_report(tmp_path)
    assert "x...</dd>" in section and len(section) < 40_000
