"""weights_from: which of a file's tensors go where, and the copies that must follow them."""

import collections
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._copies import Originals, Weight, comparable
from ._core import Error
from ._forms import Form, fill, is_dense, is_lazy, lent_tensor
from ._kept import Kept, KeptObject, KeptTensor, Structure, check_fits
from ._memory import Sharing, address
from ._modules import KeptModule, bare, by_bare_name, has_fixed_form, saved_forms
from ._optimizers import KeptOptimizer, weights_of
from ._shards import is_sharded, local_of, new_sharded
from ._tensors import SavedByName
from ._values import is_array, is_tensor

REMEDY = "name it in weights_skip to leave it as it is"


def renamed(saved: SavedByName, kept: KeptModule, entries: Mapping[str, Any]) -> SavedByName:
    """A plain file's tensors under the module's names. Wrappers add a prefix to those, and so does
    a Hugging Face model's head."""
    prefixes = ["", "module.", f"{getattr(kept.value, 'base_model_prefix', kept.name)}."]
    choices = [{bare(name).removeprefix(prefix): name for name in saved} for prefix in prefixes]
    choices += [{prefix + bare(name): name for name in saved} for prefix in prefixes[1:]]
    best = max(choices, key=lambda names: len(names.keys() & entries.keys()))
    return {new: saved[old] for new, old in best.items()}


def check_converts(where: str, values: Any, own: Any) -> None:
    if not converts(values, own):
        check_fits(where, values, own, REMEDY)


def converts(values: Any, own: Any) -> bool:
    """Whether they have one shape, and real numbers of any type."""
    return is_real(own) and is_real(values) and own.shape == values.shape


def is_real(value: Any) -> bool:
    return bool(
        value.dtype.kind == "f"
        if is_array(value)
        else (is_dense(value) or is_sharded(value)) and value.is_floating_point()
    )


