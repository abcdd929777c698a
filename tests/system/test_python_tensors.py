"""Every kind of tensor comes back as it was, wherever it is kept."""

import numpy
import pytest
import torch
from torch import nn

import trainhooks

pytestmark = [pytest.mark.release_build, pytest.mark.filterwarnings("ignore::UserWarning")]


class Tagged(torch.Tensor):
    pass


def tagged(value):
    value = value.as_subclass(Tagged)
    value.unit = "metres"
    return value


def uncoalesced(value):
    return torch.sparse_coo_tensor([[1, 0, 1]], value[:3], (5, 4))


def per_channel(value):
    scales, zeros = value[:, 0].abs().double() + 0.1, torch.arange(4)
    return torch.quantize_per_channel(value, scales, zeros, 0, torch.qint8)


def nested(value, layout):
    return torch.nested.nested_tensor([value[:1], value[1:]], layout=layout)


# Each is made from a random 4 x 4 tensor.
KINDS = {
    "transposed": lambda x: x.t(),
    "channels_last": lambda x: x.view(1, 4, 2, 2).contiguous(memory_format=torch.channels_last),
    "gaps": lambda x: x[1::2, ::3],
    "expanded": lambda x: x[0].expand(3, 4),
    "overlapping": lambda x: x.flatten().unfold(0, 4, 2),
    "no dimensions": lambda x: x[0, 0],
    "empty": lambda x: x[:0],
    "ten dimensions": lambda x: x.view(2, 2, 2, 2, *[1] * 6).transpose(0, 2),
    "complex128": lambda x: torch.complex(x.double(), x.t().double()).t(),
    "empty complex128": lambda x: x[:0].to(torch.complex128),
    "complex32": lambda x: torch.view_as_complex(x.half().view(8, 2)),
    "conj": lambda x: torch.complex(x, x.t()).conj(),
    "neg": lambda x: torch.complex(x, x.t()).conj().imag,
    "float4": lambda x: x.view(torch.uint8).view(torch.float4_e2m1fn_x2),
    "bits": lambda x: x.view(torch.bits16),
    "coo": lambda x: x.relu().to_sparse(),
    "uncoalesced": uncoalesced,
    "csr": lambda x: x.relu().to_sparse_csr(),
    "csc": lambda x: x.relu().to_sparse_csc(),
    "bsr": lambda x: x.to_sparse_bsr((2, 2)),
    "bsc": lambda x: x.to_sparse_bsc((2, 2)),
    "quint8": lambda x: torch.quantize_per_tensor(x, x.abs().max().item() / 99, 100, torch.quint8),
    "qint32": lambda x: torch.quantize_per_tensor(x, 0.001, 0, torch.qint32).t(),
    "per channel": per_channel,
    "nested": lambda x: nested(x, torch.strided),
    "jagged": lambda x: nested(x, torch.jagged),
    "leaf": lambda x: x.requires_grad_(),
    "parameter": nn.Parameter,
    "subclass": tagged,
}


def make(kind, seed):
    return KINDS[kind](torch.randn(4, 4, generator=torch.Generator().manual_seed(seed)))


def facts(value):
    common = [type(value), value.dtype, value.layout, value.requires_grad]
    value = value.detach()
    if value.is_nested:
        return [*common, [each.tolist() for each in value.unbind()]]
    if value.is_quantized:
        return [
            *common,
            value.qscheme(),
            value.stride(),
            value.int_repr().tolist(),
            value.dequantize().tolist(),
        ]
    if value.is_sparse:
        return [*common, value.is_coalesced(), value._indices().tolist(), value._values().tolist()]
    if value.layout != torch.strided:
        return [*common, value.values().shape, value.to_dense().tolist()]
    is_opaque = value.dtype in (torch.bits16, torch.float4_e2m1fn_x2)
    content = value.view(torch.uint8) if is_opaque else value
    numbers = content.resolve_conj().resolve_neg().tolist()
    return [*common, value.shape, value.stride(), value.is_conj(), value.is_neg(), numbers]


class Box:
    def __init__(self, **content):
        vars(self).update(content)

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, content):
        vars(self).update(content)


