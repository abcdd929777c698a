"""Dense torch tensors and NumPy arrays, to and from a checkpoint's bytes."""

import functools
import importlib
import re
from typing import Any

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
WIDTHS = {code: int(re.findall(r"\d+", f"{code} 8")[0]) // 8 for code in CODES.values()}
MAX_DIMENSIONS = 8
NAMES = {code: name for name, code in CODES.items()}


class Saved:
    """A tensor in a checkpoint, with its whole shape. Until it is read, it has only its form.

    It is read into `values`, if the program's memory is set there first, and otherwise into `data`.
    """

    __slots__ = ("code", "data", "is_left_out", "is_new", "name", "shape", "source", "values")

    def __init__(
        self, name: str, code: str, shape: tuple[int, ...], data: Any, is_left_out: bool = False
    ) -> None:
        self.name, self.code, self.shape, self.data = name, code, shape, data
        self.is_left_out = is_left_out  # the program's own is right as it is
        self.values: Any = None
        self.is_new = False  # `values` was made for this, and the program is to adopt it
        self.source: object = None  # set once it is read

    def type_name(self) -> str:
        if self.code not in NAMES:
            raise Error(f'tensor "{self.name}" is {self.code}, which only the C library can load')
        return NAMES[self.code]

    def torch_type(self) -> Any:
        return getattr(loaded("torch") or importlib.import_module("torch"), self.type_name())

    def as_tensor(self) -> Any:
        if self.values is not None:
            return self.values
        dtype, torch = self.torch_type(), loaded("torch")
        if self.data is None or not len(self.data):
            return torch.empty(
                self.shape, dtype=dtype, device="meta" if self.data is None else "cpu"
            )
        return torch.frombuffer(self.data, dtype=dtype).view(self.shape)

    def as_array(self) -> Any:
        numpy = importlib.import_module("numpy")
        if self.type_name() not in numpy.sctypeDict:
            raise Error(f'NumPy has no {NAMES[self.code]}; use framework="torch"')
        if self.values is not None:
            return self.values
        if self.data is None:
            return numpy.empty(self.shape, NAMES[self.code])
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
