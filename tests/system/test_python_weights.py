"""weights_from: files that others wrote, and copies of the weights that it replaces."""

import copy
import sys

import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.optim.swa_utils import AveragedModel

import trainhooks

pytestmark = pytest.mark.release_build


def build():
    norms = [nn.LayerNorm(4), nn.BatchNorm1d(4), nn.BatchNorm1d(4)]
    model = nn.Sequential(nn.Embedding(5, 4), *norms, nn.Linear(4, 5), nn.PReLU())
    model.register_buffer("positions", torch.arange(4.0))
    model[4].weight = model[0].weight
    return model


@pytest.fixture
def source():
    model = build()
    for tensor in model.state_dict().values():
        tensor.copy_(torch.randn(tensor.shape).bfloat16())
    return model


@pytest.fixture(params=["file", "run"])
def path(request, source, twin, tmp_path):
    if request.param == "file":
        save_model(source, tmp_path / "weights.safetensors")
        return tmp_path / "weights.safetensors"
    with trainhooks.Run(twin.folder, max_steps=1) as run:
        run.keep(model=source)
        list(run)
    return twin.folder


def start(job, path, skip=None, **objects):
    with trainhooks.Run(job.folder, max_steps=1, weights_from=path, weights_skip=skip) as run:
        run.keep(**objects)
        list(run)


def flat(weights):
    return parameters_to_vector(weights).float().tolist()


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod.", "model/"])
def test_a_published_file(job, tmp_path, source, prefix):
    state = {prefix + name: each for name, each in source.bfloat16().state_dict().items()}
    del state[f"{prefix}0.weight"]
    save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    model, other = build(), nn.Linear(2, 2)
    start(job, tmp_path, "other/*", other=other, model=model, loss=nn.MSELoss())
    assert flat(model.state_dict().values()) == flat(source.state_dict().values())
    assert model[4].weight is model[0].weight and model[0].weight.dtype == torch.float32


def test_a_new_head_must_be_named(job, path, source):
    model = build()
    model[4] = nn.Linear(4, 9)
    before = flat(model.parameters())
    with pytest.raises(trainhooks.Error, match=r'"model/4\.\w+".* weights_skip'):
        start(job, path, model=model)
    assert flat(model.parameters()) == before
    start(job, path, "model/4.*", model=model)
    assert model[0].weight.equal(source[0].weight)


def test_a_second_model_must_be_named(job, path, source):
    model, critic = build(), build()
    before = flat(critic.parameters())
    with pytest.raises(trainhooks.Error, match=r'"critic.*weights_skip'):
        start(job, path, model=model, critic=critic)
    start(job, path, "critic", model=model, critic=critic)
    assert flat(model.parameters()) == flat(source.parameters())
    assert flat(critic.parameters()) == before


class Shadows:
    def __init__(self, tensors):
        self.tensors = [each.detach().clone() for each in tensors]

    def state_dict(self):
        return {"shadows": [each.clone() for each in self.tensors]}

    def load_state_dict(self, state):
        self.tensors = state["shadows"]


def test_copies_follow_the_weights(job, path, source):
    model = build().bfloat16()
    target, average = copy.deepcopy(model), AveragedModel(model)
    shadows, vector = Shadows(model.parameters()), parameters_to_vector(model.parameters()).detach()
    masters = [each.detach().float().requires_grad_() for each in model.parameters()]
    optimizer = torch.optim.Adagrad(masters)
    counts = Shadows([torch.zeros(4)])
    objects = {"model": model, "target": target, "average": average, "vector": vector}
    start(job, path, shadows=shadows, optimizer=optimizer, counts=counts, **objects)
    for weights in (target.parameters(), average.parameters(), shadows.tensors, masters, [vector]):
        assert flat(weights) == flat(source.parameters())
    assert target[2].running_var.equal(source[2].running_var.bfloat16())
    assert not counts.tensors[0].any()
    assert not any(state["sum"].any() for state in optimizer.state.values())


def test_a_copy_that_cannot_be_matched_is_refused(job, path):
    model = build()
    with pytest.raises(trainhooks.Error, match=r'"ema/shadows/1".*before you make the copy'):
        start(job, path, model=model, ema=Shadows([model[0].weight, model[2].weight]))


def test_a_coarser_copy_that_is_kept_first_costs_the_model_nothing(job, tmp_path):
    source, model = nn.Linear(4, 4), nn.Linear(4, 4)
    save_model(source, tmp_path / "model.safetensors")
    start(job, tmp_path, target=(target := copy.deepcopy(model).bfloat16()), model=model)
    assert model.weight.equal(source.weight) and target.weight.equal(source.weight.bfloat16())


def test_weights_that_nothing_takes_are_an_error(job, path):
    with pytest.raises(trainhooks.Error, match="would load nothing"):
        start(job, path, hidden=Shadows(build().parameters()))


def test_a_file_may_lack_the_counts_of_batch_norms(job, tmp_path, source):
    state = {name: each.clone() for name, each in source.state_dict().items() if "num_" not in name}
    save_file(state, tmp_path / "model.safetensors")
    start(job, tmp_path, model=(model := build()))
    assert model[2].running_var.equal(source[2].running_var)


ARRAYS = """
import sys, numpy, trainhooks
if sys.argv[2] == "with torch":
    import torch

class Average:
    def state_dict(self):
        return vars(self)
    def load_state_dict(self, state):
        vars(self).update(state)

weights, average = numpy.array([0.1, 0.2, 0.3]), Average()
average.weights, average.speed = weights.astype("float32"), numpy.zeros(3)
with trainhooks.Run(max_steps=1, weights_from=sys.argv[1]) as run:
    run.keep(weights=weights, average=average)
    list(run)
assert weights.tolist() == average.weights.tolist() == [4, 5, 6] and not average.speed.any()
"""


@pytest.mark.parametrize("company", ["alone", "with torch"])
def test_an_array_takes_another_type_and_its_copies_follow(job, tmp_path, company):
    save_file({"weights": torch.tensor([4, 5, 6]).half()}, tmp_path / "model.safetensors")
    job.spawn([sys.executable, "-c", ARRAYS, tmp_path, company]).wait(0)
