"""JAX's arrays, random keys and frozen trees. None of them can change in place, so a restore makes
new ones, for the container that holds them."""

import importlib
from collections.abc import Mapping
from typing import Any

from ._core import Error
from ._values import loaded


def is_jax_array(value: object) -> bool:
    jax = loaded("jax")
    return jax is not None and isinstance(value, jax.Array)


def to_numpy(where: str, value: Any) -> tuple[Any, dict[str, Any]]:
    """Its values, and what `from_numpy` needs beside them."""
    jax = loaded("jax")
    if value.is_deleted():
        raise Error(f'"{where}" was donated or deleted; put its successor in the kept container')
    if not (value.is_fully_addressable or value.is_fully_replicated):
        raise Error(f'"{where}" is sharded over hosts; keep each host\'s shard with keep_per_rank')
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return jax.device_get(jax.random.key_data(value)), {"key": str(jax.random.key_impl(value))}
    return jax.device_get(value), {"weak": True} if value.weak_type else {}


def from_numpy(array: Any, traits: Mapping[str, Any], own: Any) -> Any:
    """`own` is what the program has in that place, and tells which devices it goes to."""
    jax = importlib.import_module("jax")
    value = jax.device_put(array, own.sharding if is_jax_array(own) and own.committed else None)
    if "key" in traits:
        value = jax.random.wrap_key_data(value, impl=traits["key"])
    if traits.get("weak"):  # as a Python number is: it takes the type of what it meets
        primitive = jax.lax.convert_element_type_p
        value = primitive.bind(value, new_dtype=value.dtype, weak_type=True, sharding=None)
    return value


def is_frozen_tree(value: Any) -> bool:
    """A class that JAX can take apart and build again, such as Flax's TrainState. Its static parts,
    which may be functions, stay the program's."""
    jax = loaded("jax")
    if not jax or isinstance(value, dict):
        return False
    is_frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    return bool(is_frozen or isinstance(value, Mapping)) and not jax.tree_util.all_leaves([value])


def leaves_of(tree: Any) -> dict[str, Any]:
    trees = loaded("jax").tree_util
    return {
        trees.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in trees.tree_leaves_with_path(tree)
    }


def with_leaves(where: str, tree: Any, leaves: Mapping[str, Any]) -> Any:
    names = list(leaves_of(tree)) if is_frozen_tree(tree) else []
    if set(names) != set(leaves):
        raise Error(
            f'"{where}" is a tree with other leaves in the checkpoint than in the program, such as '
            f'"{min(set(names) ^ set(leaves))}"; build it before the restore, as it was then'
        )
    return loaded("jax").tree.structure(tree).unflatten([leaves[name] for name in names])
