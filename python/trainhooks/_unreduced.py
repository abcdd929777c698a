"""Gradients that FSDP2 holds by itself, between updates, while it is told not to reduce them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._kept import Kept, holdings
from ._shards import is_sharded, local_of, placements_from, placements_of
from ._values import loaded


def groups_in(all_kept: Iterable[Kept]) -> list[Any]:
    """FSDP's groups of weights, each once."""
    kind = getattr(loaded("torch.distributed.fsdp"), "FSDPModule", None)
    if kind is None:
        return []
    holders = (holder for kept in all_kept for _, holder in holdings(kept.value))
    roots = (each for each in holders if isinstance(each, loaded("torch").nn.Module))
    modules = (each for root in roots for each in root.modules() if isinstance(each, kind))
    groups = (group for each in modules for group in groups_of(each._get_fsdp_state()))
    return list({id(group): group for group in groups if group}.values())


def groups_of(state: Any) -> Any:
    has_several = hasattr(state, "_fsdp_param_groups")  # older releases have one, or None
    return state._fsdp_param_groups if has_several else [state._fsdp_param_group]


def weights_in(groups: list[Any]) -> Iterator[tuple[str, Any]]:
    for number, group in enumerate(groups):
        yield from ((f"{number}.{index}", each) for index, each in enumerate(group.fsdp_params))


def unreduced_in(groups: list[Any]) -> dict[str, Any]:
    """Each as this rank's tensor, and under tensor parallelism its placements."""
    found: dict[str, Any] = {}
    for name, weight in weights_in(groups):
        gradient = weight.unsharded_accumulated_grad
        if gradient is None and hasattr(weight, "_unsharded_param"):
            gradient = weight._unsharded_param.grad
        if gradient is not None:
            placements = placements_of(gradient) if is_sharded(gradient) else None
            found[name] = local_of(gradient).detach(), placements
    for number, group in enumerate(groups):
        if group._partial_reduce_output is not None:  # HSDP's, which lacks only the all-reduce
            found[str(number)] = group._partial_reduce_output, None
    return found


def give_unreduced(groups: list[Any], saved: Mapping[str, Any]) -> None:
    for name, weight in weights_in(groups):
        gradient, placements = saved.get(name, (None, None))
        if placements:
            whole = weight._unsharded_dtensor_spec
            gradient = loaded("torch.distributed.tensor").DTensor.from_local(
                gradient,
                whole.mesh,
                placements_from(placements),
                shape=whole.shape,
                stride=whole.stride,
            )
        weight.unsharded_accumulated_grad = gradient
        if hasattr(weight, "_unsharded_param"):
            weight._unsharded_param.grad = None
    for number, group in enumerate(groups):
        group._partial_reduce_output = saved.get(str(number), (None, None))[0]
