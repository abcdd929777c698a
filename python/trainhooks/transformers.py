"""Hugging Face's Trainer, with one changed import: `from trainhooks.transformers import Trainer`.

For a subclass of it, put the mixin first: `class Mine(Resumable, Seq2SeqTrainer): ...`."""

import contextlib
import functools
import inspect
import math
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers
from accelerate.data_loader import DataLoaderShard
from transformers.trainer_callback import ExportableState

from . import Error, Feed, Run, is_address, load_weights

__all__ = ["Resumable", "Trainer"]

TESTED = "5.27"
PRIVATE = {
    "_run_epoch": ("epoch", "train_dataloader", "epochs_trained", "steps_trained_in_current_epoch"),
    "_evaluate": ("skip_scheduler",),
    "_save_checkpoint": (),
    "_load_rng_state": (),
    "_load_best_model": (),
    "get_batch_samples": (),
    "get_resumed_dataloader": (),
}
for method, parameters in PRIVATE.items():
    found = getattr(transformers.Trainer, method, None)
    if found is None or not set(parameters) <= set(inspect.signature(found).parameters):
        raise ImportError(
            f"transformers {transformers.__version__} lacks Trainer.{method} as trainhooks needs "
            f"it; install transformers {TESTED}, with which it is tested"
        )

# Each setting that we can't honour when it is on, and why.
REFUSED = {
    "deepspeed": "DeepSpeed writes checkpoints of its own; use FSDP2",
    "save_only_model": "a resume needs the optimiser; call save_model for the weights",
    "save_on_each_node": "all ranks write one checkpoint; use a folder that they share",
    "ignore_data_skip": "a resume always goes on with the next batch",
    "auto_find_batch_size": "a resume could find another size; set the one that it found",
    "enable_jit_checkpoint": "a stop signal always saves",
}
PROGRESS = ["epoch", "global_step", "num_input_tokens_seen", "total_flos"]
PROGRESS += ["best_metric", "best_global_step"]
SUMS = ("_tr_loss", "_total_loss_scalar", "_globalstep_last_logged", "current_flos")
TIMING = re.compile(r"_(runtime|per_second|preparation_time)$")


def check_settings(args: Any, trial: object) -> None:
    refused = {name: why for name, why in REFUSED.items() if getattr(args, name, None)}
    if args.push_to_hub and args.hub_strategy != "end":
        refused["hub_strategy"] = 'checkpoints are not in the Hub\'s form; set it to "end"'
    if not args.dataloader_in_order:
        refused["dataloader_in_order=False"] = "a resume needs one order"
    if trial is not None:
        refused["hyperparameter_search"] = "its trials share a folder; give each its own Trainer"
    for name, why in refused.items():
        raise Error(f"trainhooks can't honour {name}: {why}")


def check_folder(args: Any) -> None:
    """Before the stock Trainer makes a local folder of that name."""
    if args is not None and is_address(args.output_dir):
        raise Error(
            "trainhooks can't honour an output_dir in a bucket: save_model takes it for a local "
            "path; name a local folder, and give the address as TRAINHOOKS_DIR or "
            'run_options["dir"]'
        )


def start_of(trainer: Any, resume: object) -> str | None:
    """The checkpoint that `resume_from_checkpoint` names. A plain resume needs no argument."""
    named = None if isinstance(resume, bool | None) else str(resume)
    given = os.environ.get("TRAINHOOKS_DIR") or trainer.run_options.get("dir")
    folders = [Path(each) for each in (trainer.args.output_dir, given) if each]
    fresh = [each for each in folders if not (each / "status.json").exists()]
    stock = [found for each in fresh for found in each.glob("checkpoint-[0-9]*")]
    if named and Path(named, "trainer_state.json").exists():
        stock = [Path(named)]
    if stock:
        raise Error(
            f"{stock[0]} is a checkpoint of the stock Trainer, which can't be resumed exactly; "
            "load its weights with from_pretrained, and use another output_dir"
        )
    return named


