"""What run.keep takes, and the data's order."""

import collections
import copy
import math
import random
import shutil
import subprocess

import numpy
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import trainhooks

pytestmark = pytest.mark.release_build


def take_steps(job, last, **objects):
    with trainhooks.Run(job.folder, max_steps=last, quiet=True) as run:
        run.keep(**objects)
        list(run)


def same(left, right):
    if isinstance(left, torch.Tensor):
        return (
            left.dtype == right.dtype
            and left.shape == right.shape
            and left.tolist() == right.tolist()
        )
    if isinstance(left, numpy.ndarray | numpy.generic):
        return (
            type(left) is type(right)
            and left.dtype == right.dtype
            and numpy.array_equal(left, right)
        )
    if isinstance(left, dict):
        return type(left) is type(right) and same(list(left.items()), list(right.items()))
    if isinstance(left, list | tuple):
        return type(left) is type(right) and len(left) == len(right) and all(map(same, left, right))
    return type(left) is type(right) and repr(left) == repr(right)


class Box:
    def __init__(self, content=None):
        self.content = content

    def state_dict(self):
        return self.content

    def load_state_dict(self, content):
        self.content = content


def test_nested_state_comes_back_with_its_types(job):
    content = {
        "plain": [
            None,
            True,
            2**100,
            0.1,
            math.inf,
            math.nan,
            -0.0,
            "é\0\ud800",
            b"\xff",
            (1, (2,)),
            {3},
        ],
        1: torch.tensor(5),
        "1": torch.arange(6).view(2, 3).t(),
        (2, "b"): torch.empty(0, 2),
        "counter": collections.Counter({4: 1}),
        "ordered": collections.OrderedDict(z=1, a=2),
        "numpy": [numpy.float32(0.1), numpy.arange(4)[::2], numpy.array(True), numpy.zeros((0, 2))],
        "rare": [
            torch.bfloat16,
            torch.device("cpu"),
            collections.deque([1], 3),
            torch.tensor([1j]).conj(),
        ],
        ".structure": torch.ones(2, dtype=torch.float8_e4m3fn),
        "looks tagged": ["tensor", "x", "cpu"],
    }
    take_steps(job, 1, box=Box(content), empty=Box())
    restored, empty = Box(), Box(1)
    take_steps(job, 1, box=restored, empty=empty)
    assert same(content, restored.content) and empty.content is None


def test_arrays_tensors_and_generators_are_restored_in_place(job):
    def make(seed):
        generators = {
            "numpy": numpy.random.default_rng(seed),
            "legacy": numpy.random.RandomState(seed),
        }
        generators |= {"python": random.Random(seed), "torch": torch.Generator().manual_seed(seed)}
        array = numpy.asfortranarray(generators["numpy"].random((2, 3)))
        return generators | {"array": array, "tensor": nn.Parameter(torch.full((4,), seed / 1))}

    def draw(kept):
        values = [kept[name].random() for name in ("numpy", "legacy", "python")]
        return [*values, torch.rand(1, generator=kept["torch"]), kept["array"], kept["tensor"]]

    saved, restored = make(1), make(2)
    take_steps(job, 1, **saved)
    take_steps(job, 1, **restored)
    assert same(draw(saved), draw(restored))
    assert numpy.array_equal(
        trainhooks.load_weights(job.folder, "array", framework="numpy"), saved["array"]
    )


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.convolution = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm1d(4)
        self.vocabulary = ["a"]

    def get_extra_state(self):
        return {"words": self.vocabulary, "counts": torch.ones(1)}

    def set_extra_state(self, state):
        self.vocabulary = state["words"]


def test_a_module_is_the_same_however_it_is_wrapped(job):
    saved, restored, bare = (Tied().bfloat16() for _ in range(3))
    saved.vocabulary = ["b", "c"]
    expected = copy.deepcopy(saved.state_dict())
    saved.norm = torch.compile(saved.norm, backend="eager")
    take_steps(job, 1, model=torch.compile(nn.DataParallel(saved), backend="eager"))
    take_steps(job, 1, model=restored)
    bare.load_state_dict(trainhooks.load_weights(job.checkpoint(1)))
    assert same(expected, restored.state_dict()) and same(expected, bare.state_dict())
    assert restored.head.weight is restored.embed.weight
    assert same(
        load_file(job.checkpoint(1) / "state.safetensors")["model/embed.weight"],
        expected["embed.weight"],
    )


def test_late_optimiser_state_and_a_scaler(job, twin):
    def train(each, last):
        torch.manual_seed(0)
        model = nn.Linear(2, 1)
        optimizer, scaler = (
            torch.optim.Adam(model.parameters()),
            torch.amp.GradScaler("cpu", growth_interval=2),
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
        with trainhooks.Run(each.folder, max_steps=last, seed=0) as run:
            run.keep(model=model, optimizer=optimizer, scaler=scaler, schedule=schedule)
            for _ in run:
                scaler.scale(model(torch.randn(2)).sum()).backward()
                scaler.step(optimizer)
                scaler.update()
                schedule.step()
                optimizer.zero_grad()

    train(twin, 7)
    train(job, 3)
    train(job, 7)
    assert job.state() == twin.state()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Box({"a": [object()]}), '"x/a/0" is a object'),
        (Box({"f": math.sin}), '"x/f" is a builtin_function'),
        (torch.empty(2, device="meta"), '"x" is on the meta device'),
        (numpy.array(["text"]), '"x" is of type str'),
        ((1, 2), "can't be restored in place"),
    ],
)
def test_what_cannot_be_stored_is_named_at_once(job, value, message):
    with trainhooks.Run(job.folder) as run, pytest.raises(trainhooks.Error, match=message):
        run.keep(x=value)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (nn.Linear(2, 4), r'"model/weight" is F32 \[3, 2\] in the checkpoint, and F32 \[4, 2\]'),
        (nn.Linear(2, 3).half(), "F16"),
        (nn.Linear(2, 3, bias=False), 'the module has no tensor "model/bias"'),
        (nn.Sequential(nn.Linear(2, 3)), 'the checkpoint has no tensor "model/0.weight"'),
    ],
)
def test_a_changed_model_names_the_file_and_the_tensor(job, changed, message):
    take_steps(job, 1, model=nn.Linear(2, 3))
    before = job.files()
    with pytest.raises(trainhooks.Error, match=f"state.safetensors.*{message}"):
        take_steps(job, 2, model=changed)
    assert job.files() == before


