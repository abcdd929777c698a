"""Kept dicts, lists, sets, deques, dataclasses and namespaces, restored in place.

The program may hold any container in them under another name. So one that it built, and that is
still there at a save, is filled again wherever training has moved it. One that training made is
made anew. Modules, optimisers and the like in them are kept by themselves, under dotted names."""

import collections
import dataclasses
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._core import Error
from ._forms import describe
from ._jax import is_frozen_tree, leaves_of, with_leaves
from ._kept import RESUME_REMEDY, Kept, KeptObject, Structure
from ._modules import without_wrappers
from ._records import fields_in, is_record, record_of
from ._tensors import SavedByName
from ._tree import MAPPINGS, PLAIN, Finder
from ._values import is_array, is_tensor, loaded

COLLECTIONS = (dict, list, set, collections.deque)
Path = tuple[Any, ...]
TREE = "tree"  # the label of a frozen JAX tree, which is stored as a dict of its leaves


def keeps_itself(value: Any) -> bool:
    """Whether it has a state of its own that only the program can build an object for."""
    if type(value) in COLLECTIONS or isinstance(value, type):
        return False
    numpy, torch = loaded("numpy"), loaded("torch")
    kinds: list[type] = [random.Random]
    if torch:
        kinds += [torch.Generator, torch.nn.Parameter]
    if numpy:
        kinds += [numpy.random.RandomState, numpy.random.Generator, numpy.random.BitGenerator]
    try:
        has_methods = callable(value.state_dict) and callable(value.load_state_dict)
    except (AttributeError, KeyError):  # a dict whose keys are attributes may raise either
        has_methods = False
    return has_methods or isinstance(value, tuple(kinds))


def is_container(value: Any) -> bool:
    if type(value) in COLLECTIONS:  # a long history is asked of each entry, in a save's pause
        return True
    has_items = isinstance(value, (*COLLECTIONS, tuple)) or is_record(type(value))
    return has_items and not (keeps_itself(value) or is_frozen_tree(value))


def is_frozen(container: Any) -> bool:
    settings = getattr(type(container), "__dataclass_params__", None)
    return isinstance(container, tuple) or bool(settings and settings.frozen)


def family_of(container: Any) -> str:
    if is_record(type(container)):
        return "record"
    return next(kind.__name__ for kind in (*COLLECTIONS, tuple) if isinstance(container, kind))


def items_in(container: Any) -> Iterable[tuple[Any, Any]]:
    """None for a set, in which nothing can change."""
    if type(container) not in COLLECTIONS and is_record(type(container)):
        return fields_in(container).items()
    if isinstance(container, dict):
        return container.items()
    return () if isinstance(container, set) else enumerate(container)


def places(value: Any, path: Path = (), above: tuple[int, ...] = ()) -> Iterator[tuple[Path, Any]]:
    """A container, and all in it but numbers and text."""
    yield path, value
    if id(value) in above:
        raise RecursionError
    for key, each in items_in(value) if is_container(value) else ():
        if type(each) not in PLAIN:
            yield from places(each, (*path, key), (*above, id(value)))


def dotted(name: str, path: Path) -> str:
    return ".".join([name, *map(str, path)]).replace("/", ".")


def identity(value: Any) -> int:
    is_module = loaded("torch") and isinstance(value, loaded("torch").nn.Module)
    return id(without_wrappers(value) if is_module else value)


def with_members(objects: Mapping[str, Any], kept: Mapping[str, Kept]) -> list[tuple[str, Any]]:
    """What to keep for the arguments of `run.keep`. Weights come before their optimisers."""
    known = {id(each.value) for each in kept.values()} | set(map(identity, objects.values()))
    found = []
    for name, value in objects.items():
        check_changeable(name, value)
        members = []
        try:
            for path, each in places(value):
                if keeps_itself(each) and identity(each) not in known:
                    known.add(identity(each))
                    members.append((dotted(name, path), each))
        except RecursionError:
            raise Error(
                f'"{name}" holds itself, which a checkpoint can\'t; leave that out'
            ) from None
        found += sorted(members, key=lambda member: not hasattr(member[1], "requires_grad_"))
        found.append((name, value))
    return found


def check_changeable(name: str, value: Any, path: Path = ()) -> None:
    """Training can change such a value only by binding its name anew, which no run can see."""
    if is_container(value):
        for key, each in items_in(value) if is_frozen(value) else ():
            check_changeable(name, each, (*path, key))
    elif not (keeps_itself(value) or is_tensor(value) or is_array(value)):
        where = f'"{dotted(name, path)}" is a {type(value).__name__}'
        where += " in a tuple or frozen dataclass" if path else ""
        remedy = f'state = {{"{name}": {name}}}; run.keep(state=state), and use state["{name}"]'
        if hasattr(value, "__dict__"):
            remedy += ". Or make its class a dataclass, or give it state_dict and load_state_dict"
        raise Error(f"{where}, which can't be restored in place; keep it in a dict: {remedy}")


def stand_in(container: Any) -> Any:
    """One that is filled in place needs only its content stored, whatever its class."""
    if is_record(type(container)) or type(container) in (*COLLECTIONS, *MAPPINGS.values()):
        return container
    attributes = getattr(container, "__dict__", {})
    if any(not isinstance(container, dict) or key not in container for key in attributes):
        return container  # it has more than its content, and is refused
    return next(kind(container) for kind in COLLECTIONS if isinstance(container, kind))


