"""Sharded models and optimisers on gloo ranks, and what comes out of their checkpoints."""

import json
import re
import shutil

import pytest
import torch
from forked_ranks import SHARDED_TRAINER, Ranks
from jobs import Job, trainhooks
from safetensors.torch import load_file
from torch.distributed import checkpoint

import trainhooks as package

pytestmark = pytest.mark.release_build


def train(job, ranks, *settings, code=None, **options):
    code = (75 if "stop_at" in options else 0) if code is None else code
    options = {"max_steps": 5, "checkpoint_every": 1} | options
    with Ranks(job, ranks, *settings, program=SHARDED_TRAINER, **options) as launch:
        return launch.wait(code)


def state(job, moment):
    return torch.load(f"{job.folder}.{moment}")


def assert_equal(left, right):
    assert left.keys() == right.keys() and left
    for name, each in left.items():
        assert each.dtype == right[name].dtype and torch.equal(each, right[name]), name


def copy_of(job, name):
    other = Job(job.folder.with_name(name))
    shutil.copytree(job.folder, other.folder)
    return other


def samples_in(launch):
    return [each for text in re.findall(r"takes (.*)", launch.err) for each in json.loads(text)]


@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (2, "kind=fsdp width=99 frozen=1"),
        (2, "kind=fsdp accumulate=2"),
        (2, "kind=fsdp accumulate=2 unless_updating=set_requires_gradient_sync"),
        (4, "kind=2d accumulate=2 unless_updating=set_requires_gradient_sync"),
        (4, "kind=hsdp accumulate=2 unless_updating=set_requires_all_reduce"),
        (2, "kind=fsdp sums=1"),
        (2, "kind=tp"),
        (4, "kind=2d"),
        (4, "kind=hsdp"),
        (2, "kind=zero width=99"),
    ],
)
def test_a_sharded_run_resumes_exactly(job, twin, ranks, settings):
    train(job, ranks, *settings.split(), stop_at=3)
    weights = {name: each for name, each in state(job, "last").items() if "/" not in name}
    assert_equal(package.load_weights(job.folder), weights)
    assert "warning" not in train(job, ranks, *settings.split()).err
    train(twin, ranks, *settings.split())
    assert_equal(state(job, "last"), state(twin, "last"))
    assert job.curves() == twin.curves()


def test_any_other_number_of_ranks_goes_on_with_the_same_state_and_the_samples_that_are_left(job):
    used = samples_in(train(job, 2, stop_at=2))
    for ranks, kind in [(1, "plain"), (3, "fsdp"), (4, "2d"), (3, "zero")]:
        other = copy_of(job, f"on-{ranks}-{kind}")
        launch = train(other, ranks, f"kind={kind}")
        assert_equal(state(other, "first"), state(job, "last"))
        assert sorted(used + samples_in(launch)) == list(range(60))
        assert launch.err.count("derived anew") == 1


@pytest.mark.parametrize(("ranks", "kind"), [(1, "plain"), (2, "zero"), (2, "ddp")])
def test_a_model_that_was_not_sharded_goes_on_as_one_that_is(job, ranks, kind):
    train(job, ranks, f"kind={kind}", "width=300", stop_at=2)
    before = state(job, "last")
    sizes = [each.stat().st_size for each in job.checkpoint(2).glob("*.safetensors")]
    total = sum(each.nbytes for each in before.values())
    assert sum(sizes) < 1.05 * total and max(sizes) < 1.1 * total / ranks
    train(job, 3, "kind=fsdp", "width=300")
    assert_equal(state(job, "first"), before)


@pytest.mark.parametrize(("ranks", "kind"), [(1, "plain"), (2, "fsdp")])
def test_an_object_that_holds_the_model_and_its_optimiser_gets_sharded_moments(job, ranks, kind):
    train(job, ranks, f"kind={kind}", "wrapped=1", stop_at=2)
    before = state(job, "last")
    train(job, 2, "wrapped=1")
    assert_equal(state(job, "first"), before)


def test_a_replicated_dtensor_is_logged_and_a_shard_is_refused_with_the_remedy(job, twin):
    train(job, 2, "clips=1", max_steps=1)
    assert '"norm"' in (job.folder / "dllogger.json").read_text()
    assert "full_tensor() on every rank" in train(twin, 2, "logs_shard=1", code=1).err


def test_sharded_weights_come_out_whole_for_other_readers(job, twin, tmp_path):
    train(job, 4, "kind=2d", "frozen=1", stop_at=2)
    weights = {name: each for name, each in state(job, "last").items() if "/" not in name}
    trainhooks("weights", job.folder, "-o", tmp_path / "model.safetensors")
    assert_equal(load_file(tmp_path / "model.safetensors"), weights)
    theirs = {f"model/{name}": torch.zeros_like(each) for name, each in weights.items()}
    reader = checkpoint.HuggingFaceStorageReader(str(job.checkpoint(2)))
    checkpoint.load(theirs, storage_reader=reader, no_dist=True)
    assert_equal({name.removeprefix("model/"): each for name, each in theirs.items()}, weights)
    for source in (job.folder, tmp_path / "model.safetensors"):
        train(twin, 3, "kind=fsdp", weights_from=source, max_steps=1)
        assert_equal(state(twin, "first"), weights)
        shutil.rmtree(twin.folder)


def test_a_base_that_was_not_kept_is_known_again_however_it_is_sharded(job, twin):
    train(twin, 1, "kind=plain", max_steps=1)
    options = {"keep_frozen": "False", "weights_from": twin.folder}
    train(job, 2, "frozen=1", stop_at=2, **options)
    before = state(job, "last")
    assert not list(job.checkpoint(2).glob("frozen*")) and "0.weight" in before
    assert "0.weight" not in package.load_weights(job.folder)
    launch = train(job, 3, "frozen=1", keep_frozen="False", code=1)
    assert 'another base model: the frozen tensor "model/0.' in launch.err
    train(job, 3, "frozen=1", **options)
    assert_equal(state(job, "first"), before)