def options_of(trainer: Any) -> dict[str, Any]:
    args, state = trainer.args, trainer.state
    cadences = {"steps": f"{state.save_steps} steps", "epoch": "1 epoch"}
    is_periodic = args.save_strategy == "epoch" or state.save_steps > 0
    limit, metric = args.save_total_limit or None, args.metric_for_best_model
    direction = "max" if args.greater_is_better else "min"
    return {
        "dir": args.output_dir,
        "max_steps": state.max_steps,
        "max_epochs": state.num_train_epochs if state.num_train_epochs < sys.maxsize else None,
        "checkpoint_every": cadences.get(args.save_strategy, "end") if is_periodic else "end",
        "keep_last": limit or 1,
        "keep_every": "none" if limit else 1,
        "keep_best": int(metric is not None),
        "best_metric": metric and f"{direction}:eval/{metric.removeprefix('eval_')}",
        "loss_metric": "loss",
        "keep_frozen": not hasattr(trainer.accelerator.unwrap_model(trainer.model), "peft_config"),
        "console_every": None if args.disable_tqdm else "never",
    }


class Progress:
    """The trainer's counters and sums, and its callbacks' state."""

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer

    def callbacks(self) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for each in self.trainer.callback_handler.callbacks:
            if isinstance(each, ExportableState):
                named[f"{type(each).__name__}.{len(named)}"] = each
        return named

    def state_dict(self) -> dict[str, Any]:
        trainer = self.trainer
        return {
            "state": {name: getattr(trainer.state, name) for name in PROGRESS},
            "history": [  # without timings, so that two runs' checkpoints are the same
                {name: value for name, value in entry.items() if not TIMING.search(name)}
                for entry in trainer.state.log_history
            ],
            "sums": {name: getattr(trainer, name) for name in SUMS},
            "callbacks": {
                key: each.state()["attributes"] for key, each in self.callbacks().items()
            },
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        vars(self.trainer.state).update(saved["state"], log_history=saved["history"])
        vars(self.trainer).update(saved["sums"])
        for key, each in self.callbacks().items():
            for name, value in saved["callbacks"].get(key, {}).items():
                setattr(each, name, value)


class Events(transformers.TrainerCallback):
    """It comes first, so that the other callbacks see the restored state."""

    def __init__(
        self, trainer: "Resumable", stack: contextlib.ExitStack, start: str | None
    ) -> None:
        self.trainer, self.stack, self.start = trainer, stack, start
        self.goes_on = True

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: object) -> None:
        trainer = self.trainer
        options = options_of(trainer)
        options.update({"start_from": self.start}, **trainer.run_options)
        run = trainer.run = self.stack.enter_context(Run(**options))
        optimizer = trainer.optimizer
        while hasattr(optimizer, "optimizer"):  # Accelerate's wrapper
            optimizer = optimizer.optimizer
        run.keep(model=trainer.model, optimizer=optimizer, scheduler=trainer.lr_scheduler)
        run.keep(trainer=Progress(trainer))
        if trainer.accelerator.scaler is not None:
            run.keep(scaler=trainer.accelerator.scaler)
        stateful = [
            each for each in trainer.callback_handler.callbacks if hasattr(each, "state_dict")
        ]
        run.keep(**{f"callback.{i}": each for i, each in enumerate(stateful)})
        names = ("seed", "data_seed", "max_grad_norm", "lr_scheduler_type", "warmup_steps")
        run.parameters(trainer={name: getattr(args, name) for name in names})
        run.restore()

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: object) -> None:
        self.goes_on = self.trainer.run.begin_epoch()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: object) -> None:
        for name, value in logs.items() if self.trainer._feed else ():
            if isinstance(value, int | float) and name != "epoch" and not name.startswith("eval_"):
                self.trainer.run.log(f"perf/{name}" if TIMING.search(name) else name, value)


if TYPE_CHECKING:
    Base = Any
else:
    Base = object