def test_fine_tuning_and_reading_the_best(job, twin):
    base = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4))
    with trainhooks.Run(twin.folder, max_steps=3, best_metric="max:score") as run:
        run.keep(model=base, optimizer=torch.optim.SGD(base.parameters(), lr=5))
        for step in run:
            base[0].bias.data.fill_(step)
            run.log(score=step % 3)
    tuned = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 9))
    optimizer = torch.optim.SGD(tuned.parameters(), lr=0.1)
    with trainhooks.Run(job.folder, weights_from=twin.folder, weights_skip="model/1.*") as run:
        run.keep(model=tuned, optimizer=optimizer)
        assert run.restore() == 0
    assert tuned[0].bias[0] == 3 and optimizer.param_groups[0]["lr"] == 0.1
    with trainhooks.Run(twin.folder, read_only=True, start_from="best") as run:
        run.keep(model=base)
        assert run.restore() == 2 and base[0].bias[0] == 2
    assert trainhooks.load_weights(twin.folder, best=True)["0.bias"][0] == 2
    with pytest.raises(trainhooks.Error, match='nothing named "net"'):
        trainhooks.load_weights(twin.folder, "net")


def test_load_weights_verifies(job):
    take_steps(job, 1, model=nn.Linear(2, 3))
    path = job.checkpoint(1) / "state.safetensors"
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    with pytest.raises(trainhooks.Error, match="does not match its checksum"):
        trainhooks.load_weights(job.folder)


def test_a_seed_seeds_and_no_seed_leaves_alone(job, twin):
    def first_draws(folder, **options):
        with trainhooks.Run(folder, **options):
            return random.random(), numpy.random.rand(), torch.rand(1).item()

    assert first_draws(job.folder, seed=0) == first_draws(twin.folder, seed=0)
    assert not set(first_draws(job.folder)) & set(first_draws(twin.folder))


def test_a_plain_data_loader_resumes_in_mid_epoch(job):
    seen = []
    for last in (2, 6):
        with trainhooks.Run(
            job.folder, max_steps=last, dataset_size=10, batch_size=4, warmup_steps=0
        ) as run:
            loader = torch.utils.data.DataLoader(range(10), batch_sampler=run.batch_sampler())
            seen += [batch.tolist() for _, batch in zip(run, loader, strict=True)]
    assert [len(batch) for batch in seen] == [4, 4, 2] * 2 and seen[:3] != seen[3:]
    assert sorted(index for batch in seen[:3] for index in batch) == list(range(10))
    step = job.records(2)[2]["data"]
    assert step["perf/samples_per_sec"] * step["perf/step_ms"] == pytest.approx(2000)


class Holder:
    def __init__(self, value):
        self.value = value

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


def test_a_defaultdict_keeps_its_default_or_is_refused(job):
    take_steps(job, 1, counts=Holder(collections.defaultdict(int, a=2)))
    take_steps(job, 2, counts=(restored := Holder({})))
    assert (restored.value["a"], restored.value["b"]) == (2, 0)
    with pytest.raises(trainhooks.Error, match="counts/value"):
        take_steps(job, 3, counts=Holder(collections.defaultdict(lambda: 1)))


def has_nvidia_gpu():
    """Asks the driver, since a PyTorch without CUDA sees no GPU."""
    listing = shutil.which("nvidia-smi") and subprocess.run(
        ["nvidia-smi", "-L"], capture_output=True
    )
    return bool(listing and listing.stdout.startswith(b"GPU"))


@pytest.mark.skipif(not has_nvidia_gpu(), reason="needs a GPU")
def test_a_model_on_a_gpu_resumes_exactly(job, twin):
    assert torch.cuda.is_available(), "this PyTorch can't use the GPU; scripts/test installs one"

    def train(each, last):
        with trainhooks.Run(each.folder, max_steps=last, seed=1, log_every=2) as run:
            model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5)).cuda().bfloat16()
            optimizer = torch.optim.AdamW(model.parameters())
            run.keep(model=model, optimizer=optimizer)
            for _ in run:
                loss = model(torch.randn(4, 8, device="cuda").bfloat16()).square().mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                run.log(loss=loss)

    train(job, 4)
    train(job, 10)
    train(twin, 10)
    assert job.state() == twin.state() and job.curve("loss") == twin.curve("loss")


def test_a_type_that_only_c_can_load_is_named(job):
    job.run(0, program="tests/dtypes")
    with pytest.raises(trainhooks.Error, match="is F4, which only the C library can load"):
        trainhooks.load_weights(job.folder, "type20")
