"""The generators behind `run.epochs()` and `run.batches()`."""

import itertools
from collections.abc import Iterator
from typing import Any

from ._epochs import Epochs
from ._feed import Feed
from ._statements import Behind, Exit, Statement


def each_epoch(epochs: Epochs) -> Iterator[int]:
    run, statement = epochs.run, Statement()
    run._own_epochs()
    if not run._may_enter(statement):
        return
    while epochs.begin_epoch(runs_code=True):
        first_step = run.step
        try:
            yield run.epochs_done
        except GeneratorExit:
            if statement.exit() != Exit.UNKNOWN and run.outcome is None:
                leave(epochs, statement, statement.exit())
            raise
        if run.step == first_step and epochs.sources and run.options["max_epochs"] is None:
            run._finish("the input ended")
        epochs.end_epoch()


def leave(epochs: Epochs, statement: Statement, way: Exit) -> None:
    """An epoch that was left in its middle stays open in the checkpoint, for `more_steps`."""
    if epochs.feed is None or epochs.feed._ran_out:
        epochs.end_epoch()
    epochs.leave()
    epochs.run._break(statement.number if way == Exit.BREAK else 0)
    epochs.is_open, epochs.sources = False, []


def steps_of(epochs: Epochs, feed: Feed[Any], accumulate: int | None) -> Iterator[Any]:
    """The last step stays open."""
    run = epochs.run
    if feed.left:
        run._expect_epoch_end(run.step + -(-feed.left // (accumulate or 1)))
    while feed.has_more() and run._advance():
        yield next(feed) if accumulate is None else list(itertools.islice(feed, accumulate))


def batches_of_epoch(epochs: Epochs, source: Any, accumulate: int | None) -> Iterator[Any]:
    run = epochs.run
    if run._ending():
        return
    feed = epochs.open_feed(source)
    try:
        if feed.taken:
            yield Behind(-(-feed.taken // (accumulate or 1)))
        yield from steps_of(epochs, feed, accumulate)
    finally:
        feed.close()
        if run.outcome is None and run._in_step():
            run._expect_epoch_end(run.step)


def batches_of_run(epochs: Epochs, source: Any, accumulate: int | None) -> Iterator[Any]:
    run, statement = epochs.run, Statement()
    is_first = not run._has_looped
    run._own_epochs()
    if not run._may_enter(statement):
        return
    if is_first and run.step > 0:
        yield Behind(run.step)
    while epochs.begin_epoch(runs_code=False):
        first_step, feed = run.step, epochs.open_feed(source)
        is_whole = feed.taken == 0
        try:
            yield from steps_of(epochs, feed, accumulate)
        except GeneratorExit:
            if statement.exit() != Exit.UNKNOWN and run.outcome is None:
                leave(epochs, statement, statement.exit())
            raise
        if isinstance(source, Iterator) or (is_whole and run.step == first_step):
            run._finish("the input ended")
        epochs.end_epoch()
