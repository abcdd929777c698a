"""The program's own loops: how they end, where they resume, and the calls for frameworks."""

import contextlib
import itertools
import math
import os
import shutil
import signal
import types

import numpy
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset
from tqdm import tqdm

import trainhooks

pytestmark = pytest.mark.release_build


def open_run(job, **options):
    return trainhooks.Run(job.folder, **{"quiet": True, "seed": 1} | options)


def with_stops(train, *stops):
    for stop in stops:
        with pytest.raises(SystemExit, match="75"):
            train(stop_at=stop)
    return train()


class Counted:
    def __init__(self, size):
        self.size, self.loaded = size, []

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.loaded.append(index)
        return index


class Numbers(IterableDataset):
    def __init__(self, size, offset=0):
        self.size, self.offset, self.next = size, offset, 0

    def __iter__(self):
        while self.next < self.size:
            self.next += 1
            yield self.next + self.offset
        self.next = 0


def seen_in(job, source, **options):
    """The batches of one launch."""
    seen = []
    with contextlib.suppress(SystemExit), open_run(job, **{"max_epochs": 1} | options) as run:
        run.keep(weight=numpy.zeros(1))
        for batch in run.batches(source):
            seen.append(torch.as_tensor(batch).tolist())
    return seen


@pytest.mark.parametrize(
    "settings", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}]
)
def test_the_order_and_the_random_numbers_are_those_of_the_plain_loop(job, settings):
    def train(epochs, batches):
        torch.manual_seed(4)
        loader = DataLoader(range(300), 2, shuffle=True, **settings)
        return [(each.tolist(), torch.rand(()).item()) for _ in epochs for each in batches(loader)]

    with open_run(job, max_epochs=2) as run:
        assert train(run.epochs(), run.batches) == train(range(2), iter)


def test_no_skipped_sample_is_loaded(job, twin):
    whole = seen_in(twin, DataLoader(Counted(400), 2, shuffle=True))
    seen_in(job, DataLoader(Counted(400), 2, shuffle=True), stop_at=150)
    data = Counted(400)
    assert seen_in(job, DataLoader(data, 2, shuffle=True)) == whole[150:]
    assert len(data.loaded) == 100


def test_another_batch_size_neither_repeats_nor_skips_a_sample(job):
    seen = []
    for size, stop in [(4, 3), (5, 5), (5, 6), (3, None)]:
        seen += seen_in(job, DataLoader(range(50), size, shuffle=True), stop_at=stop)
    assert sorted(itertools.chain(*seen)) == list(range(50))


def test_augmentation_is_the_same_with_any_number_of_workers(job, twin):
    def loader(workers):
        return DataLoader(range(60), 2, num_workers=workers, collate_fn=lambda _: torch.rand(2))

    seen = seen_in(job, loader(0), stop_at=20) + seen_in(job, loader(2))
    assert seen == seen_in(twin, loader(1))


def test_a_stream_with_an_exact_state_is_not_replayed(job):
    class Stateful(Numbers):
        def state_dict(self):
            return {"next": self.next}

        def load_state_dict(self, state):
            self.next = state["next"]

    def loader():
        return DataLoader(Stateful(20), 2, collate_fn=lambda rows: made.extend(rows) or rows)

    made = []
    seen_in(job, loader(), stop_at=7)
    made.clear()
    assert seen_in(job, loader()) == [[15, 16], [17, 18], [19, 20]]
    assert made == list(range(15, 21))


