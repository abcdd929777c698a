"""A script's global variable, as an object that can be kept."""

from typing import Any


class Global:
    """The script may set it only later."""

    def __init__(self, variables: dict[str, Any], name: str) -> None:
        if not (isinstance(name, str) and name.isidentifier()):
            raise TypeError(f'{name!r} is no name; write it like run.keep_globals("best_loss")')
        self.variables, self.name = variables, name

    def state_dict(self) -> dict[str, Any]:
        return {self.name: self.variables[self.name]} if self.name in self.variables else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.variables.update(state)
