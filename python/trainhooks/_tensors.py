"""Dense torch tensors and NumPy arrays, to and from a checkpoint's bytes."""

import functools
import importlib
from typing import Any, NamedTuple

from ._core import Error
from ._values import is_tensor, loaded

# NumPy and torch have the same names for the types that both know.
CODES = {
    "bool": "BOOL",
    "uint8": "U8",
    "int8": "I8",
    "uint16": "U16",
    "int16": "I16",
    "uint32": "U32",
    "int32": "I32",
    "uint64": "U64",
    "int64": "I64",
    "float16": "F16",
    "bfloat16": "BF16",
    "float32": "F32",
    "float64": "F64",
    "complex64": "C64",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e8m0fnu": "F8_E8M0",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
}
MAX_DIMENSIONS = 8
NAMES = {code: name for name, code in CODES.items()}


class Saved(NamedTuple):
    """A tensor from a checkpoint. During a restore, the data is only lent."""

    name: str
    code: str
    shape: tuple[int, ...]
    data: Any

    def type_name(self) -> str:
        if self.code not in NAMES:
            raise Error(f'tensor "{self.name}" is {self.code}, which only the C library can load')
        return NAMES[self.code]

    def as_tensor(self) -> Any:
        torch = loaded("torch") or importlib.import_module("torch")
        dtype = getattr(torch, self.type_name())
        if not len(self.data):
            return torch.empty(self.shape, dtype=dtype, device="cpu")
        return torch.frombuffer(self.data, dtype=dtype).view(self.shape)

    def as_array(self) -> Any:
        numpy = importlib.import_module("numpy")
        if self.type_name() not in numpy.sctypeDict:
            raise Error(f'NumPy has no {NAMES[self.code]}; use framework="torch"')
        return numpy.frombuffer(self.data, NAMES[self.code]).reshape(self.shape)


SavedByName = dict[str, Saved]


def refuse(where: str, kind: str) -> Error:
    return Error(
        f'"{where}" is {kind}, which a checkpoint can\'t hold. It holds tensors and arrays, '
        "numbers, text and containers of those, and never a pickle; convert it in state_dict"
    )


@functools.cache
def name_of_type(dtype: Any) -> str:
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def type_name(value: Any) -> str:
    return name_of_type(value.dtype)


def code_of(value: Any) -> str:
    """The type's name in safetensors, or its own where that has none."""
    name = name_of_type(value.dtype)
    return CODES.get(name, name)


def address_of(value: Any) -> int:
    """Where the core can copy the data from, or 0 if it is not laid out in host memory."""
    if is_tensor(value):
        ready = (
            value.is_cpu and value.is_contiguous() and not value.is_conj() and not value.is_neg()
        )
        return int(value.data_ptr()) if ready else 0
    return int(value.ctypes.data) if value.flags.c_contiguous and value.dtype.isnative else 0


def copy_out(value: Any, destination: memoryview) -> None:
    target = Saved("", code_of(value), tuple(value.shape), destination)
    if is_tensor(value):
        target.as_tensor().copy_(value.detach())
    else:
        target.as_array()[...] = value