def test_a_replay_shows_its_progress_and_obeys_a_stop(job, capfd, monkeypatch):
    monkeypatch.setattr(trainhooks._feed, "SECONDS_BETWEEN_AGREEMENTS", 0)
    seen_in(job, iter(range(100)), stop_at=50)
    made = []

    def interrupted():
        for number in range(100):
            made.append(number)
            if number == 10:
                os.kill(os.getpid(), signal.SIGTERM)
            yield number

    assert seen_in(job, interrupted(), quiet=False) == [] and len(made) < 50
    assert "replaying the data: 0 of 50 batches" in capfd.readouterr().err
    assert (job.status()["state"], job.status()["step"]) == ("stopped", 50)
    assert seen_in(job, iter(range(100)), max_epochs=None) == list(range(50, 100))


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (DataLoader(range(9), 2), DataLoader(range(8), 2), "its length was 9, and is 8"),
        (DataLoader(range(9), 2), DataLoader(range(9), 2, True), "batch 4 of this epoch"),
        ([1, 2, 3, 4, 5], [1, 2, 3, 9, 5], "batch 4 of this epoch"),
        (Numbers(9), Numbers(9, offset=1), "batch 4 of this epoch"),
        (Numbers(9), Numbers(2), "it ends after 2 batches, and had 3"),
    ],
)
def test_data_that_has_changed_is_named(job, capfd, before, after, message):
    seen_in(job, before, stop_at=3)
    with pytest.raises(trainhooks.Error, match=f"data has changed.*{message}.*allow_changes"):
        seen_in(job, after)
    seen_in(job, after, allow_changes="data")
    assert message in capfd.readouterr().err and job.status()["state"] == "finished"


@pytest.mark.parametrize("make", [lambda: DataLoader(range(14), 2), lambda: Numbers(7)])
def test_accumulation_break_continue_and_two_loaders(job, twin, make):
    def train(job, **options):
        events = []
        with open_run(job, max_epochs=9, **options) as run:
            run.keep(events=events)
            for epoch in run.epochs():
                events.append(f"begin {epoch}")
                if epoch == 1:
                    continue
                for batches in run.batches(make(), accumulate=3):
                    events.append(f"{run.step}: {len(batches)}")
                    if epoch == 2 and run.step == 7:
                        break
                events.append("between")
                for number in run.batches([1, 2]):
                    if number == 2:
                        continue
                    events.append(f"{run.step}: other")
                events.append(f"end {epoch}")
                if epoch == 3:
                    break
        return events

    whole = train(twin)
    assert whole[:8] == [
        "begin 0",
        "1: 3",
        "2: 3",
        "3: 1",
        "between",
        "4: other",
        "end 0",
        "begin 1",
    ]
    assert (
        with_stops(lambda **options: train(job, **options), *range(1, twin.status()["step"] + 1))
        == whole
    )
    assert job.status()["state"] == "finished" and job.status()["step"] == twin.status()["step"]


def test_enumerate_counts_the_batches_of_earlier_launches(job, twin):
    def train(job, epochs, **options):
        seen = []
        with open_run(job, max_epochs=2, **options) as run:
            run.keep(seen=seen)
            for _ in epochs(run):
                seen += (number for number, _ in enumerate(run.batches("abc"), 1))
        return seen

    nested = with_stops(lambda **options: train(job, trainhooks.Run.epochs, **options), 2, 4)
    assert nested == [1, 2, 3, 1, 2, 3]
    flat = with_stops(lambda **options: train(twin, lambda _: [0], **options), 2, 4)
    assert flat == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_loader_may_share_a_generator_and_other_state_with_the_training(job, twin, is_kept):
    def train(job, **options):
        state = types.SimpleNamespace(best=math.inf, seen=[])
        generator = torch.Generator().manual_seed(3)
        loader = DataLoader(range(6), 2, shuffle=True, generator=generator)
        loader.sampler.trainer = state
        with open_run(job, max_epochs=3, **options) as run:
            run.keep(state=state, **{"generator": generator} if is_kept else {})
            for _ in run.epochs():
                for batch in run.batches(loader):
                    state.seen.append([*batch.tolist(), torch.rand((), generator=generator).item()])
                    state.best = -run.step if run.step % 2 else math.inf
                state.seen.append([state.best, torch.rand((), generator=generator).item()])
        return state

    assert with_stops(lambda **options: train(job, **options), *range(1, 9)) == train(twin)


