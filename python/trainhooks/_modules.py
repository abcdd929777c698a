"""A kept torch module. Its tensors have the bare module's names, however it is wrapped."""

import copy
from collections.abc import Container, Mapping
from typing import Any

from ._core import Error
from ._forms import (
    Form,
    describe,
    fill,
    has_left_layout,
    is_dense,
    is_lazy,
    is_plain,
    lent_tensor,
    part_names,
    take_layout,
)
from ._kept import RESUME_REMEDY, Kept, Structure, check_fits
from ._memory import Sharing, address
from ._placing import can_take
from ._shards import is_sharded
from ._tensors import SavedByName
from ._tree import Decoder, Finder, check_left, leaves, outline
from ._values import is_tensor, loaded


def without_wrappers(module: Any) -> Any:
    parallel = loaded("torch").nn.parallel
    while True:
        if isinstance(module, parallel.DistributedDataParallel | parallel.DataParallel):
            module = module.module
        elif hasattr(module, "_orig_mod"):
            module = module._orig_mod
        else:
            return module


def bare(key: str) -> str:
    return key.replace("_orig_mod.", "").replace("_checkpoint_wrapped_module.", "")


def by_bare_name(entries: Any) -> dict[str, Any]:
    return {bare(key): value for key, value in dict(entries).items()}


def saved_forms(saved: SavedByName, structure: Structure) -> dict[str, Form]:
    """The form of each of a module's own tensors, which leaves out those inside its extras."""
    forms: dict[str, Form] = structure.get("forms", {})
    others = {part for name, form in forms.items() for part in part_names(name, form)}
    others |= {
        part for name, _, form in leaves(structure.get("extras")) for part in part_names(name, form)
    }
    return {name: {} for name in saved if name not in others} | forms


def refuse_fsdp1(name: str, module: Any) -> None:
    kind = getattr(loaded("torch.distributed.fsdp"), "FullyShardedDataParallel", ())
    if any(isinstance(each, kind) for each in module.modules()):
        raise Error(
            f'"{name}" is wrapped in FullyShardedDataParallel (FSDP1), whose flat shards a '
            "checkpoint can't place; shard it with torch.distributed.fsdp.fully_shard (FSDP2)"
        )


