"""From a checkpoint's files into memory: straight where that can be done, or else in slabs."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from . import _core
from ._forms import fill
from ._shards import Shard, Sizes, is_sharded, shard_of
from ._tensors import WIDTHS, Saved, address_of
from ._values import is_tensor

SLAB_BYTES = 32 << 20


def slabs(shape: Sizes, room: int) -> Iterator[tuple[slice, ...]]:
    """Indices that divide a tensor into parts of at most `room` elements."""
    inner = math.prod(shape[1:])
    if not shape or shape[0] * inner <= room:
        yield ()
        return
    rows = max(room // inner, 1)
    for first in range(0, shape[0], rows):
        for rest in slabs(shape[1:], room):
            yield (slice(first, first + rows), *rest)


def read_in_slabs(saved: Saved, shard: Shard) -> None:
    width = WIDTHS[saved.code]
    shape = tuple(shard.local.shape)
    buffer, address = _core.allocate(min(math.prod(shape) * width, SLAB_BYTES))
    for index in slabs(shape, SLAB_BYTES // width):
        target = shard.local[index] if index else shard.local
        offset = [*shard.offset] or [0] * len(shape)
        for axis, rows in enumerate(index):
            offset[axis] += rows.start
        part = tuple(target.shape)
        _core.read(
            saved.source, [(saved.name, saved.code, part, (), tuple(offset), address)], [False]
        )
        slab = Saved("", saved.code, part, memoryview(buffer)[: math.prod(part) * width])
        fill(target, slab.as_tensor() if is_tensor(target) else slab.as_array())


def read(source: object, tensors: Iterable[Saved]) -> None:
    """Reads those that have no data yet: of a DTensor, only this rank's box."""
    parts: dict[int, tuple[Any, ...]] = {}
    are_new, others = [], []
    for saved in tensors:
        saved.source = source
        if saved.is_left_out or saved.data is not None:
            continue
        if saved.values is None:
            saved.type_name()  # raises for a type that Python lacks
            saved.data, address = _core.allocate(math.prod(saved.shape) * WIDTHS[saved.code])
            shard, shape = Shard(None, (), ()), saved.shape
        else:
            shard = (
                shard_of(saved.values) if is_sharded(saved.values) else Shard(saved.values, (), ())
            )
            address, shape = address_of(shard.local), tuple(shard.local.shape)
        if 0 in shape:
            continue
        if address and address not in parts:  # tied weights must not be read side by side
            parts[address] = (saved.name, saved.code, shape, (), shard.offset, address)
            are_new.append(saved.is_new or saved.values is None)
        else:
            others.append((saved, shard))
    _core.read(source, list(parts.values()), are_new)
    for saved, shard in others:
        read_in_slabs(saved, shard)