def test_a_sampler_may_make_its_generator_in_its_first_pass(job, twin):
    class Sampler:
        def __init__(self):
            self.generator, self.epoch = None, 0

        def __iter__(self):
            self.generator = self.generator or torch.Generator()
            self.generator.manual_seed(self.epoch)
            yield from torch.randperm(6, generator=self.generator).tolist()

    def train(job, **options):
        seen, loader = [], DataLoader(range(6), 2, sampler=Sampler())
        with open_run(job, max_epochs=3, **options) as run:
            run.keep(seen=seen)
            for loader.sampler.epoch in run.epochs():
                for batch in run.batches(loader):
                    seen.append(batch.tolist())
        return seen

    for stop in (2, 5, 6):
        shutil.rmtree(job.folder, ignore_errors=True)
        assert with_stops(lambda **options: train(job, **options), stop) == train(twin)


def test_max_steps_ends_both_loops_and_a_longer_run_goes_on_in_the_epoch(job):
    def train(steps):
        seen = []
        with open_run(job, max_steps=steps) as run:
            run.keep(seen=seen)
            for epoch in run.epochs():
                seen += run.batches(range(3))
                seen.append(f"end {epoch}")
        return seen

    assert train(4) == [0, 1, 2, "end 0", 0, "end 1"]
    assert train(4) == [0, 1, 2, "end 0", 0]
    assert train(6) == [0, 1, 2, "end 0", 0, 1, 2, "end 1"]


@pytest.mark.parametrize("source", [DataLoader(range(5), 2), DataLoader(Numbers(5), 2)])
def test_epochs_have_their_cadences_means_and_samples(job, source):
    with open_run(job, max_epochs=2, eval_every="1 epoch") as run:
        for _ in run.epochs():
            for batch in run.batches(source):
                run.log(loss=len(batch))
            assert run.due("eval")
            with run.evaluation() as evaluation:
                evaluation.add("loss", 1, 1)
    assert [step for step, _ in job.curve("eval/loss")] == [3, 6]
    assert [line["data"]["loss"] for line in job.records(1)] == [9 / 5, 9 / 5]
    assert job.status()["seconds"]["data_wait"] > 0 and job.status()["steps_per_epoch"] == 3


def test_without_epochs_it_goes_round_the_loader(job, twin):
    assert seen_in(job, [1, 2, 3], max_epochs=None, max_steps=7) == [1, 2, 3, 1, 2, 3, 1]
    assert seen_in(twin, [], max_epochs=None) == []
    assert twin.status()["reason"] == "the input ended"


def test_a_changed_rate_applies_after_a_resume_inside_an_epoch(job):
    def train(rate, **options):
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=rate)
        with open_run(job, max_epochs=1, **options) as run:
            run.keep(optimizer=optimizer)
            return [
                optimizer.param_groups[0]["lr"] for _ in run.epochs() for _ in run.batches([1, 2])
            ]

    with pytest.raises(SystemExit):
        train(0.5, stop_at=1)
    assert train(0.25, allow_changes="lr") == [0.25]


