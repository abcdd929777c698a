"""Lightning's Trainer, with one changed import: `from trainhooks.lightning import Trainer`."""

import contextlib
import functools
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch import callbacks, loggers, strategies
from lightning.pytorch.utilities.model_helpers import is_overridden

from . import Error, Feed, Run, is_address

__all__ = ["Trainer"]

TESTED = "2.6"
try:
    from lightning.pytorch.loops.fetchers import _DataFetcher, _PrefetchDataFetcher
    from lightning.pytorch.loops.fit_loop import _FitLoop
    from lightning.pytorch.loops.progress import _BaseProgress
    from lightning.pytorch.trainer.connectors.logger_connector.result import _ResultCollection
    from lightning.pytorch.utilities.combined_loader import _SUPPORTED_MODES

    _ = _FitLoop.on_advance_start, _FitLoop.on_advance_end, _FitLoop.on_run_end, _FitLoop.skip
except (ImportError, AttributeError) as error:
    raise ImportError(
        f"Lightning {lightning.__version__} lacks what trainhooks needs ({error}); install "
        f"Lightning {TESTED}, with which it is tested"
    ) from error

VERSION = "trainhooks"  # in lightning_logs, apart from the stock Trainer's versions
SUMS = ("value", "cumulated_batch_size")
# Each callback that we can't honour, and why.
REFUSED: dict[type, str] = {
    callbacks.OnExceptionCheckpoint: "fit resumes by itself, from its own checkpoints; remove it",
    callbacks.ModelPruning: "a resume can't load the tensors that it renames; prune before fit",
}


def check_settings(trainer: Any, model: Any, ckpt_path: object) -> None:
    strategy = trainer.strategy
    tuners = callbacks.LearningRateFinder | callbacks.BatchSizeFinder
    refused = {}
    if isinstance(strategy, strategies.DeepSpeedStrategy | strategies.XLAStrategy):
        refused[type(strategy).__name__] = "it has checkpoints of its own; use ddp"
    if getattr(strategy, "_start_method", "popen") != "popen":
        refused["a strategy that spawns or forks"] = "its ranks miss stop signals; use ddp"
    if any(isinstance(each, tuners) for each in trainer.callbacks):
        refused["the Tuner"] = "its trial steps would count; tune with lightning.Trainer first"
    for each in trainer.callbacks:
        for kind, why in REFUSED.items():
            if isinstance(each, kind):
                refused[type(each).__name__] = why
        is_swa = isinstance(each, callbacks.StochasticWeightAveraging)
        if is_swa and each.pl_module_contains_batch_norm(model):
            refused["StochasticWeightAveraging with batch normalisation"] = (
                "its extra epoch can't be resumed; use WeightAveraging"
            )
    if ckpt_path not in (None, "last", "hpc"):
        refused[f"ckpt_path={ckpt_path}"] = "fit resumes by itself; use load_from_checkpoint"
    for name, why in refused.items():
        raise Error(f"trainhooks can't honour {name}: {why}")


def check_folder(trainer: Any, ckpt_path: object) -> None:
    given = os.environ.get("TRAINHOOKS_DIR") or trainer.run_options.get("dir")
    folder = Path(given or trainer.default_root_dir).absolute()
    folders = [folder, folder / "checkpoints", *folder.glob("*/version_*/checkpoints")]
    named = [getattr(each, "dirpath", None) for each in trainer.checkpoint_callbacks]
    folders += [Path(each).absolute() for each in named if each]
    # The stock Trainer would go on from these wherever they are. Beside a bucket they may be ours.
    would_resume = ckpt_path == "last" and not is_address(given or "")
    for stock in () if (folder / "status.json").exists() else folders:
        if (would_resume or stock.is_relative_to(folder)) and any(stock.glob("*.ckpt")):
            raise Error(
                f"{stock} has checkpoints of the stock Trainer, which can't be resumed exactly; "
                "load one with load_from_checkpoint, and use another folder"
            )


class Writer:
    """A SummaryWriter that is made at its first use, since importing that can take seconds."""

    def __init__(self, trainer: "Trainer") -> None:
        self.make = functools.cache(
            lambda: loggers.TensorBoardLogger(trainer.default_root_dir, version=VERSION).experiment
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self.make(), name)


class Logger(loggers.Logger):
    """Gives `self.log`'s values to the run."""

    name, version = "lightning_logs", VERSION

    def __init__(self, trainer: "Trainer") -> None:
        super().__init__()
        self.trainer, self.experiment = trainer, Writer(trainer)

    @property
    def save_dir(self) -> Any:
        return self.trainer.default_root_dir

    def log_hyperparams(self, *_: object, **__: object) -> None:
        """The run records them as it opens."""

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        if self.trainer.fit_loop.is_in_run:
            self.trainer.run.log({name: each for name, each in metrics.items() if name != "epoch"})

    def after_save_checkpoint(self, checkpoint_callback: object) -> None:
        if self.trainer.fit_loop.is_in_run:
            self.trainer.run.checkpoint()


