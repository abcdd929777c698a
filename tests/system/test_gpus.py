"""GPU statistics, from a stand-in for NVIDIA's library."""

import pytest
from jobs import BUILD
from loaders import rust_runs

ALIKE = "A100,A100,A100"
MIXED = "T4,H100,T4"
SLICE = "MIG-55555555-5555-5555-5555-555555555555"


def last_readings(job):
    return {
        name: value for name, value in job.records(2)[-1]["data"].items() if name.startswith("gpu/")
    }


def gpus_read(job):
    """Which of the stand-in's GPUs each tag stands for, told by its memory."""
    readings = last_readings(job).items()
    return {name[4:-9]: value / 1024 - 1 for name, value in readings if name.endswith("/mem_used")}


def test_every_statistic_is_logged_on_the_last_step(job):
    launch = job.run(max_steps=3, env={"FAKE_GPUS": "A100,A100"})
    first = {
        name[6:]: value for name, value in last_readings(job).items() if name.startswith("gpu/1/")
    }
    assert first == {
        "mem_used": 1024,
        "mem_free": 78 * 1024,
        "mem_total": 80 * 1024,
        "util": 90,
        "mem_util": 40,
        "power": 250.5,
        "energy": 5,
        "temperature": 61,
        "sm_clock": 1410,
        "throttled": 1,
        "ecc_corrected": 7,
        "ecc_uncorrected": 2,
    }
    assert last_readings(job)["gpu/0/throttled"] == 0
    assert "several devices on one host (2 GPUs here)" in launch.err and "warning" not in launch.err
    assert launch.out.count("NVML is shut down") == 1


def test_silence_without_a_driver(job):
    assert "GPU" not in job.run(max_steps=3).err and not last_readings(job)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, {"0": 2, "1": 1, "2": 0}),
        ({"CUDA_VISIBLE_DEVICES": "1"}, {"0": 1}),
        ({"CUDA_VISIBLE_DEVICES": "1, 0"}, {"0": 1, "1": 2}),
        ({"CUDA_VISIBLE_DEVICES": ""}, {}),
        ({"CUDA_VISIBLE_DEVICES": "2,-1,0"}, {"0": 0}),
        ({"CUDA_VISIBLE_DEVICES": "0,7,1"}, {"0": 2}),
        ({"CUDA_VISIBLE_DEVICES": "0,0"}, {}),
        ({"CUDA_VISIBLE_DEVICES": "GPU-2222,GPU-0"}, {"0": 2, "1": 0}),
        ({"CUDA_VISIBLE_DEVICES": "GPU-"}, {}),
        ({"CUDA_VISIBLE_DEVICES": SLICE}, {"0": 8}),
        ({"CUDA_VISIBLE_DEVICES": "MIG-GPU-11111111-0000-0000-0000-000000000000/3/0"}, {"0": 8}),
        ({"CUDA_VISIBLE_DEVICES": "2", "FAKE_TROUBLE": "denied"}, {}),
        (
            {"CUDA_VISIBLE_DEVICES": "0", "FAKE_GPUS": MIXED, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
            {"0": 2},
        ),
        ({"FAKE_GPUS": "T4,H100"}, {"GPU-00000000": 0, "GPU-11111111": 1}),
        ({"CUDA_VISIBLE_DEVICES": "1", "TRAINHOOKS_GPU_DEVICES": "All"}, {"0": 0, "1": 1, "2": 2}),
        ({"TRAINHOOKS_GPU_DEVICES": "0000:07:00.0, gpu-1111"}, {"0": 2, "1": 1}),
    ],
)
def test_the_gpus_that_the_process_really_uses(job, variables, expected):
    job.run(max_steps=1, env={"FAKE_GPUS": ALIKE} | variables)
    assert gpus_read(job) == expected


def test_an_order_that_is_unknown_is_never_guessed(job, twin):
    variables = {"FAKE_GPUS": MIXED, "CUDA_VISIBLE_DEVICES": "0"}
    assert job.run(max_steps=1, env=variables).err.count("CUDA_DEVICE_ORDER=PCI_BUS_ID") == 1
    assert gpus_read(job) == {}
    twin.run(f"load={BUILD}/tests/started_cuda/libcuda.so.1", max_steps=1, env=variables)
    assert gpus_read(twin) == {"0": 1}


