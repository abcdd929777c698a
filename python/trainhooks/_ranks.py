"""Communicators on torch.distributed and mpi4py, and where a process runs."""

import array
import collections
import importlib
from collections.abc import Callable
from datetime import timedelta
from typing import Any, ClassVar, NamedTuple

from . import _core
from ._values import loaded

STRATEGIES = ("one device", "one host", "many hosts", "tpu")


class Topology(NamedTuple):
    """A number that the launcher doesn't give is None."""

    launcher: str
    role: str
    rank: int
    ranks: int
    local_rank: int | None
    local_ranks: int | None
    hosts: int | None
    gpus: int | None
    tpu_chips: int
    strategy: str


def topology_from(fields: tuple[Any, ...]) -> Topology:
    return Topology._make(
        [*(None if each == -1 else each for each in fields[:-1]), STRATEGIES[fields[-1]]]
    )


def where() -> Topology:
    """Where am I? By the launcher's variables; `run.topology` also knows the communicator."""
    return topology_from(_core.where())


class Comm:
    """The core's collectives, on views of its memory."""

    rank: int
    ranks: int
    error: BaseException | None = None
    allowance: Callable[[], float] = staticmethod(lambda: 0.0)
    """The seconds that a collective may wait beyond the program's own time-out."""

    def call(self, collective: str, *arguments: object) -> bool:
        try:
            if self.error is None:
                getattr(self, collective)(*arguments)
        except BaseException as error:
            self.error = error
        return self.error is None

    def longest(self, data: bytes) -> int:
        length = array.array("d", [len(data)])
        self.require("all_reduce", memoryview(length).cast("B"), 1)
        return int(length[0])

    def require(self, collective: str, *arguments: object) -> None:
        if not self.call(collective, *arguments):
            raise _core.Error("the ranks can't reach each other") from self.error

    def text_of_first(self, text: bytes) -> bytes:
        """Rank 0's text, which spaces may follow."""
        padded = bytearray(text.ljust(self.longest(text)))
        self.require("broadcast", memoryview(padded), 0)
        return bytes(padded)

    def leave(self, error: BaseException) -> None:
        """The other ranks may be in a collective of the program's, so don't wait for them."""
        self.error = self.error or error

    def release(self) -> None: ...


def timeout_of(group: Any) -> timedelta:
    """How long the program's own collectives wait for a rank."""
    backends = [group._get_backend(device) for device in group._device_types]
    timeouts = [each.options._timeout for each in backends if hasattr(each, "options")]
    shortest: timedelta = min(timeouts, default=loaded("torch.distributed").default_pg_timeout)
    return shortest


class TorchComm(Comm):
    """On a gloo group of its own, so that an agreement never waits for a GPU. torch doesn't know of
    that group, so it lives on after `destroy_process_group`."""

    opened: ClassVar[collections.Counter[tuple[int, ...]]] = collections.Counter()

    def __init__(self, group: Any) -> None:
        self.torch = loaded("torch")
        self.dist = self.torch.distributed
        self.rank, self.ranks = group.rank(), group.size()
        self.timeout = timeout_of(group)
        members = tuple(self.dist.get_process_group_ranks(group))
        self.opened[members] += 1
        store = self.dist.distributed_c10d._get_process_group_store(group)
        self.group = self.dist.ProcessGroupGloo(
            self.dist.PrefixStore(f"trainhooks/{self.opened[members]}/", store),
            self.rank,
            self.ranks,
            self.timeout,
        )
        self.granted = 0.0

    def call(self, collective: str, *arguments: object) -> bool:
        if (allowance := self.allowance()) != self.granted:
            self.granted = allowance
            self.group._set_default_timeout(self.timeout + timedelta(seconds=allowance))
        return super().call(collective, *arguments)

    def tensor(self, view: memoryview, dtype: str = "uint8") -> Any:
        return self.torch.frombuffer(view, dtype=getattr(self.torch, dtype))

    def all_reduce(self, values: memoryview, maximum: int) -> None:
        operation = self.dist.ReduceOp.MAX if maximum else self.dist.ReduceOp.SUM
        self.group.allreduce(self.tensor(values, "float64"), operation).wait()

    def broadcast(self, data: memoryview, root: int) -> None:
        self.group.broadcast(self.tensor(data), root).wait()

    def all_gather(self, mine: memoryview, everyone: memoryview) -> None:
        parts = list(self.tensor(everyone).chunk(self.ranks))
        self.group.allgather(parts, self.tensor(mine)).wait()

    def gather(self, mine: memoryview, everyone: memoryview) -> None:
        parts = list(self.tensor(everyone).chunk(self.ranks)) if self.rank == 0 else []
        self.group.gather(parts, self.tensor(mine), 0).wait()

    def release(self) -> None:
        # Its threads end with the last reference. One that still holds a tensor of ours when Python
        # exits would abort the process.
        del self.group


class MpiComm(Comm):
    def __init__(self, communicator: Any) -> None:
        self.mpi = loaded("mpi4py.MPI")
        self.own = communicator.Dup()
        self.rank = self.own.Get_rank()
        self.ranks = self.own.Get_size()

    def all_reduce(self, values: memoryview, maximum: int) -> None:
        self.own.Allreduce(
            self.mpi.IN_PLACE, values.cast("d"), self.mpi.MAX if maximum else self.mpi.SUM
        )

    def broadcast(self, data: memoryview, root: int) -> None:
        self.own.Bcast(data, root)

    def all_gather(self, mine: memoryview, everyone: memoryview) -> None:
        self.own.Allgather(mine, everyone)

    def gather(self, mine: memoryview, everyone: memoryview) -> None:
        self.own.Gather(mine, everyone if self.rank == 0 else None)

    def leave(self, error: BaseException) -> None:
        super().leave(error)
        importlib.import_module("mpi4py.run").set_abort_status(1)  # MPI_Finalize would wait

    def release(self) -> None:
        if not self.mpi.Is_finalized():
            self.own.Free()


def comm_for(given: object) -> Comm | None:
    dist, mpi = loaded("torch.distributed"), loaded("mpi4py.MPI")
    has_torch = dist is not None and dist.is_available() and dist.is_initialized()
    if given is False or (given is None and not has_torch):
        return None
    if has_torch and (given is None or isinstance(given, dist.ProcessGroup)):
        return TorchComm(given or dist.group.WORLD)
    if mpi and isinstance(given, mpi.Comm):
        return MpiComm(given)
    raise TypeError(
        f"comm is {given!r}; give an mpi4py communicator, a torch process group, or False"
    )
