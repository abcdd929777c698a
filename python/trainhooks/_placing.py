"""Where a kept object's tensors are read to: the program's own, or new ones that it will adopt."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._forms import Form, is_dense, is_plain
from ._shards import is_sharded, new_sharded
from ._tensors import Saved, SavedByName, code_of
from ._tree import device_for, leaves
from ._values import is_array, loaded

NEEDS_VALUES_FIRST = ("within", "conj", "neg", "order", "swapped")


def can_take(own: Any, saved: Saved) -> bool:
    is_writable = is_dense(own) or is_sharded(own) or (is_array(own) and own.flags.writeable)
    return is_writable and code_of(own) == saved.code and tuple(own.shape) == saved.shape


def new_for(saved: Saved, form: Form, device: Any, like: Any, was_sharded: bool) -> Any:
    """`like` is the tensor that shows how this one is to be sharded now. What was saved whole is
    sharded only if nothing beside it was: it is then the state of a model that has been since."""
    is_wanted = "placements" in form or (saved.shape and not was_sharded)
    if is_sharded(like) and is_wanted:
        return new_sharded(like, saved.shape, saved.torch_type(), form.get("placements"))
    dtype, torch = saved.torch_type(), loaded("torch")
    if "strides" in form:
        return torch.empty_strided(saved.shape, form["strides"], dtype=dtype, device=device)
    return torch.empty(saved.shape, dtype=dtype, device=device)


def place_tree(
    tree: Any,
    saved: SavedByName,
    live: Mapping[str, Any],
    model_for: Callable[[str], Any],
    weights: Iterable[Any] = (),
) -> None:
    """Sets the places of an encoded tree's tensors. `model_for` gives a `like` for one that the
    program doesn't have yet. Failing that, one that was sharded takes the mesh of a tensor in
    `live` or `weights`, of its own shape if there is one."""
    found = [each for each in leaves(tree) if is_plain(each[2])]
    was_sharded = any("placements" in form for _, _, form in found)
    models = [*live.values(), *weights] if was_sharded else []
    by_shape = {tuple(each.shape): each for each in models if is_sharded(each)}
    for name, device, form in found:
        own, each = live.get(name), saved[name]
        stays = each.is_left_out or not form.get("moved")
        if each.data is not None:
            continue
        if stays and can_take(own, each) and is_array(own) == (device is None):
            each.values = own
        elif form.keys().isdisjoint(NEEDS_VALUES_FIRST):
            each.is_new = True
            if device is None:
                each.values = each.as_array()
            else:
                like = model_for(name) if own is None else own
                if like is None and by_shape and "placements" in form:
                    like = by_shape.get(each.shape, next(iter(by_shape.values())))
                each.values = new_for(each, form, device_for(own, device), like, was_sharded)
