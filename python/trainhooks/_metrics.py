"""What torchmetrics' metrics have counted on this rank, which their `state_dict` leaves out."""

from typing import Any

from ._core import Error
from ._kept import FROM_OTHER_RANKS, TAKES_ALL_RANKS, KeptObject, Structure, holdings
from ._memory import Sharing
from ._modules import bare
from ._tensors import SavedByName
from ._tree import Decoder
from ._values import is_tensor, loaded

# The counters of metrics and wrappers, and a collection's record of which metrics share state.
BOOKKEEPING = (
    "_update_count",
    "_num_vals_seen",
    "_increment_called",
    "_groups",
    "_groups_checked",
    "_state_is_copy",
)


def is_tracker(module: Any) -> bool:
    return isinstance(module, loaded("torchmetrics").wrappers.MetricTracker)


def metrics_in(value: Any) -> dict[str, Any]:
    """The metrics, collections and trackers that a kept value holds, however deep."""
    torchmetrics = loaded("torchmetrics")
    if not torchmetrics:
        return {}
    module_type = loaded("torch").nn.Module
    kinds = torchmetrics.Metric | torchmetrics.MetricCollection
    return {
        bare(name): module
        for prefix, root in holdings(value)
        if isinstance(root, module_type)
        for name, module in root.named_modules(prefix=prefix)
        if isinstance(module, kinds) or is_tracker(module)
    }


def counts_of(metric: Any) -> dict[str, Any]:
    states = getattr(metric, "_defaults", {})
    counts = {name: getattr(metric, name) for name in states} | {
        name: each
        for name, each in vars(metric).items()
        if name in BOOKKEEPING or (is_tensor(each) and not name.startswith("_"))
    }
    return counts | {"length": len(metric)} if is_tracker(metric) else counts


class Counts:
    """The state of all metrics in a kept value, which is searched anew each time."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def state_dict(self) -> dict[str, Any]:
        return {name or ".": counts_of(each) for name, each in metrics_in(self.value).items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        metrics = metrics_in(self.value)
        for name, counts in state.items():
            metric = metrics.get("" if name == "." else name)
            if metric is None:
                continue  # the check of what was left names it
            if is_tracker(metric):
                for _ in range(counts.pop("length") - len(metric)):
                    metric.increment()
                metrics = metrics_in(self.value)
            for key, each in counts.items():
                setattr(metric, key, each)
            if hasattr(metric, "_computed"):
                metric._computed = metric._forward_cache = None


def joined(owner: str, metrics: dict[str, Any], states: list[Any]) -> dict[str, Any]:
    """Several ranks' counts as one rank's, by the reductions that the metrics use between ranks."""
    for name, counts in states[0].items() if len(states) > 1 else ():
        reductions = getattr(metrics.get("" if name == "." else name), "_reductions", {})
        for key, reduce in reductions.items():
            values = [state[name][key] for state in states]
            if isinstance(values[0], list):
                counts[key] = [each for own in values for each in own]
            elif reduce is None:
                raise Error(
                    f'"{owner}/{name}" has per-rank counts that can\'t be joined; resume on at '
                    "least as many ranks as saved it"
                )
            else:
                counts[key] = reduce(loaded("torch").stack(values))
    return states[0] if states else {}


class KeptCounts(KeptObject):
    """A checkpoint from before a metric was added has no counts, and they start from nothing. On
    another number of ranks, each takes the counts of every Nth of the earlier ones."""

    rescaling = TAKES_ALL_RANKS

    def place(self, saved: SavedByName, structure: Structure) -> SavedByName:
        return saved if self.origin == FROM_OTHER_RANKS else super().place(saved, structure)

    def check(self, saved: SavedByName, structure: Structure) -> None:
        if structure:
            super().check(saved, structure)

    def load(self, saved: SavedByName, structure: Structure, sharing: Sharing) -> None:
        if structure and self.origin == FROM_OTHER_RANKS:
            shares = [(saved, structure), *self.of_other_ranks][self.rank :: self.ranks]
            states = [
                Decoder(self.name, own, {}, Sharing()).decode(tree["state"]) for own, tree in shares
            ]
            self.value.load_state_dict(joined(self.name, metrics_in(self.value.value), states))
        elif structure:
            super().load(saved, structure, sharing)