LOOPS = {
    "steps": lambda run: run,
    "zip": lambda run: zip(run, itertools.count()),
    "bar": lambda run: tqdm(enumerate(run), disable=True),
    "batches": lambda run: run.batches([1, 2, 3]),
}


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_code_after_a_break_neither_changes_the_checkpoint_nor_loses_it(job, loop):
    def train(after):
        weight = numpy.zeros(1)
        with open_run(job, max_steps=100) as run:
            run.keep(weight=weight)
            for _ in loop(run):
                weight += 1
                if run.step == 5:
                    break
            weight += 100
            after()

    with pytest.raises(ZeroDivisionError):
        train(lambda: 1 / 0)
    train(lambda: None)
    assert (job.status()["state"], job.checkpoints()) == ("finished", [5])
    assert trainhooks.load_weights(job.folder, "weight", framework="numpy") == 5


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_an_exception_is_no_break(job, loop):
    with pytest.raises(ZeroDivisionError), open_run(job, max_steps=100) as run:
        run.keep(weight=numpy.zeros(1))
        for _ in loop(run):
            with run.span("work"):
                run.log(loss=1 / (5 - run.step))
    assert job.checkpoints() == []


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda steps, fail: zip(steps, map(fail, itertools.count()), strict=False),
        lambda steps, fail: tqdm(
            zip(steps, map(fail, itertools.count()), strict=False), disable=True
        ),
        lambda steps, fail: (fail(each) for each in steps),
    ],
    ids=["zip", "bar", "generator"],
)
def test_an_iterator_that_raises_has_not_run_out(job, loop, wrap):
    with pytest.raises(ZeroDivisionError), open_run(job, max_steps=100) as run:
        run.keep(weight=numpy.zeros(1))
        for _ in wrap(loop(run), lambda _: 1 / (3 - run.step)):
            run.log(loss=1)
    assert job.checkpoints() == [] and job.status()["state"] == "failed"


def test_another_loop_can_follow_a_break(job):
    with open_run(job, max_steps=5) as run:
        for step in run:
            if step == 2:
                break
        assert list(run) == [3, 4, 5]


@pytest.mark.parametrize("logs", [False, True])
def test_only_steps_that_the_loop_took_are_counted(job, twin, logs):
    steps = []
    with open_run(job) as run:
        for _ in range(2):
            for step, _ in zip(run, "abc", strict=False):
                steps.append(step)
                run.log({"loss": 1} if logs else {})
    assert steps == [1, 2, 3, 4, 5, 6] and job.status()["step"] == 6
    with open_run(twin) as run:
        for step in itertools.islice(run, 3):
            run.log({"loss": step} if logs else {})
    assert twin.status()["step"] == 3


def test_a_framework_that_prefetches_can_use_the_parts(job, twin):
    def train(job, **options):
        seen = []
        with open_run(job, max_epochs=2, **options) as run:
            run.keep(seen=seen)
            while run.begin_epoch():
                feed = run.feed(DataLoader(range(6), 2, shuffle=True))
                batch = next(feed)
                while batch is not None and run.begin_step():
                    seen.append(batch.tolist())
                    batch = next(feed, None)
                    feed.prefetched = int(batch is not None)
                    if batch is None:
                        run.end_epoch()
                    run.end_step()
        return seen

    assert with_stops(lambda **options: train(job, **options), *range(1, 6)) == train(twin)


SCRIPT = """
with trainhooks.Run(folder, max_epochs=2, quiet=True, **options) as run:
    rate = 1.0
    run.keep_globals("rate", "hidden")
    for epoch in run.epochs():
        hidden = torch.zeros(2)
        for number in run.batches(range(3)):
            hidden = hidden * 0.5 + number * rate * torch.ones(2, requires_grad=True)
        rate /= 4
"""


def test_a_scripts_global_variables_are_kept(job, twin):
    def train(job, **options):
        variables = {"torch": torch, "trainhooks": trainhooks, "folder": job.folder}
        exec(SCRIPT, variables := variables | {"options": options})
        return variables["rate"], variables["hidden"].tolist()

    assert with_stops(lambda **options: train(job, **options), *range(1, 6)) == train(twin)
    with (
        open_run(job, read_only=True) as run,
        pytest.raises(trainhooks.Error, match="local variable"),
    ):
        run.keep_globals("job")


def test_what_cannot_work_is_refused(job):
    with open_run(job, dataset_size=4, batch_size=2, max_steps=1) as run:
        with pytest.raises(ValueError, match="accumulate is 0"):
            run.batches([1], accumulate=0)
        with pytest.raises(trainhooks.Error, match="begin_epoch"):
            run.feed([1])
        with pytest.raises(trainhooks.Error, match=r"zip\(run, loader\)"):
            next(run.batches(run.loader(range(4))))