class Resumable(Base):
    """Gives a Trainer a run in `args.output_dir`. While it trains, that is `trainer.run`. Further
    options of the run go in `run_options`."""

    run: Run
    run_options: dict[str, Any] = {}  # noqa: RUF012 (it is replaced, never changed)
    _feed: Feed[Any] | None = None

    @functools.wraps(transformers.Trainer.__init__)  # type: ignore[misc, unused-ignore]
    def __init__(self, model: Any = None, args: Any = None, *rest: Any, **named: Any) -> None:
        check_folder(args)
        # The stock Trainer refuses to save the optimiser of a model that was sharded as it loaded.
        is_sharded = getattr(getattr(model, "config", None), "distributed_config", None)
        lifted = args if is_sharded and args is not None and not args.save_only_model else None
        if lifted is not None:
            lifted.save_only_model = True
        try:
            super().__init__(model, args, *rest, **named)
        finally:
            if lifted is not None:
                lifted.save_only_model = False

    def train(
        self, resume_from_checkpoint: object = None, trial: Any = None, *rest: Any, **named: Any
    ) -> Any:
        check_settings(self.args, trial)
        start = start_of(self, resume_from_checkpoint)
        with contextlib.ExitStack() as stack:
            self._events = Events(self, stack, start)
            self.callback_handler.callbacks.insert(0, self._events)
            stack.callback(self.callback_handler.callbacks.remove, self._events)
            return super().train(None, None, *rest, **named)

    def _run_epoch(self, *, train_dataloader: Any, **given: Any) -> None:
        if self._events.goes_on:
            self._train_on(train_dataloader, given)
        if not self._events.goes_on or self.control.should_training_stop:
            self._finish_run()

    def _train_on(self, loader: Any, given: dict[str, Any]) -> None:
        run, epoch = self.run, self.run.epochs_done
        if hasattr(loader, "set_epoch"):
            loader.set_epoch(epoch)
        # The loader inside can go to its place without loading what it skips.
        is_indexed = isinstance(loader, DataLoaderShard) and loader.torch_device_mesh is None
        feed = self._feed = run.feed(loader.base_dataloader if is_indexed else loader)
        if feed.left:
            run.expect_epoch_end(
                run.step + math.ceil(feed.left / self.args.gradient_accumulation_steps)
            )
        place = {"epoch": epoch, "epochs_trained": epoch, "resume_from_checkpoint": ""}
        place["steps_trained_in_current_epoch"] = feed.taken
        try:
            super()._run_epoch(train_dataloader=feed, **given | place)
        finally:
            self._feed = None
        if not self.control.should_training_stop or not feed.has_more():
            run.end_epoch()
        self._events.goes_on &= run.step != run.last_step

    def _finish_run(self) -> None:
        run, state = self.run, self.state
        self.control.should_training_stop = True
        if run.step != run.last_step:
            run.finish("the trainer stopped")
        run.end_step()
        if state.best_global_step:
            step = f"checkpoints/step-{state.best_global_step:010}"
            state.best_model_checkpoint = f"{run.options['dir']}/{step}"

    def get_batch_samples(self, epoch_iterator: Any, *rest: Any, **named: Any) -> Any:
        """The step before ends here, after its logging and evaluation."""
        if self._feed is not None and self._feed.has_more():
            self._events.goes_on = self.run.end_step() and self.run.begin_step()
        if self._feed is not None and not (self._events.goes_on and self._feed.has_more()):
            self.control.should_epoch_stop = True
            return [], None
        return super().get_batch_samples(epoch_iterator, *rest, **named)

    def get_resumed_dataloader(self, dataloader: Any, *_: object, **__: object) -> Any:
        return dataloader

    def _load_rng_state(self, *_: object) -> None:
        """The run has done that."""

    def _evaluate(self, *given: Any, skip_scheduler: bool = False) -> Any:
        if skip_scheduler and self.run.step > 0:  # eval_on_start is for the run's start only
            return {}
        if not self._events.goes_on:
            return super()._evaluate(*given, skip_scheduler=skip_scheduler)
        with self.run.evaluation() as evaluation:
            metrics = super()._evaluate(*given, skip_scheduler=skip_scheduler)
            for name, value in metrics.items():
                is_score = name.startswith("eval_") and not TIMING.search(name)
                if is_score and isinstance(value, int | float):
                    evaluation.set(name.removeprefix("eval_"), value)
        return metrics

    def _save_checkpoint(self, *_: object, **__: object) -> None:
        self.run.checkpoint()

    @torch.no_grad()
    def _load_best_model(self) -> None:
        if is_address(self.run.options["dir"]):
            self.run.close()  # only then is the best checkpoint sure to be in the bucket
        best = load_weights(self.run.options["dir"], best=True)
        for key, own in self.accelerator.unwrap_model(self.model).state_dict().items():
            value = best.get(key.replace("_orig_mod.", ""))
            if value is not None and hasattr(own, "device_mesh"):
                shard = torch.distributed.tensor.distribute_tensor
                value = shard(value, own.device_mesh, own.placements, src_data_rank=None)
            if value is not None:
                own.copy_(value)


class Trainer(Resumable, transformers.Trainer):
    """`train()` resumes by itself, and exits with 75 when the job is stopped."""
