"""run.epochs and run.batches resume exactly, with each kind of source."""

import random
import re

import pytest
from forked_ranks import Ranks
from jobs import ROOT, Job, wait_for

pytestmark = pytest.mark.release_build

PROGRAM = str(ROOT / "tests/programs/own_loop.py")
INDEXED = ["shuffled", "workers", "persistent", "own_generator", "weighted", "buckets"]
INDEXED += ["distributed", "new_each_epoch", "shared_generator", "same_seed", "stateful"]
STREAMS = ["stream", "stream_workers", "cursor", "leaky", "stateful_stream", "stateful_noise"]
STREAMS += ["hugging_face", "list", "generator"]


def launch(job, ranks, *words, **options):
    with Ranks(job, ranks, *words, program=PROGRAM, **options) as processes:
        wait_for(lambda: None not in processes.codes(), 200)
        return processes.codes(), processes.err


def assert_same(parts, whole):
    assert parts.curves() == whole.curves(), parts.folder.name
    weights = [job.state()["state.safetensors"] for job in (parts, whole)]
    assert weights[0] == weights[1], parts.folder.name


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("sources", [INDEXED, STREAMS], ids=["indexed", "streams"])
def test_a_stop_after_every_step(job, tmp_path, sources, ranks):
    codes, output = launch(job, ranks, "stops", *sources)
    assert codes == [0] * ranks and "trainhooks: warning" not in output, output
    for source in sources:
        assert_same(Job(tmp_path / f"{source}-parts"), Job(tmp_path / f"{source}-whole"))


@pytest.mark.parametrize("seed", range(4))
def test_kills_at_random(job, twin, seed):
    chance = random.Random(seed)
    source, ranks = chance.choice([INDEXED, STREAMS][seed % 2]), 1 + seed // 2
    assert launch(twin, ranks, "train", source)[0] == [0] * ranks
    for _ in range(3):
        launch(job, ranks, "train", source, str(chance.randint(2, 7)))
    codes, output = launch(job, ranks, "train", source)
    assert codes == [0] * ranks, output
    assert_same(job, twin)


@pytest.mark.parametrize(
    "launches",
    [[(1, 3, 75), (3, 4, 75), (2, "none", 0)], [(1, 2, 75), (3, "none", 0)]],
    ids=["even", "one_rank_is_a_batch_short"],
)
def test_each_sample_comes_once_on_a_changing_number_of_ranks(job, launches):
    output = ""
    for ranks, stop, code in launches:
        codes, text = launch(job, ranks, "count", stop_at=stop)
        assert codes == [code] * ranks and "warning" not in text, text
        output += text
    assert sorted(map(int, re.findall(r"sample (\d+)\n", output))) == list(range(24))


def test_a_break_on_one_rank_finishes_the_run_on_all(job):
    codes, output = launch(job, 2, "count", "2")
    assert codes == [0, 0] and job.checkpoints() == [2], output
    assert job.status()["state"] == "finished"
