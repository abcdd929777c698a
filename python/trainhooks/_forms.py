"""Any tensor or array as dense parts that safetensors holds, and a form, in JSON, that tells how to
put them together. A contiguous CPU tensor of a common type is one part and an empty form."""

import functools
import importlib
from typing import Any

from ._core import Error
from ._shards import Shard, is_sharded, local_of, placements_of, shard_of
from ._tensors import CODES, MAX_DIMENSIONS, SavedByName, code_of, refuse, type_name
from ._values import is_tensor, loaded

Form = dict[str, Any]
Parts = dict[str, Any]  # by the suffix of their names

SPARSE_PARTS = {
    "sparse_coo": ("_indices", "_values"),
    "sparse_csr": ("crow_indices", "col_indices", "values"),
    "sparse_bsr": ("crow_indices", "col_indices", "values"),
    "sparse_csc": ("ccol_indices", "row_indices", "values"),
    "sparse_bsc": ("ccol_indices", "row_indices", "values"),
}


def torch_constant(name: str) -> Any:
    """A dtype, layout or quantisation scheme. A checkpoint can name nothing else."""
    torch = importlib.import_module("torch")
    found = vars(torch).get(name.removeprefix("torch."))
    if not isinstance(found, torch.dtype | torch.layout | torch.qscheme):
        raise Error(f"the checkpoint has a {name}, which this PyTorch lacks; use a newer one")
    return found


def is_ordinary(value: Any) -> bool:
    """A dense tensor of torch's own classes. Nearly all are, and a save's pause grows with every
    question that is asked of each."""
    torch = loaded("torch")
    return (
        torch is not None
        and type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout is torch.strided
        and not (value.is_nested or value.is_quantized or value.is_meta)
    )


def is_lazy(value: Any) -> bool:
    return is_tensor(value) and bool(loaded("torch").nn.parameter.is_lazy(value))


def is_dense(value: Any) -> bool:
    """Whether it is a tensor whose elements lie in one storage, by its strides."""
    return is_ordinary(value) or (
        is_tensor(value)
        and value.layout == loaded("torch").strided
        and not (is_lazy(value) or value.is_nested or value.is_quantized or is_sharded(value))
    )


def describe(value: Any) -> str:
    """What must agree for one value to fit in another, such as "F32 [3, 2]"."""
    if is_ordinary(value):
        return f"{code_of(value)} {list(value.shape)}"
    if is_lazy(value):
        return "without a shape"
    if is_tensor(value) and value.is_nested:
        return f"nested {code_of(value)} {[list(each.shape) for each in value.unbind()]}"
    layout = str(getattr(value, "layout", "")).removeprefix("torch.").removeprefix("strided")
    return f"{layout} {code_of(value)} {list(value.shape)}".lstrip()


# Taking apart


def dense_parts(where: str, value: Any) -> tuple[Parts, Form]:
    form: Form = {}
    if type_name(value) not in CODES:
        form = {"dtype": type_name(value), "shape": list(value.shape)}
        if is_tensor(value):
            whole = value.detach().resolve_conj().resolve_neg().contiguous().reshape(-1)
            value = whole.as_strided(whole.shape, (1,)).view(loaded("torch").uint8)
        elif type_name(value) == "complex128":
            value = value.astype("=c16").ravel().view("uint8")
        else:
            raise refuse(where, f"of type {type_name(value)}")
    elif value.ndim > MAX_DIMENSIONS:
        form, value = {"shape": list(value.shape)}, value.reshape(-1)
    return {"": value}, form


def sparse_pieces(value: Any) -> tuple[list[Any], Form]:
    layout = str(value.layout).removeprefix("torch.")
    form = {"kind": layout, "size": list(value.shape)}
    if layout == "sparse_coo":
        form["coalesced"] = value.is_coalesced()
    return [getattr(value, part)() for part in SPARSE_PARTS[layout]], form