def refill(own: Any, saved: Any, items: Mapping[Any, Any]) -> Any:
    """Gives `own` the `items`, which are those of `saved`. A frozen one may be made anew."""
    if is_frozen(own):
        if is_record(type(own)):
            return record_of(type(own), items)
        return tuple(items.values()) if type(own) is tuple else own
    if is_record(type(own)):
        declared = dataclasses.fields(own) if dataclasses.is_dataclass(own) else ()
        for name in fields_in(own).keys() - items.keys() - {each.name for each in declared}:
            delattr(own, name)
        for name, each in items.items():
            setattr(own, name, each)
    elif isinstance(own, dict):
        own.clear()
        for key, each in items.items():  # a Counter's update would add
            own[key] = each
    elif isinstance(own, set):
        content = set(saved)
        own.clear()
        own.update(content)
    else:
        own.clear()
        own.extend(items.values())
    return own


class KeptContainer(KeptObject):
    """Its structure has "objects", which tells by a place's path which object was there. An object
    that the program built is known by its first place. One that training made has an entry only if
    it is in several places, and is known by a number. "fixed" has the form of each tensor that
    still has its first one, so that a program which builds another is refused."""

    def __init__(self, name: str, value: Any, others: Mapping[str, Kept]) -> None:
        super().__init__(name, value, others)
        self.members = {id(each): path for path, each in places(value) if keeps_itself(each)}
        self.first = self.objects_now()
        self.first_forms: dict[str, str] = {}
        self.has_begun = False

    def objects_now(self) -> dict[str, Any]:
        found: dict[int, tuple[str, Any]] = {}
        for path, each in places(self.value):
            if id(each) in self.members or (is_container(each) and not is_frozen(each)):
                found.setdefault(id(each), (repr(path), each))
        return dict(found.values())

    def forms_now(self) -> dict[str, str]:
        return {name: describe(each) for name, each in self.tensors_in(self.value).items()}

    def trees_now(self) -> dict[Path, Any]:
        return {path: each for path, each in places(self.value) if is_frozen_tree(each)}

    def begin(self) -> None:
        """The program may build on between `keep` and the loop."""
        if not self.has_begun:
            self.has_begun, self.first = True, self.objects_now()
            self.first_forms = self.forms_now()

    def note_origins(self, state: Any, moved: set[str]) -> None:
        self.begin()
        super().note_origins(state, moved)

    def get_state(self) -> Any:
        return self.value

    def parameters(self) -> dict[str, Any]:
        return {
            "/".join(map(str, path)): each
            for path, each in places(self.value)
            if is_tensor(each) and each.requires_grad and id(each) not in self.members
        }

    def label_objects(self) -> dict[str, str | int]:
        paths = collections.defaultdict(list)
        for path, each in places(self.value):
            if id(each) in self.members or (is_container(each) and not is_frozen(each)):
                paths[id(each)].append(path)
        # One that training has dropped must not keep its tensors alive.
        self.first = {
            label: each
            for label, each in self.first.items()
            if id(each) in paths or id(each) in self.members or not self.has_begun
        }
        labels = {id(each): label for label, each in self.first.items()}
        return {
            repr(path): labels.get(key, number)
            for number, (key, found) in enumerate(paths.items())
            if key in labels or len(found) > 1
            for path in found
        }

    def encode(self, state: Any, encoder: Finder) -> Structure:
        objects = self.label_objects()
        encoder.stand_ins = {
            id(each): stand_in(each) for each in self.first.values() if is_container(each)
        } | {key: dotted(self.name, path) for key, path in self.members.items()}
        trees = self.trees_now() if loaded("jax") else {}
        encoder.stand_ins |= {id(each): leaves_of(each) for each in trees.values()}
        objects |= dict.fromkeys(map(repr, trees), TREE)
        structure = super().encode(state, encoder)
        fixed = {
            name: form
            for name, form in self.first_forms.items()
            if name in encoder.found and describe(encoder.found[name]) == form
        }
        return structure | {"family": family_of(state), "objects": objects, "fixed": fixed}

    def check(self, saved: SavedByName, structure: Structure) -> None:
        super().check(saved, structure)
        if structure.get("family") != family_of(self.value):
            raise Error(
                f'"{self.name}" was no {type(self.value).__name__} when the checkpoint was '
                f"written; {RESUME_REMEDY}"
            )
        self.begin()
        for name, own in self.first_forms.items():
            if (form := structure["fixed"].get(name, own)) != own:
                raise Error(
                    f'tensor "{self.name}/{name}" is {form} in the checkpoint, and {own} in the '
                    f"program; {RESUME_REMEDY}"
                )

    def set_state(self, state: Any, structure: Structure) -> None:
        self.begin()
        self.restored(state, (), structure["objects"], dict(self.trees_now()))

    def restored(
        self, saved: Any, path: Path, labels: Mapping[str, Any], done: dict[Any, Any]
    ) -> Any:
        """What belongs at `path`, where the checkpoint has `saved`. `done` has the objects that
        are restored by their labels, and the program's JAX trees by their paths."""
        may_have_label = is_container(saved) or (type(saved) is str and self.members)
        if not may_have_label:
            return saved
        label = labels.get(repr(path))
        if label == TREE:
            return with_leaves(dotted(self.name, path), done.get(path), saved)
        own = done.get(label, self.first.get(label or ""))
        if label in done or id(own) in self.members:
            return own
        if not is_container(saved):
            if label:
                raise Error(f'the program has no "{saved}" to restore; {RESUME_REMEDY}')
            return saved
        items = {
            key: self.restored(each, (*path, key), labels, done) for key, each in items_in(saved)
        }
        fits = own is not None and family_of(own) == family_of(saved)
        own = refill(own if fits else saved, saved, items)
        if label is not None:
            done[label] = own
        return own
