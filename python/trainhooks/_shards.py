"""DTensors, as FSDP2 and tensor parallelism make them: this rank's box, and new ones like them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ._values import loaded

Sizes = tuple[int, ...]


class Shard(NamedTuple):
    """A part to store: `local` is the box at `offset` within a tensor of the shape `whole`."""

    local: Any
    whole: Sizes
    offset: Sizes


def is_sharded(value: Any) -> bool:
    module = loaded("torch.distributed.tensor")
    return module is not None and isinstance(value, getattr(module, "DTensor", ()))


def local_of(value: Any) -> Any:
    return value._local_tensor if is_sharded(value) else value


def whole_shard(value: Any) -> Shard:
    """For a tensor that other ranks need not have."""
    return Shard(value, tuple(value.shape) or (1,), ())


OFFSETS: dict[object, Sizes] = {}  # torch takes long to work one out, and a model has few


def shard_of(value: Any) -> Shard:
    mesh, local, whole = value.device_mesh, value._local_tensor, tuple(value.shape)
    place = mesh.get_coordinate()
    if place is None:  # this rank is not in the mesh
        return Shard(local.new_empty([0] * max(len(whole), 1)), whole or (1,), ())
    key = (whole, tuple(mesh.shape), tuple(place), value.placements)
    if key not in OFFSETS:
        find = loaded("torch.distributed.tensor._utils").compute_local_shape_and_global_offset
        OFFSETS[key] = tuple(find(whole, mesh, value.placements)[1])
    return Shard(local, whole or (1,), OFFSETS[key])


def placements_of(value: Any) -> list[int | str]:
    """For each dimension of its mesh: the dimension that is split, "copy", or a reduction."""
    return [getattr(each, "reduce_op", getattr(each, "dim", "copy")) for each in value.placements]


def placements_from(saved: Sequence[int | str]) -> list[Any]:
    tensors = loaded("torch.distributed.tensor")
    return [
        tensors.Shard(each)
        if isinstance(each, int)
        else (tensors.Replicate() if each == "copy" else tensors.Partial(each))
        for each in saved
    ]


def new_sharded(like: Any, shape: Sizes, dtype: Any, saved: Sequence[int | str] | None) -> Any:
    """An empty DTensor on the mesh of `like`. It is placed as it was `saved`, if that differs from
    how `like` is and suits the mesh."""
    torch, tensors = loaded("torch"), loaded("torch.distributed.tensor")
    mesh = like.device_mesh
    is_alike = saved is None or len(saved) != mesh.ndim or saved == placements_of(like)
    if is_alike and tuple(like.shape) == shape:
        local = torch.empty_like(like._local_tensor, dtype=dtype)
        return tensors.DTensor.from_local(
            local, mesh, like.placements, shape=like.shape, stride=like.stride()
        )
    placements = placements_from(
        saved if saved and len(saved) == mesh.ndim else ["copy"] * mesh.ndim
    )
    return tensors.empty(shape, dtype=dtype, device_mesh=mesh, placements=placements)


def sharded_as(weight: Any, moment: Any) -> Any:
    """For a moment that was saved before its weight was sharded. No rank needs another."""
    if not is_sharded(weight) or is_sharded(moment) or moment.shape != weight.shape:
        return moment
    distribute = loaded("torch.distributed.tensor").distribute_tensor
    return distribute(moment, weight.device_mesh, weight.placements, src_data_rank=None)
