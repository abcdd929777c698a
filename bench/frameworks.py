"""Our trainers beside the stock ones: a save's pause, a step, and what a kill or SIGTERM leaves.

The stock scripts do what their docs advise: save every five steps, and resume from the last."""

import collections
import contextlib
import hashlib
import itertools
import multiprocessing
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning
import torch
import transformers
from measure import Table
from transformers import GPT2Config, GPT2LMHeadModel

import trainhooks.lightning
import trainhooks.transformers

STEPS, SAVE_EVERY, TRIALS, ROUNDS = 24, 5, 20, 3
SMALL, LARGE = (16, 1), (512, 6)  # the width and the layers; the large one has 19M weights
Mark = Callable[[], None]


def build(size: tuple[int, int]) -> tuple[Any, Any]:
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=32, n_positions=16, n_embd=size[0], n_layer=size[1], n_head=2)
    return GPT2LMHeadModel(config), torch.randint(32, (2 * STEPS, 16))


def with_transformers(ours: bool, folder: Path, size: tuple[int, int], mark: Mark) -> Any:
    class Marks(transformers.TrainerCallback):
        def on_step_begin(self, *_: object, **__: object) -> None:
            mark()

        def on_step_end(self, *_: object, **__: object) -> None:
            mark()

    model, rows = build(size)
    settings = {"num_train_epochs": 2, "per_device_train_batch_size": 4, "use_cpu": True}
    saves = {"save_steps": SAVE_EVERY, "save_total_limit": 2, "disable_tqdm": True}
    kind = trainhooks.transformers.Trainer if ours else transformers.Trainer
    kind(
        model=model,
        args=transformers.TrainingArguments(str(folder), report_to="none", **settings | saves),
        train_dataset=[{"input_ids": row, "labels": row} for row in rows],
        callbacks=[Marks()],
    ).train(resume_from_checkpoint=any(folder.glob("checkpoint-*")))
    return model


def with_lightning(ours: bool, folder: Path, size: tuple[int, int], mark: Mark) -> Any:
    model, rows = build(size)

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def training_step(self, batch: Any) -> Any:
            mark()
            return self.model(batch, labels=batch).loss

        def optimizer_step(self, *given: Any) -> None:
            super().optimizer_step(*given)
            mark()

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters(), fused=True)

    settings = {"max_epochs": 2, "enable_progress_bar": False, "enable_model_summary": False}
    settings |= {"default_root_dir": folder, "accelerator": "cpu", "logger": False}
    if ours:
        trainer = trainhooks.lightning.Trainer(
            run_options={"checkpoint_every": SAVE_EVERY}, **settings
        )
    else:
        saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, every_n_train_steps=SAVE_EVERY)
        trainer = lightning.Trainer(callbacks=[saver], **settings)
    loader = torch.utils.data.DataLoader(rows, batch_size=4, shuffle=True)
    trainer.fit(Module(), loader, ckpt_path="last" if ours else newest_file(folder))
    return model


def newest_file(folder: Path) -> Path | None:
    return max(folder.glob("*.ckpt"), key=os.path.getmtime, default=None)


def job(train: Any, ours: bool, folder: Path, size: Any, pipe: Any, strike: Any) -> None:
    """`strike` is a signal, the mark after which it comes, and how much later."""
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    torch.set_num_threads(1)
    marks: list[float] = []

    def mark() -> None:
        marks.append(time.perf_counter())
        if strike and len(marks) == strike[1]:
            pipe.send(None)

    weights = train(ours, folder, size, mark).state_dict().values()
    pipe.send(
        (marks, hashlib.sha256(b"".join(each.numpy().tobytes() for each in weights)).digest())
    )


def launch(train: Any, ours: bool, folder: Path, size: Any, strike: Any = None) -> Any:
    """Returns the times of the marks and the weights' hash, or None if it didn't finish."""
    results, pipe = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(
        target=job, args=(train, ours, folder, size, pipe, strike)
    )
    process.start()
    pipe.close()
    result = None
    with contextlib.suppress(EOFError):
        result = results.recv()
        if strike and process.pid:
            time.sleep(strike[2])
            os.kill(process.pid, strike[0])
    process.join()
    return result


def measure_time(table: Table, name: str, train: Any, scratch: Path) -> None:
    """A pause is what the gap between two steps takes beyond the usual one. The steps that count
    are the third and fourth after a save."""
    pauses: dict[bool, list[float]] = {True: [], False: []}
    steps: dict[bool, list[float]] = {True: [], False: []}
    for number, ours in itertools.product(range(ROUNDS), pauses):
        marks, _ = launch(train, ours, scratch / f"{name}-{number}-{ours}", LARGE)
        gaps = [(later - end) * 1000 for end, later in zip(marks[1::2], marks[2::2], strict=False)]
        whole = [(later - begin) * 1000 for begin, later in itertools.pairwise(marks[::2])]
        saving = statistics.median(gaps[SAVE_EVERY - 1 :: SAVE_EVERY])
        pauses[ours].append(saving - statistics.median(gaps))
        steps[ours].append(statistics.median(whole[2::SAVE_EVERY] + whole[3::SAVE_EVERY]))
    table.compare(f"{name}, the pause for a save / stock", "ms", pauses[True], pauses[False], 0.2)
    table.compare(f"{name}, a step / stock", "ms", steps[True], steps[False], 1.02)


def measure_faults(table: Table, name: str, train: Any, scratch: Path) -> None:
    for ours in (True, False):
        marks, expected = launch(train, ours, scratch / f"{name}-{ours}", SMALL)
        step = statistics.median(b - a for a, b in itertools.pairwise(marks[::2]))
        for kind in (signal.SIGKILL, signal.SIGTERM):
            chance, outcomes = random.Random(1), collections.Counter[str]()
            for trial in range(TRIALS):
                folder = scratch / f"{name}-{ours}-{kind}-{trial}"
                strike = (kind, chance.randrange(2, 2 * STEPS - 6), chance.uniform(0, 2 * step))
                launch(train, ours, folder, SMALL, strike)
                result = launch(train, ours, folder, SMALL)
                is_exact = result and result[1] == expected
                outcomes[
                    "exact" if is_exact else "other weights" if result else "can't resume"
                ] += 1
            print(
                f"{name}, {'ours' if ours else 'stock'}, {TRIALS} x {kind.name}: {dict(outcomes)}"
            )
            table.missed |= ours and outcomes["exact"] < TRIALS


def main() -> int:
    table = Table()
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        for measure in (measure_time, measure_faults):
            for name, train in (("Transformers", with_transformers), ("Lightning", with_lightning)):
                measure(table, name, train, Path(scratch).resolve())
                sys.stdout.flush()
    return table.missed


if __name__ == "__main__":
    sys.exit(main())