class FinalFile(callbacks.ModelCheckpoint):
    """In place of the default file of each epoch, for `load_from_checkpoint` and "best"."""

    def __init__(self) -> None:
        super().__init__(save_top_k=0)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def on_train_end(self, trainer: Any, pl_module: object) -> None:
        place = {"epoch": trainer.current_epoch - 1, "step": trainer.global_step}
        self.best_model_path = self.format_checkpoint_name(place)
        trainer.save_checkpoint(self.best_model_path)


class Results(_ResultCollection):
    """An epoch's sums exist only once they are logged, and then go on from the `restored` ones."""

    def __init__(self) -> None:
        super().__init__(training=True)
        self.restored: dict[str, dict[str, Any]] = {}

    def __setitem__(self, key: str, metric: Any) -> None:
        vars(metric).update(self.restored.pop(key, {}))
        super().__setitem__(key, metric)

    def sums(self) -> dict[str, dict[str, Any]]:
        return self.restored | {
            key: {name: vars(metric)[name] for name in SUMS if name in vars(metric)}
            for key, metric in self.items()
            if metric.is_tensor and metric.meta.on_epoch and not metric.has_reset
        }


def counters_in(loop: Any, prefix: str = "") -> dict[str, Any]:
    found = {}
    for name, each in vars(loop).items():
        if isinstance(each, _BaseProgress):
            found[prefix + name] = each
        elif hasattr(each, "restarting"):
            found |= counters_in(each, f"{prefix}{name}.")
    return found


