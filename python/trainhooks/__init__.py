"""Everything around a training step: logs, speed, checkpoints, and a clean stop on every rank.

with trainhooks.Run("runs/mlp", max_epochs=5) as run:
    run.keep(model=model, optimizer=optimizer)
    for epoch in run.epochs():
        for batch in run.batches(loader):
            ...
            run.log(loss=loss)
"""

try:
    from ._core import Error
    from ._core import version as __version__
except ImportError as error:
    raise ImportError(
        f"trainhooks can't load its core: {error}. A build from source needs Jansson and ISA-L: "
        "libjansson4 and libisal2 (Debian, Ubuntu), or jansson and isa-l (Fedora)."
    ) from error

from ._data import BatchSampler
from ._evaluation import Evaluation
from ._feed import Feed
from ._hooks import Record
from ._ranks import Topology, where
from ._run import Hook, Run
from ._session import Outcome
from ._state import is_address, load_weights
from ._workers import shield_future_workers, worker_init

shield_future_workers()

__all__ = [
    "BatchSampler",
    "Error",
    "Evaluation",
    "Feed",
    "Hook",
    "Outcome",
    "Record",
    "Run",
    "Topology",
    "__version__",
    "is_address",
    "load_weights",
    "where",
    "worker_init",
]