def quantized_pieces(value: Any) -> tuple[list[Any], Form]:
    torch = loaded("torch")
    form = {"kind": "quantized", "type": type_name(value), "size": list(value.shape)}
    if value.qscheme() == torch.per_tensor_affine:
        return [value.int_repr()], form | {"scale": value.q_scale(), "zero": value.q_zero_point()}
    pieces = [value.int_repr(), value.q_per_channel_scales(), value.q_per_channel_zero_points()]
    return pieces, form | {"axis": value.q_per_channel_axis()}


def nested_pieces(value: Any) -> tuple[list[Any], Form]:
    if value.layout == loaded("torch").strided:
        return list(value.unbind()), {"kind": "nested"}
    pieces = [value.values(), value.offsets(), value.lengths()]
    form = {"kind": "jagged", "axis": value._ragged_idx}
    return [each for each in pieces if each is not None], form


def pieces_of(value: Any) -> tuple[list[Any], Form]:
    if value.is_nested:
        return nested_pieces(value)
    return quantized_pieces(value) if value.is_quantized else sparse_pieces(value)


def check_storable(where: str, value: Any) -> None:
    if type(value).__name__ == "ShardedTensor":
        raise Error(f'"{where}" is a ShardedTensor, which PyTorch has deprecated; use a DTensor')
    if value.is_meta:
        raise Error(f'"{where}" is on the meta device and has no values; move it before keeping it')
    own_dispatch = type(value).__torch_dispatch__ is not loaded("torch").Tensor.__torch_dispatch__
    if value.is_mkldnn or (own_dispatch and not value.is_nested and not value.data_ptr()):
        raise refuse(where, f"a {type(value).__name__} that has no elements of its own")


def sharded_parts(where: str, value: Any) -> tuple[Parts, Form]:
    shard = shard_of(value)
    parts, form = take_apart(where, shard.local)
    if form:
        raise refuse(where, f"a DTensor of {describe(shard.local)}")
    return {"": Shard(parts[""], shard.whole, shard.offset)}, {}


def take_apart(where: str, value: Any) -> tuple[Parts, Form]:
    """Raises for what can't be stored. The form has only what the values need; see `traits`."""
    if is_ordinary(value):
        return dense_parts(where, value)
    if is_sharded(value):
        return sharded_parts(where, value)
    if is_lazy(value):
        return {}, {"kind": "lazy"}
    if is_tensor(value):
        check_storable(where, value)
    elif hasattr(value, "mask"):
        raise refuse(where, "a masked array")
    if is_dense(value) or not is_tensor(value):
        return dense_parts(where, value)
    pieces, form = pieces_of(value.detach())
    apart = [dense_parts(where, piece) for piece in pieces]
    form["pieces"] = [each for _, each in apart]
    return {f":{i}": parts[""] for i, (parts, _) in enumerate(apart)}, form


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


@functools.lru_cache(maxsize=4096)
def usual_strides(shape: tuple[int, ...]) -> Any:
    return loaded("torch").empty(shape, device="meta").stride()


def slowest_first(strides: Any) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def array_traits(value: Any) -> Form:
    form: Form = {} if value.flags.c_contiguous else {"order": slowest_first(value.strides)}
    return form if value.dtype.isnative else form | {"swapped": True}


def traits(value: Any) -> Form:
    """What a tensor that is made anew needs beside its values. One filled in place has its own."""
    torch = loaded("torch")
    form: Form = {}
    if is_sharded(value):  # only what is the same on all ranks
        form = {"placements": placements_of(value)} | (
            {} if value.is_cpu else {"device": value.device.type}
        )
        return form | {"requires_grad": True} if value.requires_grad else form
    if not is_ordinary(value):
        if not is_tensor(value):
            return array_traits(value)
        if is_lazy(value):
            return {}
        if is_dense(value):
            form["class"] = class_name(type(value))
    if not value.is_cpu:
        # A rank's own GPU has no index here, so that each rank takes shared state to its own.
        is_current = value.is_cuda and value.device.index == torch.cuda.current_device()
        form["device"] = "cuda" if is_current else str(value.device)
    has_strides = value.layout is torch.strided and not value.is_nested
    if has_strides and value.stride() != usual_strides(value.shape):
        form["strides"] = list(value.stride())
    if value.is_conj():
        form["conj"] = True
    if value.is_neg():
        form["neg"] = True
    if value.requires_grad:
        form["requires_grad"] = True
    if type(value) is torch.nn.Parameter:
        form["parameter"] = True
    return form