def launch(job, change=lambda: None, **objects):
    """The first launch takes one step, in which it calls `change`. Later ones only restore."""
    with trainhooks.Run(job.folder, max_steps=1, quiet=True) as run:
        run.keep(**objects)
        for _ in run:
            change()
    return [torch.full((16,), 7.0) for _ in range(99)]  # takes over any memory that was freed


@pytest.mark.parametrize("kind", KINDS)
def test_a_tensor_that_appears_in_an_object(job, kind):
    saved, restored = Box(), Box()
    launch(job, lambda: setattr(saved, "value", make(kind, 1)), box=saved)
    with torch.device("meta"):
        launch(job, box=restored)
    assert facts(restored.value) == facts(make(kind, 1))
    assert kind != "subclass" or restored.value.unit == "metres"


@pytest.mark.parametrize("kind", KINDS)
def test_a_tensor_that_is_kept_itself(job, kind):
    launch(job, value=make(kind, 1))
    launch(job, value=(restored := make(kind, 2)))
    assert facts(restored) == facts(make(kind, 1))


@pytest.mark.parametrize("first", ["absent", "none", "empty", "alike"])
@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"leaf", "parameter", "nested"}))
def test_a_buffer(job, kind, first):
    saved, restored = nn.Module(), nn.Module()
    for module in (saved, restored) if first != "absent" else ():
        start = {"none": None, "empty": torch.empty(0), "alike": make(kind, 2)}[first]
        module.register_buffer("value", start)
    launch(job, lambda: saved.register_buffer("value", make(kind, 1)), model=saved)
    launch(job, model=restored)
    assert facts(restored.value) == facts(make(kind, 1))


def test_buffers_that_go_and_parameters_that_come(job):
    def change():
        saved.running_mean = None
        saved.gain = nn.Parameter(torch.full((2,), 3.0))

    saved, restored = nn.BatchNorm1d(2), nn.BatchNorm1d(2)
    launch(job, change, model=saved)
    launch(job, model=restored)
    assert restored.running_mean is None and facts(restored.gain) == facts(saved.gain)


def test_a_lazy_module_with_a_branch_that_never_ran(job):
    saved, restored = (nn.ModuleList([nn.LazyLinear(2), nn.LazyLinear(3)]) for _ in range(2))
    launch(job, lambda: saved[0](torch.ones(5)), model=saved)
    weight = restored[0].weight
    launch(job, model=restored)
    assert restored[0](torch.ones(5)).equal(saved[0](torch.ones(5)))
    assert restored[0].weight is weight and restored[1].has_uninitialized_params()


def test_a_quantized_module(job):
    saved, restored = (
        torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4))) for _ in range(2)
    )
    launch(job, model=saved)
    launch(job, model=restored)
    assert restored(torch.eye(4)).equal(saved(torch.eye(4)))


def test_what_was_one_tensor_is_one_again(job):
    def change():
        first.flat = torch.arange(6.0)
        first.tail, first.again = first.flat[2:].view(2, 2), first.flat
        second.flat = first.flat

    first, second = Box(), Box()
    launch(job, change, first=first, second=second)
    first, second = Box(), Box()
    launch(job, first=first, second=second)
    assert first.flat is first.again is second.flat
    first.flat += 1
    assert first.tail.tolist() == [[3, 4], [5, 6]]


def test_only_a_tensor_that_stayed_is_filled_in_place(job):
    def train():
        total, row = torch.zeros(2), torch.zeros(2)
        box = Box(total=total, best=row)
        launch(job, lambda: (total.add_(1), setattr(box, "best", row + 5)), box=box)
        return box.total is total, total.tolist(), box.best.tolist(), row.tolist()

    assert train() == train() == (True, [1, 1], [5, 5], [0, 0])


def test_a_module_may_keep_what_it_is_given(job):
    class Adopter(nn.Module):
        def get_extra_state(self):
            return self.value

        def set_extra_state(self, state):
            self.value = state

    saved, restored = Adopter(), Adopter()
    saved.value, restored.value = torch.arange(16.0), torch.zeros(16)
    launch(job, model=saved)
    launch(job, model=restored)
    assert restored.value.equal(torch.arange(16.0))


