"""The run: the C API in Python's idiom. Decisions are the core's."""

import array
import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar, cast, overload

from ._containers import with_members
from ._core import Error
from ._data import BatchSampler, Loader
from ._epochs import NAME as DATA_NAME
from ._epochs import Epochs, KeptPlace
from ._evaluation import Evaluation
from ._feed import Feed
from ._globals import Global
from ._gradients import GradientsHook
from ._hooks import GaugeAdapter, HookAdapter, Record, SinkAdapter
from ._images import is_picture, png_of
from ._kept import NEEDS_SAME_RANKS
from ._late import Guard
from ._loops import batches_of_epoch, batches_of_run, each_epoch
from ._parameters import flattened, named_parts
from ._random import GlobalRandom, RandomHook, borrowed
from ._ranks import Topology, topology_from
from ._session import Outcome, Session
from ._state import Keeper, Provider, has_loss_scaler
from ._statements import Counted
from ._tuning import TuningHook
from ._unkept import UnkeptHook
from ._values import cadence, choose, floats, is_on_device, number, plain, utf8

Item = TypeVar("Item")
TASKS = {"log": 0, "eval": 1, "samples": 2, "trace": 3}
REDUCTIONS = {"none": 0, "mean": 1, "sum": 2, "max": 3}


def is_given(options: Mapping[str, object], name: str) -> bool:
    variable = os.environ.get(f"TRAINHOOKS_{name.upper()}", "")
    return options.get(name) is not None or bool(variable.strip())


class Hook:
    """Override the callbacks that you need. An exception in one fails the run.

    A hook that has `state_dict` and `load_state_dict` is kept in checkpoints.
    """

    every: str | int | None = None
    """A cadence: `before_step` and `after_step` are called only on its steps."""
    at_ends = False
    """The cadence also fires on a launch's first step and on the run's last."""
    reporting = False
    """`after_step` comes after all other hooks, when the step's values are final."""

    def begin(self, run: "Run") -> None:
        """Before the restore."""

    def ready(self, run: "Run") -> None:
        """The state is restored or broadcast."""

    def before_step(self, run: "Run") -> None: ...

    def after_step(self, run: "Run") -> None: ...

    def end(self, run: "Run", outcome: Outcome) -> None:
        """Always called."""


def overrides(hook: object, callback: str) -> bool:
    method = getattr(hook, callback, None)
    return method is not None and getattr(method, "__func__", None) is not getattr(Hook, callback)


class Stretch:
    """Calls `begin` and `end` around a `with` block, more cheaply than a generator would."""

    __slots__ = ("arguments", "begin", "end")

    def __init__(
        self, begin: Callable[..., None], end: Callable[[], None], *arguments: str
    ) -> None:
        self.begin, self.end, self.arguments = begin, end, arguments

    def __enter__(self) -> None:
        self.begin(*self.arguments)

    def __exit__(self, *_: object) -> None:
        self.end()