# Putting together


def part_names(name: str, form: Form) -> list[str]:
    return [f"{name}:{i}" for i in range(len(form.get("pieces", ())))] if "kind" in form else [name]


def lent_array(name: str, form: Form, saved: SavedByName) -> Any:
    if "kind" in form:
        raise Error(f"NumPy has no array like the {form['kind']} tensor {name!r}; use torch")
    array = saved[name].as_array()
    array = array.view("complex128") if form.get("dtype") == "complex128" else array
    return array.reshape(form["shape"]) if "shape" in form else array


def new_array(name: str, form: Form, saved: SavedByName) -> Any:
    """As it was saved, in memory of its own."""
    array = lent_array(name, form, saved)
    if saved[name].is_new:
        return array
    order = form.get("order", list(range(array.ndim)))
    dtype = array.dtype.newbyteorder() if form.get("swapped") else array.dtype
    return array.transpose(order).astype(dtype, "C").transpose(inverse(order))


def with_integers(quantized: Any, integers: Any) -> Any:
    memory = integers.new_empty(0).set_(quantized.untyped_storage())
    memory[: integers.numel()] = integers.reshape(-1)
    return quantized


def quantized_from(pieces: list[Any], form: Form) -> Any:
    torch = loaded("torch")
    common = {"dtype": torch_constant(form["type"]), "device": pieces[0].device}
    if "axis" in form:  # torch can't permute such a tensor
        value = torch._empty_per_channel_affine_quantized(
            form["size"], scales=pieces[1], zero_points=pieces[2], axis=form["axis"], **common
        )
        value = with_integers(value, pieces[0])
        is_channels_last = value.ndim == 4 and form.get("strides", [0, 0])[1] == 1
        return value.contiguous(memory_format=torch.channels_last) if is_channels_last else value
    order = slowest_first(form.get("strides", [0] * pieces[0].ndim))
    integers = pieces[0].permute(order)
    value = torch._empty_affine_quantized(
        integers.shape, scale=form["scale"], zero_point=form["zero"], **common
    )
    value = with_integers(value, integers)
    return value.permute(inverse(order)) if "strides" in form else value


def from_pieces(pieces: list[Any], form: Form) -> Any:
    torch = importlib.import_module("torch")
    if form["kind"] == "lazy":
        return torch.nn.UninitializedParameter()
    if form["kind"] == "nested":
        return torch.nested.nested_tensor(pieces, device=pieces[0].device if pieces else "cpu")
    if form["kind"] == "jagged":
        return torch.nested.nested_tensor_from_jagged(*pieces, jagged_dim=form["axis"])
    if form["kind"] == "quantized":
        return quantized_from(pieces, form)
    common = {"size": form["size"], "device": pieces[0].device, "check_invariants": True}
    if form["kind"] == "sparse_coo":
        return torch.sparse_coo_tensor(*pieces, is_coalesced=form["coalesced"], **common)
    return torch.sparse_compressed_tensor(*pieces, layout=torch_constant(form["kind"]), **common)


def is_plain(form: Form) -> bool:
    """Whether the tensor is stored as it is, and so can be read straight into its place."""
    return "kind" not in form and "shape" not in form