def test_what_a_slice_lacks_is_absent_with_one_warning(job):
    variables = {"FAKE_GPUS": ALIKE, "CUDA_VISIBLE_DEVICES": SLICE}
    launch = job.run("step_us=2000", max_steps=50, gpu_query_every=1, env=variables)
    assert launch.err.count("warning") == 1 and "util (Not Supported)" in launch.err
    assert "gpu/0/mem_used" in last_readings(job) and not job.curve("gpu/0/util")


def test_a_lost_gpu_is_absent_with_one_warning(job):
    variables = {"FAKE_GPUS": "A100,A100", "FAKE_TROUBLE": "lost"}
    options = {"gpu_query_every": "1 step", "gpu_log_every": "1 step", "gpu_window": 4}
    launch = job.run("step_us=20000", max_steps=30, env=variables, **options)
    assert launch.err.count("warning") == 1 and "is lost" in launch.err
    assert gpus_read(job) == {"0": 1} and {value for _, value in job.curve("gpu/1/util")} == {90}


def test_an_old_driver_gives_what_it_can(job):
    launch = job.run(
        max_steps=1, env={"FAKE_GPUS": "V100", "LD_LIBRARY_PATH": BUILD / "tests/old_driver"}
    )
    readings = last_readings(job)
    assert (
        readings["gpu/0/mem_used"],
        readings["gpu/0/temperature"],
        readings["gpu/0/throttled"],
    ) == (2048, 60, 1)
    assert launch.err.count("warning") == 1 and "gpu/0/energy" not in readings


def test_a_call_that_blocks_costs_that_reading_only(job):
    launch = job.run(
        "step_us=100000", max_steps=20, env={"FAKE_GPUS": "A100,A100", "FAKE_TROUBLE": "blocked"}
    )
    assert launch.err.count("warning") == 1 and "has blocked" in launch.err
    assert len(last_readings(job)) == 23 and "gpu/1/power" not in last_readings(job)


@pytest.mark.parametrize("trouble", ["blocked_start", "mismatch"])
def test_a_driver_that_does_not_start_costs_one_warning(job, trouble):
    launch = job.run(max_steps=3, env={"FAKE_GPUS": "A100", "FAKE_TROUBLE": trouble})
    assert launch.err.count("warning") == 1 and not last_readings(job)


def test_chosen_statistics_on_the_console_and_in_a_folder_of_their_own(job):
    options = {
        "gpu_stats": "UTIL mem_used",
        "gpu_prefix": "card/",
        "gpu_console": 1,
        "gpu_own_folder": 1,
    }
    options |= {
        "gpu_log_every": 2,
        "max_steps": 8,
        "checkpoint_every": 4,
        "env": {"FAKE_GPUS": "A100"},
    }
    job.run("step_us=50000", "do=fail", "at=7", code=1, **options)
    assert (
        "card/0 (A100):  mem_used 1,024 MiB  util 90 %" in job.run("step_us=50000", **options).err
    )
    runs = rust_runs(job.folder)
    assert set(runs) == {".", "gpu"} and set(runs["gpu"]) == {"card/0/util", "card/0/mem_used"}
    assert [step for step, _ in runs["gpu"]["card/0/util"]] == [2, 4, 6, 8]
    assert not [tag for tag in runs["."] if tag.startswith("card")]


@pytest.mark.mpi
def test_every_ranks_gpus_reach_the_logs_once(job, twin):
    program = BUILD / "tests/trainer_openmpi"
    command = ["mpiexec.openmpi", "-x", "CUDA_VISIBLE_DEVICES=0", program, ":"]
    command += ["-x", "CUDA_VISIBLE_DEVICES=2", program]
    command = [
        word for part in command for word in (["-n", 1, part] if part == program else [part])
    ]
    job.spawn(command, max_steps=2, env={"FAKE_GPUS": ALIKE}).wait(0)
    assert gpus_read(job) == {"rank0/0": 2, "rank1/0": 0} and job.curve("host/rank1/mem_resident")
    twin.run(ranks=2, max_steps=2, env={"FAKE_GPUS": "A100"})
    assert gpus_read(twin) == {"rank0/0": 0}