class Progress:
    """The loops' counters, the logged values, and the state of callbacks and the data module."""

    def __init__(self, trainer: Any) -> None:
        self.trainer, self.module = trainer, trainer.lightning_module
        self.parts = counters_in(trainer.fit_loop)
        self.parts |= {each.state_key: each for each in trainer.callbacks}
        self.parts |= {"data": trainer.datamodule} if trainer.datamodule else {}
        self.savers = [
            each
            for each in trainer.callbacks
            if is_overridden("on_save_checkpoint", each, lightning.Callback)
        ]
        # Callbacks may take less than they give, so what was loaded stands until the next step.
        self.loaded: dict[str, Any] | None = None

    def as_checkpoint(self) -> dict[str, Any]:
        place = {"epoch": self.trainer.current_epoch, "global_step": self.trainer.global_step}
        return place | {"state_dict": self.module.state_dict()}

    def extras(self) -> dict[str, Any]:
        """What the hooks add to a checkpoint, and weights that a callback swaps in."""
        if not self.savers and not is_overridden("on_save_checkpoint", self.module):
            return {}
        usual = self.as_checkpoint()
        checkpoint = dict(usual)
        for each in self.savers:
            each.on_save_checkpoint(self.trainer, self.module, checkpoint)
        if checkpoint["state_dict"] is not usual["state_dict"]:
            del usual["state_dict"]
        self.module.on_save_checkpoint(checkpoint)
        return {key: each for key, each in checkpoint.items() if key not in usual}

    def state_dict(self) -> dict[str, Any]:
        loop = self.trainer.fit_loop.epoch_loop
        return self.loaded or {
            "parts": {key: each.state_dict() for key, each in self.parts.items()},
            "steps": loop._batches_that_stepped,
            "sums": loop._results.sums(),
            "latest": dict(self.trainer.callback_metrics),
            "extras": self.extras(),
            "should_stop": self.trainer.should_stop,  # min_epochs can put that off
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        loop, self.loaded = self.trainer.fit_loop.epoch_loop, saved
        for key, each in self.parts.items():
            if saved["parts"].get(key):
                each.load_state_dict(saved["parts"][key])
        loop._batches_that_stepped, loop._results.restored = saved["steps"], dict(saved["sums"])
        self.trainer.callback_metrics.update(saved["latest"])
        self.trainer.should_stop = saved["should_stop"]
        if saved["extras"]:
            checkpoint = self.as_checkpoint() | saved["extras"]
            self.module.on_load_checkpoint(checkpoint)
            for each in self.savers:
                each.on_load_checkpoint(self.trainer, self.module, checkpoint)


class Several:
    """A CombinedLoader is its own iterator, which would be taken for one that can't start again."""

    def __init__(self, loader: Any) -> None:
        self.loaders, self.start = loader.flattened, loader.__iter__

    def __iter__(self) -> Any:
        return self.start()


class Fetcher(_DataFetcher):
    """The boundary lies before the first batch of a step, after all that followed the last."""

    def __init__(self, loop: "FitLoop") -> None:
        super().__init__()
        self.loop = loop
        self.feed: Feed[Any] | None = None

    def __iter__(self) -> "Fetcher":
        """Only for its length. Nothing is loaded until the state is restored."""
        loader = self.combined_loader
        loader._iterator = _SUPPORTED_MODES[loader._mode]["iterator"](
            loader.flattened, loader.limits
        )
        return self

    def open(self, run: Run, is_alone: bool) -> Feed[Any]:
        loader, trainer = self.combined_loader, self.loop.trainer
        feed = run.feed(loader.iterables if is_alone else Several(loader))
        left = min(feed.left or math.inf, trainer.num_training_batches - feed.taken)
        if left < math.inf:
            run.expect_epoch_end(run.step + math.ceil(left / trainer.accumulate_grad_batches))
        return feed

    def __next__(self) -> Any:
        loader, trainer = self.combined_loader, self.loop.trainer
        run, is_alone = trainer.run, loader.iterables is loader.flattened[0]
        feed = self.feed = self.feed or self.open(run, is_alone)
        if not feed.has_more():
            raise StopIteration
        if not self.loop.epoch_loop._should_accumulate() and not (
            run.end_step() and run.begin_step()
        ):
            trainer.should_stop = True
            raise StopIteration
        self.loop.progress.loaded = None
        batch = next(feed)
        self.done = feed.taken >= trainer.num_training_batches or not feed.has_more()
        return (batch, feed.taken - 1, 0) if is_alone else batch


class FitLoop(_FitLoop):
    is_in_run = False
    fetcher: Any = None

    @property
    def _data_fetcher(self) -> Any:
        return self.fetcher

    @_data_fetcher.setter
    def _data_fetcher(self, stock: object) -> None:
        if stock is not None and not isinstance(stock, _PrefetchDataFetcher):
            raise Error("trainhooks can't honour dataloader_iter; let training_step take a batch")
        self.fetcher = None if stock is None else Fetcher(self)

    @property
    def skip(self) -> bool:
        """A run that has finished still calls on_train_end, which may put an average in place."""
        return bool(self.max_batches == 0 or self.trainer.limit_train_batches == 0)

    def open_run(self, stack: contextlib.ExitStack) -> Run:
        trainer, module = self.trainer, self.trainer.lightning_module
        counts_steps = trainer.max_steps >= 0 and module.automatic_optimization
        options = {
            "dir": trainer.default_root_dir,
            "max_epochs": self.max_epochs if self.max_epochs >= 0 else None,
            "max_steps": trainer.max_steps if counts_steps else None,
            "console_every": "never" if trainer.progress_bar_callback else None,
        }
        if trainer.fast_dev_run:
            options["dir"] = stack.enter_context(tempfile.TemporaryDirectory())
        run = stack.enter_context(Run(**options | trainer.run_options))
        self.epoch_loop._results, self.progress = Results(), Progress(trainer)
        run.keep(model=module, trainer=self.progress)
        schedulers = [each.scheduler for each in trainer.lr_scheduler_configs]
        for name, parts in (("optimizer", trainer.optimizers), ("scheduler", schedulers)):
            run.keep(**{f"{name}.{i}" if i else name: each for i, each in enumerate(parts)})
        if getattr(trainer.precision_plugin, "scaler", None) is not None:
            run.keep(scaler=trainer.precision_plugin.scaler)
        run.parameters(dict(module.hparams))
        return run

    def run(self) -> None:
        with contextlib.ExitStack() as stack:
            self.trainer.run = self.open_run(stack)
            self.trainer.run.restore()
            self.is_in_run = True
            stack.callback(setattr, self, "is_in_run", False)
            super().run()

    def on_advance_start(self) -> None:
        if not self.trainer.run.begin_epoch():
            raise StopIteration
        super().on_advance_start()
        self.fetcher.feed = None

    def on_advance_end(self) -> None:
        super().on_advance_end()
        self.progress.loaded = None
        self.trainer.run.end_epoch()

    def on_run_end(self) -> None:
        run, self.is_in_run = self.trainer.run, False
        if run.step != run.last_step:
            run.finish("the trainer stopped")
        run.end_step()
        run.goes_on()
        super().on_run_end()


class Trainer(lightning.Trainer):
    """`fit` resumes by itself, and exits with 75 when the job is stopped. Its run is `trainer.run`,
    in `default_root_dir`. Further options of the run go in `run_options`."""

    run: Run
    loggers: list[Any]

    def __init__(self, *, run_options: dict[str, Any] | None = None, **settings: Any) -> None:
        if is_address(settings.get("default_root_dir") or ""):
            raise Error(
                "trainhooks can't honour a default_root_dir in a bucket: Lightning writes its own "
                "files there; name a local folder, and give the address as TRAINHOOKS_DIR or "
                'run_options["dir"]'
            )
        given = settings.pop("callbacks", None) or []
        given = [given] if isinstance(given, lightning.Callback) else list(given)
        saves = settings.get("enable_checkpointing") is not False and not settings.get("barebones")
        if saves and not any(isinstance(each, callbacks.Checkpoint) for each in given):
            given.append(FinalFile())
        if settings.get("logger") is None or settings["logger"] is True:
            settings["logger"] = False
        super().__init__(callbacks=given, **settings)
        self.run_options = run_options or {}
        self.loggers = [*self.loggers, Logger(self)]
        self.fit_loop.__class__ = FitLoop
        self._signal_connector.register_signal_handlers = lambda: None  # the run has its own

    def fit(self, model: Any, *data: Any, ckpt_path: object = None, **named: Any) -> None:
        check_settings(self, model, ckpt_path)
        check_folder(self, ckpt_path)
        try:
            super().fit(model, *data, **named)
        except SystemExit:
            # Lightning would kill this process as soon as a rank that it started has exited.
            getattr(self.strategy.launcher, "procs", []).clear()
            raise