def lent_tensor(name: str, form: Form, saved: SavedByName, device: Any = "cpu") -> Any:
    """The values, in memory that may be another's. Before they are read, a dense tensor is on the
    meta device, and one of several parts is None."""
    if "kind" in form:
        if any(saved[each].data is None for each in part_names(name, form)):
            return None
        names = zip(part_names(name, form), form.get("pieces", ()), strict=True)
        return from_pieces(
            [lent_tensor(*each, saved).to(device, copy=True) for each in names], form
        )
    value = saved[name].as_tensor()
    if "dtype" in form:
        dtype = torch_constant(form["dtype"])
        value = value.view(dtype) if value.numel() else value.new_empty(0, dtype=dtype)
    return value.view(form["shape"]) if "shape" in form else value


def fill(target: Any, source: Any) -> None:
    """Overwrites a tensor or an array in place. Gradients are off, as in any restore."""
    if target is source:
        return
    if not is_tensor(target):
        target[...] = source
        return
    if is_sharded(target):
        return fill(local_of(target), local_of(source))
    torch = loaded("torch")
    if target.is_inference() and not torch.is_inference_mode_enabled():
        with torch.inference_mode():
            return fill(target, source)
    if is_dense(target):
        for axis, stride in enumerate(target.stride()):
            if stride == 0 and target.shape[axis] > 1:  # expanded, which copy_ refuses
                target, source = target.narrow(axis, 0, 1), source.narrow(axis, 0, 1)
        if type_name(target) not in CODES and not target.is_complex():
            bits = getattr(torch, f"int{8 * target.itemsize}")
            target, source = target.view(bits), source.view(bits)
    elif str(target.layout).removeprefix("torch.") in SPARSE_PARTS and not target.is_sparse:
        target.resize_as_sparse_(source.to(target.device))
    target.copy_(source)


def has_left_layout(own: Any, form: Form) -> bool:
    """Whether training gave the tensor other strides than the program starts it with."""
    return (
        "moved" in form
        and is_dense(own)
        and own.stride() != tuple(form.get("strides", usual_strides(own.shape)))
    )


def take_layout(own: Any, name: str, form: Form, saved: SavedByName) -> None:
    """It stays the same object, which optimisers hold, and gets new memory."""
    own.data = new_tensor(name, form, saved, own.device)


@functools.cache
def usable_device(name: str) -> Any:
    """The CPU stands in for a kind that this host lacks, and the current device for an index."""
    torch = importlib.import_module("torch")
    device = torch.device(name)
    backend = getattr(torch, device.type, None)
    if backend is None or not backend.is_available():
        return torch.device("cpu")
    return device if (device.index or 0) < backend.device_count() else torch.device(device.type)


def subclass_named(name: str) -> Any:
    """Looks among the classes that the program has, so nothing is imported."""
    kinds = [loaded("torch").Tensor]
    for kind in kinds:
        if class_name(kind) == name:
            return kind
        kinds += kind.__subclasses__()
    raise Error(f"the checkpoint has a tensor of class {name}; import that before the restore")


def dress(value: Any, form: Form) -> Any:
    torch = loaded("torch")
    requires_grad = form.get("requires_grad", False)
    if "class" in form:
        return torch.Tensor._make_subclass(subclass_named(form["class"]), value, requires_grad)
    if form.get("parameter"):
        return torch.nn.Parameter(value, requires_grad)
    return value.requires_grad_() if requires_grad else value


def new_tensor(name: str, form: Form, saved: SavedByName, device: Any) -> Any:
    """As it was saved, in memory of its own."""
    torch = importlib.import_module("torch")
    if is_plain(form) and saved[name].is_new:
        return dress(saved[name].values, form)
    source = lent_tensor(name, form, saved, device)
    if "kind" in form:
        return dress(source, form)
    if form.keys().isdisjoint(("strides", "conj", "neg", "dtype")):
        return dress(source.to(device, copy=True), form)
    strides = form.get("strides", source.stride())
    value = torch.empty_strided(source.shape, strides, dtype=source.dtype, device=device)
    value = value.conj() if form.get("conj") else value
    value = torch._neg_view(value) if form.get("neg") else value
    fill(value, source)
    return dress(value, form)
