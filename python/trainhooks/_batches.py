"""The samples in a batch of any form, and a mark that shows whether it has changed."""

import ctypes
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from ._values import is_array, is_tensor

DEEPEST = 8


def samples_in(batch: Any) -> int:
    """The rows of a tensor, or of the first column of a tuple or a dict. A list of anything but
    columns is a list of samples. Returns 0 for a value that doesn't tell."""
    if shape := getattr(batch, "shape", None):
        return int(shape[0])
    if isinstance(batch, Mapping):
        return max(map(samples_in, batch.values()), default=0)
    if not isinstance(batch, list | tuple) or not batch:
        return 0
    first = batch[0]
    has_columns = getattr(first, "shape", None) or isinstance(first, list | tuple | Mapping)
    return samples_in(first) if has_columns and len(batch) <= 4 else len(batch)


def content_of(value: Any, depth: int = 0) -> Iterator[bytes]:
    """Nothing that differs between processes, such as an address."""
    if is_tensor(value):
        dense = value.detach().to_padded_tensor(0) if value.is_nested else value.detach().to_dense()
        dense = dense.cpu().contiguous()
        yield repr(tuple(dense.shape)).encode()
        yield ctypes.string_at(dense.data_ptr(), dense.nbytes)
    elif is_array(value) and value.dtype.hasobject:
        yield from content_of(value.tolist(), depth + 1)
    elif hasattr(value, "tobytes"):  # arrays, NumPy's numbers and images
        yield value.tobytes()
    elif isinstance(value, int | float | str | bytes):
        yield repr(value).encode()
    elif depth < DEEPEST:
        holder = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        members = value if isinstance(value, list | tuple | range) else holder.values()
        for member in members:
            yield from content_of(member, depth + 1)


def mark_of(batch: Any) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for part in content_of(batch):
        digest.update(part + b",")
    return digest.hexdigest()