def test_arrays_keep_their_order_and_rare_types(job):
    array = numpy.asfortranarray(numpy.arange(6).reshape(2, 3) * 1j)
    launch(job, box=Box(array=array, deep=numpy.ones([1] * 9)), array=array)
    launch(job, box=(box := Box()), array=(own := numpy.zeros_like(array)))
    assert (box.array == array).all() and (own == array).all()
    assert box.array.flags.f_contiguous and box.deep.ndim == 9


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: {}, 'dropped "box/value"'),
        (lambda state: {"value": [state["value"][0].half()]}, r"left it F16 \[2\]"),
        (lambda state: {"value": []}, '"box/value" is of length 1'),
    ],
)
def test_a_load_that_loses_state_is_named(job, spoil, message):
    class Careless(Box):
        def load_state_dict(self, content):
            super().load_state_dict(spoil(content))

    launch(job, box=Box(value=[torch.ones(2)]))
    with pytest.raises(trainhooks.Error, match=message):
        launch(job, box=Careless())


@pytest.mark.parametrize(
    "build", [lambda n: nn.Linear(n, 2), lambda n: nn.BatchNorm1d(n, affine=False)]
)
def test_another_shape_is_refused_before_anything_changes(job, build):
    launch(job, first=torch.ones(2), model=build(2))
    with pytest.raises(trainhooks.Error, match=r"in the checkpoint, and F32 \[.*3\]"):
        launch(job, first=(first := torch.zeros(2)), model=build(3))
    assert not first.any()


def test_thousands_of_names(job):
    launch(job, **{f"t{i}": torch.tensor(i) for i in range(3000)})
    launch(job, **(restored := {f"t{i}": torch.tensor(0) for i in range(3000)}))
    assert [int(each) for each in restored.values()] == list(range(3000))


def test_arrays_that_stayed_are_filled_in_place(job):
    def train():
        flat, row = numpy.zeros(4), numpy.zeros(2)
        box, tail = Box(flat=flat, best=row), flat[2:]

        def change():
            tail[:] = 1
            box.best = row + 5

        launch(job, change, box=box)
        return box.flat is flat, tail.tolist(), box.best.tolist(), row.tolist()

    assert train() == train() == (True, [1, 1], [5, 5], [0, 0])


def test_a_new_array_has_its_axes_and_bytes_in_their_order(job):
    array = numpy.arange(24, dtype=">f4").reshape(2, 3, 4).transpose(1, 2, 0)
    launch(job, box=Box(array=array))
    launch(job, box=(box := Box()))
    assert (box.array == array).all()
    assert (box.array.strides, box.array.dtype) == (array.strides, array.dtype)


@pytest.mark.parametrize("library", [torch, numpy])
def test_a_load_may_clear_its_tensors_first(job, library):
    class Resetting(Box):
        def load_state_dict(self, content):
            self.total[:] = 0
            self.total += content["total"]

    launch(job, box=Resetting(total=library.ones(2)))
    launch(job, box=(box := Resetting(total=library.zeros(2))))
    assert box.total.tolist() == [1, 1]


def test_a_size_and_a_modules_versions_come_back(job):
    def build():
        model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4)))
        return model, Box(best=model.state_dict(), size=torch.Size([2, 3]))

    (saved, box), (restored, later) = build(), build()
    launch(job, box=box)
    launch(job, box=later)
    restored.load_state_dict(later.best)
    assert restored(torch.eye(4)).equal(saved(torch.eye(4))) and later.size.numel() == 6


@pytest.mark.parametrize("whole", [True, False])
def test_a_weight_has_the_layout_that_training_gave_it(job, whole):
    saved, restored = nn.Conv2d(3, 4, 2), nn.Conv2d(3, 4, 2)
    weight = restored.weight
    for model in saved, restored:
        kept = model if whole else model.weight
        launch(job, lambda: saved.to(memory_format=torch.channels_last), model=kept)
    assert restored.weight is weight and facts(weight) == facts(saved.weight)