class KeptModule(Kept):
    is_weights = True

    def __init__(self, name: str, value: Any, others: Mapping[str, Kept]) -> None:
        super().__init__(name, without_wrappers(value), others)
        refuse_fsdp1(name, self.value)
        self.required_grad = {key: each.requires_grad for key, each in self.parameters().items()}
        self.first_buffers = set(self.buffers())

    def get_state(self) -> Any:
        return self.value.state_dict()

    def parameters(self) -> dict[str, Any]:
        return by_bare_name(self.value.named_parameters(remove_duplicate=False))

    def buffers(self) -> dict[str, Any]:
        return by_bare_name(self.value.named_buffers(remove_duplicate=False))

    def frozen_names(self) -> Container[str]:
        """Beside frozen weights there may be large buffers, as a quantised model has."""
        names = {name for name, each in self.parameters().items() if not each.requires_grad}
        return names and names | self.buffers().keys()

    def encode(self, state: Any, encoder: Finder) -> Structure:
        entries, parameters, buffers = by_bare_name(state), self.parameters(), self.buffers()
        forms = {name: encoder.add(name, each) for name, each in entries.items() if is_tensor(each)}
        for name, form in forms.items():
            if "moved" in form and (name in parameters or name in buffers):
                form["slot"] = "parameter" if name in parameters else "buffer"
        extras = {name: each for name, each in entries.items() if name not in forms}
        structure = {
            "forms": {name: form for name, form in forms.items() if form},
            "extras": extras and encoder.encode(extras),
            "emptied": sorted(self.first_buffers - set(buffers)),
            # Only what training has changed, so that a relaunch is free to freeze other weights.
            "requires_grad": {
                name: each.requires_grad
                for name, each in parameters.items()
                if each.requires_grad != self.required_grad.get(name)
            },
        }
        return {key: each for key, each in structure.items() if each}

    def owners(self) -> dict[str, tuple[str, Any]]:
        """Each submodule and the prefix of its keys, by its bare prefix."""
        named = self.value.named_modules(remove_duplicate=False)
        prefixes = [(f"{name}." if name else "", module) for name, module in named]
        return {bare(prefix): (prefix, module) for prefix, module in prefixes}

    def check_entries(self, state: Any, saved: SavedByName, structure: Structure) -> None:
        if "state" in structure:
            raise Error(f'"{self.name}" was no module in the checkpoint; {RESUME_REMEDY}')
        entries, parameters = by_bare_name(state), self.parameters()
        forms, owners = saved_forms(saved, structure), self.owners()
        extras = [key for key, _ in structure.get("extras", ("", ()))[1]]
        known = {*forms, *extras, *structure.get("emptied", ())}
        for name in entries:
            if name not in known:
                raise Error(f'the checkpoint has no tensor "{self.name}/{name}"; {RESUME_REMEDY}')
        in_own_order = {key: forms[key] for key in entries if key in forms} | forms
        for name, form in in_own_order.items():
            where, own = f"{self.name}/{name}", entries.get(name)
            if name not in entries and not ("moved" in form and split_key(name)[0] in owners):
                raise Error(f'the module has no tensor "{where}"; {RESUME_REMEDY}')
            if has_fixed_form(own, name in parameters, form):
                check_fits(where, lent_tensor(name, form, saved), own)

    def check(self, saved: SavedByName, structure: Structure) -> None:
        self.check_entries(self.get_state(), saved, structure)

    def place(self, saved: SavedByName, structure: Structure) -> SavedByName:
        entries, parameters = by_bare_name(self.get_state()), self.parameters()
        for name, form in saved_forms(saved, structure).items():
            own, parameter = entries.get(name), parameters.get(name)
            if is_plain(form) and can_take(own, saved[name]) and saved[name].data is None:
                is_own = is_fillable(own, parameter, form) and not has_left_layout(parameter, form)
                saved[name].values = own if is_own or saved[name].is_left_out else None
        return saved

    def load(self, saved: SavedByName, structure: Structure, sharing: Sharing) -> None:
        state, forms = self.get_state(), saved_forms(saved, structure)
        try:
            if not all(map(is_plain, forms.values())):  # their forms are known only now
                self.check_entries(state, saved, structure)
        except Error:
            self.get_state()  # as the other ranks will
            raise
        self.apply(state, saved, forms, structure, sharing)

    def apply(
        self,
        state: Any,
        saved: SavedByName,
        forms: Mapping[str, Form],
        structure: Structure,
        sharing: Sharing,
    ) -> None:
        """Loads the tensors of `forms`, which fit, over `state`, the module's present one."""
        decoder = Decoder(self.name, saved, {}, sharing)
        is_inference = any(is_dense(each) and each.is_inference() for each in state.values())
        try:
            state = self.merged(state, forms, structure, decoder)
            given = dict(outline(by_bare_name(state), self.name))
            with loaded("torch").inference_mode(is_inference):
                self.value.load_state_dict(state)
        finally:
            left = self.get_state()
        check_left(given, dict(outline(by_bare_name(left), self.name)))
        parameters = self.parameters()
        for name, requires_grad in structure.get("requires_grad", {}).items():
            if name in parameters:
                parameters[name].requires_grad_(requires_grad)
        for name, each in (by_bare_name(left) | self.buffers() | parameters).items():
            sharing.restored[f"{self.name}/{name}"] = each
        self.note_origins(left, decoder.moved | {key for key in forms if "moved" in forms[key]})

    def merged(
        self,
        state: Any,
        forms: Mapping[str, Form],
        structure: Structure,
        decoder: Decoder,
    ) -> Any:
        """What `load_state_dict` is to get. The module is given a place for each of its tensors."""
        state = copy.copy(state)
        keys, owners = {bare(key): key for key in state}, self.owners()
        parameters, buffers = self.parameters(), self.buffers()
        for name in structure.get("emptied", ()):
            if name in buffers:
                prefix, leaf = split_key(name)
                owners[prefix][1].register_buffer(leaf, None, persistent=name in keys)
                state.pop(keys.get(name), None)
        for name, each in (decoder.decode(structure.get("extras")) or {}).items():
            state[keys.get(name, name)] = each
        for name, form in forms.items():
            is_in_place = is_plain(form) and decoder.saved[name].values is not None
            if is_in_place or form.get("kind") == "lazy":
                continue
            prefix, leaf = split_key(name)
            key = keys.get(name) or owners[prefix][0] + leaf
            own = state.get(key)
            if has_left_layout(parameters.get(name), form):
                take_layout(parameters[name], name, form, decoder.saved)
                state[key] = parameters[name].detach()
                continue
            if is_fillable(own, parameters.get(name), form):
                values = lent_tensor(name, form, decoder.saved)
                if describe(values) == describe(own):
                    fill(own, values)  # so the bulk of a model needs no other copy
                    continue
            device = self.device_for(own, form)
            state[key] = decoder.make_tensor(name, form, device)
            if name in parameters and not is_lazy(own):
                continue
            if form.get("slot") == "parameter" and name not in parameters:
                parameter = loaded("torch").nn.Parameter(state[key], requires_grad=False)
                owners[prefix][1].register_parameter(leaf, parameter)
            elif needs_new_buffer(buffers.get(name), state[key], form):
                set_buffer(owners[prefix][1], leaf, state[key])
        return state

    def device_for(self, own: Any, form: Form) -> str:
        saved = str(form.get("device", "cpu"))
        if is_tensor(own) and ("moved" not in form or saved.startswith(own.device.type)):
            return str(own.device)
        beside = next(self.value.parameters(), None)
        return str(beside.device) if beside is not None and beside.device.type == saved else saved


def split_key(name: str) -> tuple[str, str]:
    prefix, dot, leaf = name.rpartition(".")
    return prefix + dot, leaf


def has_fixed_form(own: Any, is_parameter: bool, form: Form) -> bool:
    """Whether a saved tensor must fit the module's entry, and can't give it another shape."""
    if not is_tensor(own) or is_lazy(own) or form.get("kind") == "lazy":
        return False
    return is_parameter or is_sharded(own) or ("moved" not in form and own.numel() > 0)


def is_fillable(own: Any, parameter: Any, form: Form) -> bool:
    """Whether an entry of the present state is memory that is known to be the saved tensor's."""
    if not is_dense(own):
        return is_sharded(own)
    return "moved" not in form or (parameter is not None and address(own) == address(parameter))


def needs_new_buffer(own: Any, saved: Any, form: Form) -> bool:
    if is_lazy(own):
        return False
    is_unshaped = own is not None and not own.numel() and describe(own) != describe(saved)
    return form.get("slot") == "buffer" or is_unshaped


def set_buffer(module: Any, name: str, value: Any) -> None:
    if name in module._buffers:
        module._buffers[name] = value
    else:
        vars(module).pop(name, None)  # a plain None that stood in for it
        module.register_buffer(name, value)