class Transfer:
    """One launch's weights_from. The core offers each kept module or tensor its part of the file,
    and then has each take it. Nothing is changed until the first has seen that all fits."""

    def __init__(
        self, kept: Mapping[str, Kept], is_skipped: Callable[[str], bool], is_plain: bool
    ) -> None:
        self.kept = kept
        self.is_skipped = is_skipped
        self.is_plain = is_plain
        self.waiting: set[str] = set()
        self.offered_nothing: set[str] = set()
        self.takes: dict[str, dict[str, Form]] = {}  # what each will load
        self.misfits: list[tuple[int, Error]] = []  # of a plain file, with the names that matched
        self.states: dict[str, Any] = {}
        self.copies: dict[str, list[tuple[Any, Any]]] | None = None

    def offer(self, kept: Kept, saved: SavedByName, structure: Structure) -> None:
        self.waiting.add(kept.name)
        if not saved:
            self.offered_nothing.add(kept.name)
        if isinstance(kept, KeptModule):
            entries = by_bare_name(kept.get_state())
            saved = renamed(saved, kept, entries) if self.is_plain else saved
            try:
                if saved and (forms := self.fitting(kept, entries, saved, structure)):
                    self.takes[kept.name] = forms
            except Error as error:
                if not self.is_plain:
                    raise
                self.misfits.append((len(saved.keys() & entries.keys()), Error(str(error))))
        elif isinstance(kept, KeptTensor) and saved and not self.is_plain:
            check_converts(kept.name, kept.lent(saved, structure)[0], kept.value)
            self.takes[kept.name] = {"": {}}

    def place(self, kept: Kept, saved: SavedByName) -> SavedByName:
        """Nothing is read in place, since copies are known by the values that they have now."""
        if kept.name not in self.takes:
            return {}
        entries = {"": kept.value}
        if isinstance(kept, KeptModule):
            entries = by_bare_name(kept.get_state())
            saved = renamed(saved, kept, entries) if self.is_plain else saved
        for name, each in saved.items():
            if each.is_left_out:
                each.values = entries.get(name)
            elif is_sharded(own := entries.get(name)):
                each.values = new_sharded(own, each.shape, each.torch_type(), None)
        return saved

    def skips(self, kept: Kept, name: str) -> bool:
        return self.is_skipped(f"{kept.name}/{name}") or (self.is_plain and self.is_skipped(name))

    def extras(self, kept: Kept, structure: Structure) -> Structure:
        kind, pairs = structure.get("extras", ("dict", ()))
        return {"extras": [kind, [pair for pair in pairs if not self.skips(kept, pair[0])]]}

    def fitting(
        self, kept: KeptModule, entries: Mapping[str, Any], saved: SavedByName, structure: Structure
    ) -> dict[str, Form]:
        forms = saved_forms(saved, structure | self.extras(kept, structure))
        forms = {name: form for name, form in forms.items() if not self.skips(kept, name)}
        # A file has a tied weight once, under any of its names.
        given = {address(entries[name]) for name in forms if name in entries}
        for name, own in entries.items():
            is_missing = is_tensor(own) and name not in forms and address(own) not in given
            # Many published files lack a batch norm's count, and torch loads them all the same.
            if is_missing and not (self.skips(kept, name) or name.endswith("num_batches_tracked")):
                raise Error(f'the file has no tensor "{kept.name}/{name}"; {REMEDY}')
        parameters = kept.parameters()
        for name, form in forms.items():
            where, own = f"{kept.name}/{name}", entries.get(name)
            if name not in entries and "slot" not in form:
                raise Error(f'the module has no tensor "{where}"; name it in weights_skip')
            if has_fixed_form(own, name in parameters, form):
                check_converts(where, lent_tensor(name, form, saved), own)
        return forms

    def take(self, kept: Kept, saved: SavedByName, structure: Structure) -> None:
        self.waiting.discard(kept.name)
        if not self.states:
            self.states = {name: each.get_state() for name, each in self.kept.items()}
            self.copies = self.plan()
        if self.copies is None:
            return  # the plan has been refused
        if kept.name in self.takes and isinstance(kept, KeptModule):
            self.take_module(kept, saved, structure)
        elif kept.name in self.takes and isinstance(kept, KeptTensor):
            self.take_tensor(kept, saved, structure)
        if not self.waiting:
            self.update_copies(self.copies)

    def take_tensor(self, kept: KeptTensor, saved: SavedByName, structure: Structure) -> None:
        values, _ = kept.lent(saved, structure)
        if not is_lazy(values):
            fill(kept.value, values)

    def take_module(self, kept: KeptModule, saved: SavedByName, structure: Structure) -> None:
        state = self.states[kept.name]
        entries = by_bare_name(state)
        saved = renamed(saved, kept, entries) if self.is_plain else saved
        # The program's own tensors are filled where they fit, so they keep their types.
        forms = dict(self.takes[kept.name])
        for name, form in self.takes[kept.name].items():
            own: Any = entries.get(name)
            if (is_dense(own) or is_sharded(own)) and "kind" not in form:
                values = lent_tensor(name, form, saved)
                if values.shape == own.shape:
                    fill(own, values)
                    del forms[name]
        kept.apply(state, saved, forms, self.extras(kept, structure), Sharing())

    def plan(self) -> dict[str, list[tuple[Any, Any]]]:
        """Returns the copies, by the name of what holds them."""
        names = list(self.takes)[1:] if self.is_plain else []
        rivals = {name: self.takes.pop(name) for name in names}
        if self.is_plain and not self.takes:
            absent = Error("the file's tensors are named for no kept module; keep the model")
            raise max(self.misfits, key=lambda each: each[0], default=(0, absent))[1]
        copies = self.find_copies()
        for name in rivals:
            if not copies[name] and not self.is_within_loaded(name):
                raise Error(
                    f'the file fits both "{next(iter(self.takes))}" and "{name}"; name the one '
                    "that it is not for in weights_skip"
                )
        # Those are copies of the first, and the file has more for them than its rounded values.
        self.takes |= rivals
        copies |= {name: [] for name in rivals}
        for name in () if self.is_plain else self.kept:
            if name in self.offered_nothing and not copies[name]:
                self.check_needs_nothing(self.kept[name])
        return copies

    def tensors_of(self, name: str) -> dict[str, Any]:
        kept = self.kept[name]
        found = kept.tensors_in(self.states[name])
        found |= {key: each for key, each in kept.parameters().items() if key in found}
        return {key: local_of(each) for key, each in found.items()}

    def loaded_weights(self) -> dict[object, Weight]:
        weights: dict[object, Weight] = {}
        for owner, forms in self.takes.items():
            parameters = self.kept[owner].parameters()
            for name, tensor in self.tensors_of(owner).items():
                if name in forms:
                    weights.setdefault(address(tensor), Weight(name, tensor, name in parameters))
        return weights

    def is_within_loaded(self, name: str) -> bool:
        weights = self.loaded_weights()
        return all(address(each) in weights for each in self.tensors_of(name).values())

    def check_needs_nothing(self, kept: Kept) -> None:
        weights = self.loaded_weights()
        for name, tensor in self.tensors_of(kept.name).items():
            if not self.skips(kept, name) and address(tensor) not in weights:
                where = f"{kept.name}/{name}".rstrip("/")
                raise Error(f'the file has no tensor "{where}"; {REMEDY}')

    def families(self, kept: Kept) -> Iterator[dict[str, Any]]:
        """The sets of tensors of which each may be one copy of a model."""
        if isinstance(kept, KeptOptimizer):
            weights = weights_of(kept.value.param_groups)
            kept_weights = set(map(id, kept.kept_parameters().values()))
            yield {
                f"params/{i}": local_of(each)
                for i, each in enumerate(weights)
                if id(each) not in kept_weights
            }
            by_key: dict[str, dict[str, Any]] = collections.defaultdict(dict)
            for i, weight in enumerate(weights):
                for key, each in kept.value.state.get(weight, {}).items():
                    by_key[key][f"{key}/{i}"] = local_of(each)
            yield from by_key.values()
        else:
            taken = self.takes.get(kept.name, {})
            yield {
                key: each for key, each in self.tensors_of(kept.name).items() if key not in taken
            }

    def find_copies(self) -> dict[str, list[tuple[Any, Any]]]:
        copies: dict[str, list[tuple[Any, Any]]] = {name: [] for name in self.kept}
        weights = self.loaded_weights()
        if not weights:
            return copies
        originals = Originals(weights.values())
        parameters = [each.tensor for each in weights.values() if each.is_parameter]
        parameters = [each for each in parameters if comparable(each) is not None]
        for name, kept in self.kept.items():
            for family in self.families(kept):
                values = {key: each for key, each in family.items() if address(each) not in weights}
                copies[name] += originals.copied_in(name, values)
                copies[name] += originals.flattened_in(values, parameters)
        return copies

    def update_copies(self, copies: Mapping[str, list[tuple[Any, Any]]]) -> None:
        for name, pairs in copies.items():
            for copy, original in pairs:
                fill(copy, comparable(original))
            kept = self.kept[name]
            if pairs and type(kept) is KeptObject:  # its state_dict may have given copies again
                kept.set_state(self.states[name], {})
