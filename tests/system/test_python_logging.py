"""Logging what people have: nested dicts, images of every kind, and whole configurations."""

import argparse
import dataclasses
import io

import numpy
import pytest
import torch
from loaders import accumulator
from matplotlib.figure import Figure
from PIL import Image

import trainhooks

pytestmark = pytest.mark.release_build


def test_nested_dicts_and_whole_configurations(job):
    @dataclasses.dataclass
    class Model:
        width: int = 8

    with trainhooks.Run(job.folder, max_steps=1) as run:
        run.parameters(argparse.Namespace(lr=0.1, model=Model()), Model(4), {"a": "b"}, lr=0.2)
        with pytest.raises(TypeError, match="a float without a name"):
            run.parameters(0.1)
        for _ in run:
            run.log({"loss": 1, "top": {1: torch.tensor(0.5), "k": {"five": 2}}}, norm={"w": 3})
    assert job.lines()[1]["data"] == {"lr": 0.2, "model.width": 8, "width": 4, "a": "b"}
    expected = {"loss": 1, "top/1": 0.5, "top/k/five": 2, "norm/w": 3}
    assert job.records(2)[0]["data"].items() >= expected.items()


def test_images_of_every_kind(job):
    colours = numpy.arange(3 * 5 * 3, dtype="uint8").reshape(3, 5, 3)
    grey = numpy.array([[0, 255], [51, 0]])
    cases = {
        "array": (colours, colours),
        "tensor": (torch.tensor(colours / 255, requires_grad=True).permute(2, 0, 1), colours),
        "pil": (Image.fromarray(colours), colours),
        "cmyk": (Image.fromarray(colours).convert("CMYK"), colours),
        "normalised": (torch.tensor([[[-2, 3], [-1, torch.nan]]], dtype=torch.bfloat16), grey),
        "mask": (grey > 0, 255 * (grey > 0)),
        "batch": (torch.tensor(grey).expand(2, 1, 2, 2), numpy.hstack([grey, grey])),
    }
    with trainhooks.Run(job.folder, max_steps=1) as run:
        for _ in run:
            for name, (given, _) in cases.items():
                run.image(name, given)
            run.log(loss=1, plots={"empty": Figure(figsize=(2, 1), dpi=10)})
            with pytest.raises(ValueError, match=r"'row' has the shape \[4\]"):
                run.image("row", torch.zeros(4))
            with pytest.raises(TypeError, match="'file' was given a str"):
                run.image("file", "cat.png")
    loader = accumulator(job.folder)

    def shown(name):
        return numpy.asarray(Image.open(io.BytesIO(loader.Images(name)[0].encoded_image_string)))

    for name, (_, expected) in cases.items():
        assert numpy.array_equal(shown(name), expected), name
    assert shown("plots/empty").shape == (10, 20, 4)
