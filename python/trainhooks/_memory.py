"""Which tensors are the same memory: as one another, and as when the launch began."""

import dataclasses
import weakref
from typing import Any

from ._forms import Form, dress, is_dense
from ._shards import is_sharded, local_of
from ._values import is_array, loaded


class WeakArray:
    """Equal to another while both stand for one living array. Its address can be used again."""

    def __init__(self, array: Any) -> None:
        while is_array(array.base):
            array = array.base
        self.array, self.number = weakref.ref(array), id(array)

    def __hash__(self) -> int:
        return self.number

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WeakArray) and self.array() is other.array() is not None


def address(value: Any) -> object:
    """Equal for tensors that are the same elements. It keeps no tensor's memory alive."""
    if not is_dense(value):
        if is_sharded(value):
            return address(local_of(value))
        if not is_array(value):
            return object()
        return WeakArray(value), value.ctypes.data, value.strides, value.shape, value.dtype
    weak = loaded("torch.multiprocessing.reductions").StorageWeakRef(value.untyped_storage())
    return weak, value.storage_offset(), value.stride(), value.shape, value.dtype


def extent(shape: Any, strides: Any) -> int:
    """The elements of storage from a tensor's first to its last."""
    pairs = zip(shape, strides, strict=True)
    return 1 + sum(int((size - 1) * stride) for size, stride in pairs)


@dataclasses.dataclass
class Sharing:
    """Tensors that are one, or views of one, across all that a run keeps. It lasts for one save or
    one restore. Each is stored whole all the same, so none depends on another being there."""

    first_in_storage: dict[object, tuple[str, Any]] = dataclasses.field(default_factory=dict)
    restored: dict[str, Any] = dataclasses.field(default_factory=dict)

    def note(self, where: str, value: Any) -> Form:
        """The form's entry for a tensor that lies within one that was listed before it."""
        if not is_dense(value) or not value.numel() or value.is_conj() or value.is_neg():
            return {}
        storage = (value.untyped_storage()._cdata, value.dtype)
        name, first = self.first_in_storage.setdefault(storage, (where, value))
        if name == where:
            return {}
        offset = value.storage_offset() - first.storage_offset()
        room = extent(first.shape, first.stride()) - extent(value.shape, value.stride())
        return {"within": [name, offset]} if 0 <= offset <= room else {}

    def find(self, form: Form, values: Any) -> Any:
        """The restored tensor, or the view of one, that `note` told of. Otherwise None."""
        name, offset = form.get("within", (None, 0))
        first = self.restored.get(name)
        if first is None or not is_dense(first) or first.dtype != values.dtype:
            return None
        strides = tuple(form.get("strides", values.stride()))
        if offset + extent(values.shape, strides) > extent(first.shape, first.stride()):
            return None
        view = first.detach().as_strided(values.shape, strides, first.storage_offset() + offset)
        if not same_bits(view, values):  # the program has laid the first one out differently
            return None
        is_first = (offset, view.shape, strides) == (0, first.shape, first.stride())
        is_alike = first.requires_grad == form.get("requires_grad", False)
        return first if is_first and is_alike else dress(view, form)


def same_bits(left: Any, right: Any) -> bool:
    torch = loaded("torch")
    flat = [
        each.cpu().reshape(-1).clone(memory_format=torch.contiguous_format)
        for each in (left, right)
    ]
    return bool(torch.equal(*(each.view(torch.uint8) for each in flat)))
