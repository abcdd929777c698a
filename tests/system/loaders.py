"""TensorBoard's three loaders. Each gives {tag: [(step, value), ...]} for a folder's scalars."""

import subprocess
import tempfile
import time
from pathlib import Path

import grpc
import tensorboard_data_server
from jobs import wait_for
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.context import RequestContext
from tensorboard.data import grpc_provider
from tensorboard.util import tensor_util

EVERYTHING = 10**7


def accumulator(folder):
    loader = event_accumulator.EventAccumulator(
        str(folder), size_guidance=event_accumulator.STORE_EVERYTHING_SIZE_GUIDANCE
    )
    return loader.Reload()


def plugin_accumulator(folder):
    loader = plugin_event_accumulator.EventAccumulator(str(folder), size_guidance={"tensors": 0})
    return loader.Reload()


def script_scalars(folder):
    loader = accumulator(folder)
    tags = loader.Tags()["scalars"]
    return {tag: [(point.step, point.value) for point in loader.Scalars(tag)] for tag in tags}


def plugin_scalars(folder):
    loader = plugin_accumulator(folder)
    return {
        tag: [
            (p.step, tensor_util.make_ndarray(p.tensor_proto).item()) for p in loader.Tensors(tag)
        ]
        for tag in loader.PluginTagToContent("scalars")
    }


def rust_runs(folder):
    """Every run that the Rust server finds in the folder and below it."""
    with tempfile.TemporaryDirectory() as scratch:
        port, log = Path(scratch, "port"), Path(scratch, "log")
        command = [tensorboard_data_server.server_binary(), f"--logdir={folder}", "--reload=once"]
        command += [
            "--host=127.0.0.1",
            "--port=0",
            f"--port-file={port}",
            "--verbose",
            "--checksum",
        ]
        command += ["--samples-per-plugin=scalars=all"]
        with (
            log.open("w") as errors,
            subprocess.Popen(command, stderr=errors, stdout=errors) as server,
        ):
            try:
                wait_for(lambda: port.exists() and port.read_text().endswith("\n"))
                wait_for(lambda: "Finished load cycle" in log.read_text())
                time.sleep(0.05)
                return ask_rust_server(f"127.0.0.1:{port.read_text().strip()}")
            finally:
                server.kill()


def ask_rust_server(address):
    limits = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, options=limits) as channel:
        provider = grpc_provider.GrpcDataProvider(address, grpc_provider.make_stub(channel))
        runs = provider.read_scalars(
            RequestContext(), experiment_id="", plugin_name="scalars", downsample=EVERYTHING
        )
    return {
        run: {tag: [(point.step, point.value) for point in points] for tag, points in tags.items()}
        for run, tags in runs.items()
    }


def rust_scalars(folder):
    runs = rust_runs(folder)
    assert list(runs) == ["."], "TensorBoard must see no run in superseded/"
    return runs["."]


LOADERS = [script_scalars, plugin_scalars, rust_scalars]


def assert_same_curves(job, twin, tags):
    expected = script_scalars(twin.folder)
    for load in LOADERS:
        found = load(job.folder)
        for tag in tags:
            assert found[tag] == expected[tag], f"{tag} in {load.__name__}"
        for tag, points in found.items():
            steps = [step for step, _ in points]
            assert steps == sorted(set(steps)), f"{tag} in {load.__name__}"