class Run(Session):
    """A training run. Use it in a `with` block, and iterate over it for the steps, from 1.

    Keywords are the options' names, and TRAINHOOKS_<NAME> overrides any of them. `comm` is an
    mpi4py communicator, a torch process group, or False; by default it is torch.distributed if that
    is initialised. The global random states are kept for each rank unless `keep_random` is False.

    A finish leaves the block normally, as does `break`. A stop leaves it through SystemExit(75). An
    exception fails the run, saves nothing and propagates.
    """

    def __init__(
        self,
        dir: str | os.PathLike[str] | None = None,
        *,
        comm: object = None,
        keep_random: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(comm, {"dir": dir, "tracker_python": sys.executable, **options})
        self._seeks_loss = not is_given(options, "loss_metric")
        self._seeks_score = not is_given(options, "best_metric")
        if self._comm:
            self._comm.allowance = self._allowance
        self._hook_names: list[str] = []
        self._keeper = Keeper(
            self._listed, self._caught, self._skips_weight, Guard(self._fence, self._undo)
        )
        self._has_nonfinite_policy = is_given(options, "on_nonfinite")
        is_seeded = is_given(options, "seed")
        self._random = GlobalRandom(self.options["seed"] if is_seeded else None, self.rank)
        self._random_hook = RandomHook(self._random)
        self.add_hook(cast(Hook, self._random_hook))
        self._tuning = TuningHook(self._keeper.kept, self._comm, self._undo)
        self._gradients = GradientsHook(self._keeper, self._undo)
        self.add_hook(cast(Hook, self._tuning))
        self.add_hook(cast(Hook, self._gradients))
        self.add_hook(cast(Hook, UnkeptHook(self._keeper.kept, self._undo)))
        if keep_random and not self.options["read_only"]:
            self._provide(self._keeper.provider("trainhooks.random", self._random), per_rank=True)
        self._epochs = Epochs(self, keep_random, self._start_random, self._undo_repeated_code)
        self._undo.callback(self._epochs.release)
        self.add_hook(cast(Hook, self._epochs))
        if not self.options["read_only"]:
            place = KeptPlace(DATA_NAME, self._epochs, {})
            self._provide(Provider(place, self._keeper), per_rank=True)

    def _start_random(self) -> None:
        self._random_hook.start(self.step + 1)

    def _undo_repeated_code(self) -> None:
        self._restore_again()
        self._tuning.ready(self)

    def _allowance(self) -> float:
        """After a finish one rank may work on for long, and without us nobody would wait for it."""
        if (ending := self._ending()) and ending[0] == 0:
            return 365 * 86400.0
        return 4 * self._progress()[5] / 1e9  # a save may go slower than expected

    def _end_loop(self) -> None:
        self._random.take_over(0)
        super()._end_loop()

    @property
    def topology(self) -> Topology:
        return topology_from(self._where())

    def due(self, task: Literal["log", "eval", "samples", "trace"]) -> bool:
        return self._due(choose("task", task, TASKS))

    # State

    def _keep(self, objects: dict[str, object], per_rank: bool) -> None:
        # A reader on several ranks need not have as many as the job that counted.
        keeps_counts = not (self.options["read_only"] and self.ranks > 1)
        for name, value in with_members(objects, self._keeper.kept):
            scales_loss = has_loss_scaler(value) and not self._has_nonfinite_policy
            provider = self._keeper.provider(name, value)
            if per_rank:
                provider.kept.rescaling = NEEDS_SAME_RANKS
            self._provide(provider, per_rank, scales_loss)
            if keeps_counts and (counts := self._keeper.counts_provider(name, value)):
                self._provide(counts, per_rank=True)
        for hook in (self._tuning, self._gradients):
            if hook.has_begun:  # a later hook keeps something in its own `begin`
                hook.begin(self)

    def _provide(self, provider: Provider, per_rank: bool, scales_loss: bool = False) -> None:
        kept = provider.kept
        kept.per_rank, kept.rank, kept.ranks = per_rank, self.rank, self.ranks
        self._add_provider(
            provider, kept.name, per_rank, not kept.is_weights, scales_loss, kept.rescaling
        )

    def _guard_late_tensors(self) -> None:
        """The core calls this when a save has begun to copy some."""
        self._keeper.guard_late_tensors()

    def _skips_weight(self, name: str) -> bool:
        return self._matches(self.options["weights_skip"], name)

    def keep(self, /, **objects: object) -> None:
        """Names training state, before the first step: tensors, arrays, random generators,
        anything with `state_dict` and `load_state_dict`, and dicts, lists, dataclasses and
        namespaces. It is restored in place or, on a fresh start, broadcast."""
        self._keep(objects, per_rank=False)

    def keep_globals(self, *names: str) -> None:
        """Keeps global variables of the calling module, such as numbers. A resume assigns them."""
        caller = sys._getframe(1)
        code = caller.f_code
        for name in names:
            if name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                raise Error(
                    f'"{name}" is a local variable of {code.co_name}, which can\'t be assigned '
                    "from outside; put it in a dict or a namespace, and keep that"
                )
            self.keep(**{f"globals.{name}": Global(caller.f_globals, name)})

    def keep_per_rank(self, /, **objects: object) -> None:
        """As `keep`, for state that differs by rank."""
        self._keep(objects, per_rank=True)

    # Data

    def epochs(self) -> Iterator[int]:
        """The epochs that are left, counted from 0. Code after an epoch's inner loop belongs to its
        last step, so it runs once, whenever the job is stopped."""
        return each_epoch(self._epochs)

    @overload
    def batches(self, loader: Iterable[Item]) -> Iterator[Item]: ...
    @overload
    def batches(self, loader: Iterable[Item], *, accumulate: int) -> Iterator[list[Item]]: ...
    def batches(self, loader: Iterable[Any], *, accumulate: int | None = None) -> Iterator[Any]:
        """A step for each batch of any iterable, or for each list of up to `accumulate` of them. A
        resume goes on with the next batch. Outside `epochs()`, it goes round until the run ends."""
        if accumulate is not None and (not isinstance(accumulate, int) or accumulate < 1):
            raise ValueError(f"accumulate is {accumulate!r}; give a number of batches, such as 4")
        loop = batches_of_epoch if self._epochs.is_open else batches_of_run
        return Counted(loop(self._epochs, loader, accumulate))

    def begin_epoch(self) -> bool:
        """For a framework's callbacks: begins epoch `epochs_done`, or goes back into it after a
        resume. It ends an open step first, and returns as `goes_on` does."""
        return self._epochs.begin_epoch(runs_code=True)

    def feed(self, loader: Iterable[Item]) -> Feed[Item]:
        """After `begin_epoch`: the loader's batches from where the epoch stands. Collective."""
        return self._epochs.open_feed(loader)

    def expect_epoch_end(self, step: int) -> None:
        """Optional. Work on a cadence in epochs is then due from the start of that step."""
        self._expect_epoch_end(step)

    def end_epoch(self) -> None:
        """Call it before the `end_step` of the epoch's last step."""
        self._epochs.end_epoch()

    def batch_sampler(self) -> BatchSampler:
        return BatchSampler(self)

    def loader(self, dataset: Any, **settings: Any) -> Iterable[Any]:
        """A DataLoader that gives one batch for each step: `zip(run, run.loader(data))`. It resumes
        exactly, random augmentation included. `settings` are DataLoader's, such as num_workers."""
        return Loader(BatchSampler(self), dataset, settings, self._epochs.loading_for)

    def shard(self, rows: int) -> range:
        """This rank's share of an evaluation set, with no padding."""
        return range(*self._shard(rows))

    # Logging

    def _is_guarded(self, name: str) -> bool:
        """Whether a guard needs this value now, or might once the core has seen its name."""
        loss, goal = self._guarded_metrics()
        may_be_loss, may_be_score = self._role(name)
        if name == goal[4:] or (may_be_score and self._seeks_score):
            return True
        return (name == loss or (may_be_loss and self._seeks_loss)) and self._due(TASKS["log"])

    def _log_other(self, name: str, value: Any) -> None:
        if isinstance(value, Mapping):
            return self.log({f"{name}/{key}": each for key, each in value.items()})
        if is_picture(value):
            return self.image(name, value)
        may_wait = is_on_device(value) and self._in_step()
        if may_wait and not self._wanted(name) and not self._is_guarded(name):
            return
        content = plain(value)
        if isinstance(content, list | tuple) and (len(content) != 1 or content is value):
            self._log_vector(
                name, array.array("d", [number(name, each) for each in content]).tobytes()
            )
        else:
            self.log(name, number(name, content))

    def wanted(self, name: str) -> bool:
        """Whether anyone will use this value in the open step."""
        return self._wanted(name)

    def count(self, *, samples: int | None = None, tokens: int | None = None) -> None:
        """This rank's work in the open step, in place of batch_size and no tokens. Repeats add
        up."""
        self._count(-1 if samples is None else samples, -1 if tokens is None else tokens)

    def declare(
        self,
        name: str,
        *,
        unit: str | None = None,
        format: str | None = None,
        reduce: Literal["mean", "sum", "max"] | None = None,
    ) -> None:
        """A metric's unit, its format on the console, and how the ranks' values become one."""
        self._declare(name, unit, format, choose("reduction", reduce, REDUCTIONS))

    def parameters(self, /, *configurations: object, **values: object) -> None:
        """Records hyperparameters, before the first step: those in dicts, Namespaces and
        dataclasses, and those given by name. Nested ones get dotted names."""
        for given in (named_parts(configurations) | values).items():
            for name, value in flattened(*given):
                if isinstance(value, str):
                    self._parameter_text(name, utf8(value))
                else:
                    self._parameter(name, value)

    def text(self, name: str, markdown: str) -> None:
        self._text(name, utf8(markdown))

    def histogram(self, name: str, values: Any) -> None:
        self._histogram(name, floats(values))

    def image(self, name: str, png: Any) -> None:
        """Takes a tensor or an array, of one image or a batch, a PIL image, a Matplotlib figure or
        a PNG file's bytes. Tensors and arrays need Pillow."""
        self._image(name, png_of(name, png))

    def print(self, line: object) -> None:
        """A line on rank 0's console that keeps clear of the progress display."""
        self._print(utf8(line))

    def warn(self, line: object) -> None:
        self._warn(utf8(line).decode())

    # Evaluation, samples and spans

    @contextlib.contextmanager
    def evaluation(self) -> Iterator[Evaluation]:
        """Every rank takes part. Afterwards, `get("eval/NAME")` has the figures."""
        self.restore()
        self._eval_begin()
        restored = self._random.restored  # before the loop, it draws what it would have drawn
        try:
            with borrowed(restored) if restored else contextlib.nullcontext():
                yield Evaluation(self)
        except BaseException as error:
            self._fail(self._caught(error))  # even if the program catches it: a part is no score
            raise
        self._eval_end()

    def samples(self) -> contextlib.AbstractContextManager[None]:
        """The time spent making samples is left out of the step time."""
        return Stretch(self._samples_begin, self._samples_end)

    def sample(
        self, input: object = None, target: object = None, prediction: object = None
    ) -> None:
        first, second, third = (
            None if part is None else utf8(part) for part in (input, target, prediction)
        )
        self._sample(first, second, third)

    def span(self, name: str) -> contextlib.AbstractContextManager[None]:
        """A named stretch of the step, on any thread."""
        return Stretch(self._span_begin, self._span_end, name)

    def add_span(self, track: str, name: str, start: float, seconds: float) -> None:
        """A span that you timed, as with CUDA events. `start` is a reading of `time()`."""
        self._span_add(track, name, round(start * 1e9), round(seconds * 1e9))

    def time(self) -> float:
        """Seconds since the run was opened."""
        return self._time_ns() / 1e9

    def work(self) -> contextlib.AbstractContextManager[None]:
        """This rank's own work, without waits for the others, by which a slow rank is found."""
        return Stretch(self._work_begin, self._work_end)

    # Requests, which take effect at the next boundary

    def finish(self, reason: str | None = None) -> None:
        self._finish(reason)

    def stop(self, reason: str | None = None) -> None:
        self._stop(reason)

    def fail(self, reason: str) -> None:
        self._fail(reason)

    def checkpoint(self) -> None:
        self._checkpoint()

    def stop_pending(self) -> bool:
        """Inside an evaluation, True abandons it."""
        return self._stop_pending()

    def end_of_input(self) -> None:
        """The open step found no data. It is not counted, and the run finishes."""
        self._end_of_input()

    def set_step(self, step: int) -> None:
        """For a model that counts its own steps: that count, after this iteration's update."""
        self._set_step(step)

    # Hooks, and the calls that they need

    def add_hook(self, hook: Hook) -> None:
        if isinstance(hook, type):
            raise TypeError(f"add_hook takes an instance, as in {hook.__name__}()")
        name = type(hook).__name__
        name += f".{self._hook_names.count(name)}" if name in self._hook_names else ""
        self._hook_names.append(type(hook).__name__)
        if hasattr(hook, "state_dict"):
            self.keep(**{f"hook.{name}": hook})
        self._add_hook(
            HookAdapter(self, hook),
            name,
            cadence(getattr(hook, "every", None)),
            overrides(hook, "before_step"),
            overrides(hook, "after_step"),
            getattr(hook, "at_ends", False),
            getattr(hook, "reporting", False),
        )

    def add_sink(self, write: Callable[[Record], object]) -> None:
        """`write` gets each record of numbers, on a thread of its own on rank 0."""
        self._add_sink(SinkAdapter(write))

    def add_gauge(
        self,
        prefix: str,
        read: Callable[[], Mapping[str, object]],
        *,
        query_every: object = None,
        log_every: object = None,
        window: int = 1,
        on_console: bool = False,
    ) -> None:
        """`read` gives figures by name, on a thread of its own. They are logged as PREFIX/NAME."""
        self._add_gauge(
            GaugeAdapter(prefix, read),
            prefix,
            cadence(query_every),
            cadence(log_every),
            window,
            on_console,
        )

    def want(self, name: str) -> None:
        """In `before_step`: makes `wanted(name)` true in this step."""
        self._want(name)

    def get(self, name: str) -> float | None:
        """A value of the open step, logged or evaluated."""
        return self._get(name)

    def report(self, name: str, value: Any) -> None:
        """Writes a value in this step's record, whatever log_every says."""
        self._report(name, number(name, value))

    def limit(self, step: int, reason: str = "reached its limit") -> None:
        """In `ready`: the run finishes after this step, unless it has an earlier limit."""
        self._limit(step, reason)

    def deadline(self, seconds: float, reason: str = "a deadline is near") -> None:
        """The launch must have ended, with a checkpoint, when `time()` reaches this."""
        self._deadline(round(seconds * 1e9), reason)
