"""An optimiser's state that is copied beside the step, frozen weights, and `trainhooks weights`."""

import contextlib
import copy

import pytest
import torch
from jobs import trainhooks as command
from safetensors.torch import load_file
from torch import distributed, nn

import trainhooks


def moments_of(optimizer):
    return [each for state in optimizer.state.values() for each in state.values()]


def build(width=512):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(width, width), nn.Linear(width, 4))
    return model, torch.optim.AdamW(model.parameters())


def update(model, optimizer):
    optimizer.zero_grad()
    model(torch.ones(model[0].in_features)).square().sum().backward()
    optimizer.step()


def by_its_data(optimizer, held):
    moments_of(optimizer)[2].data[-1, 7] = 3


def by_a_held_tensor(optimizer, held):
    held.setdefault("moment", moments_of(optimizer)[2]).numpy()[-1, 7] = 3


def by_a_held_view(optimizer, held):
    if "row" not in held:
        held["row"] = moments_of(optimizer)[2].data[-1]
    held["row"][7] = 3


@pytest.mark.parametrize("meddle", [None, by_its_data, by_a_held_tensor, by_a_held_view])
def test_a_checkpoint_has_the_moments_of_its_boundary_whatever_the_next_step_does(job, meddle):
    model, optimizer = build(1024)
    expected, held, guarded = {}, {}, []
    with trainhooks.Run(job.folder, max_steps=5, checkpoint_every=1, keep_last=5) as run:
        run.keep(model=model, optimizer=optimizer)
        for step in run:
            if step > 1:
                guarded.append(type(moments_of(optimizer)[1]) is not torch.Tensor)
            if step > 1 and meddle:
                meddle(optimizer, held)
            update(model, optimizer)
            expected[step] = copy.deepcopy(moments_of(optimizer))
    assert all(guarded) and {type(each) for each in moments_of(optimizer)} == {torch.Tensor}
    for step, moments in expected.items():
        saved = trainhooks.load_weights(job.checkpoint(step), "optimizer")["state"]
        saved = [each for state in saved.values() for each in state.values()]
        assert all(map(torch.equal, saved, moments))


def test_a_compiled_step_waits_for_the_copy_too(job):
    model, optimizer = build()
    step_of = torch.compile(lambda: optimizer.step(), backend="eager")
    with trainhooks.Run(job.folder, max_steps=4, checkpoint_every=1) as run:
        run.keep(model=model, optimizer=optimizer)
        for step in run:
            model(torch.ones(512)).sum().backward()
            step_of()
            if step == 3:
                expected = moments_of(optimizer)[1].clone()
    saved = trainhooks.load_weights(job.checkpoint(3), "optimizer")["state"][0]["exp_avg"]
    assert torch.equal(saved, expected)


def tune(job, **options):
    """The average needs no gradients either, and changes in a way that no version counts."""
    model, _ = build()
    model[0].requires_grad_(False)
    average = copy.deepcopy(model[1]).requires_grad_(False)
    optimizer = torch.optim.SGD(model[1].parameters(), lr=1e-4)
    with (
        contextlib.suppress(SystemExit),
        trainhooks.Run(job.folder, max_steps=6, checkpoint_every=1, keep_last=6, **options) as run,
    ):
        run.keep(model=model, optimizer=optimizer, average=average)
        for _ in run:
            update(model, optimizer)
            average.weight.data.lerp_(model[1].weight.data, 0.5)
    return [*model.parameters(), *average.parameters()]


@pytest.mark.parametrize("keep_frozen", [True, False])
def test_later_saves_of_a_frozen_model_write_little_more_than_the_adapter(job, twin, keep_frozen):
    tune(job, stop_at=3, keep_frozen=keep_frozen)
    assert all(map(torch.equal, tune(job, keep_frozen=keep_frozen), tune(twin)))
    seen, written = set(), []
    for step in range(1, 7):
        files = [each.stat() for each in job.checkpoint(step).iterdir()]
        written.append(sum(each.st_size for each in files if each.st_ino not in seen))
        seen |= {each.st_ino for each in files}
    base = 512 * 512 * 4
    assert max(written[2:]) < 0.07 * base and (min(written[:2]) > base) == keep_frozen
    command("verify", job.folder)


@pytest.mark.parametrize("thawed", ["0", "0.bias"])
def test_a_damaged_checkpoint_spares_the_base_that_an_older_one_left_out(job, twin, thawed):
    def train(folder, **options):
        model, optimizer = build(8)
        model[0].requires_grad_(False)
        with (
            contextlib.suppress(SystemExit),
            trainhooks.Run(folder, max_steps=4, keep_frozen=False, **options) as run,
        ):
            run.keep(model=model, optimizer=optimizer)
            for step in run:
                for name, each in model.named_parameters():
                    each.requires_grad |= step == 3 and name.startswith(thawed)
                update(model, optimizer)
        return model, optimizer

    _, optimizer = train(job.folder, checkpoint_every=1, stop_at=3)
    file = job.checkpoint(3) / "state.safetensors"
    content = bytearray(file.read_bytes())
    content[content.index(moments_of(optimizer)[1].numpy().tobytes())] ^= 1
    file.write_bytes(content)
    resumed, whole = train(job.folder)[0], train(twin.folder)[0]
    assert all(map(torch.equal, resumed.parameters(), whole.parameters()))


def test_weights_are_written_under_the_names_that_the_module_has(job, tmp_path):
    model, optimizer = build(8)
    states, output = {}, tmp_path / "out.safetensors"
    with trainhooks.Run(job.folder, max_steps=3, checkpoint_every=1, eval_every=1) as run:
        run.keep(model=torch.compile(model), optimizer=optimizer, scale=torch.tensor([2.0]))
        for step in run:
            update(model, optimizer)
            states[step] = copy.deepcopy(model.state_dict())
            with run.evaluation() as evaluation:
                evaluation.add("loss", abs(step - 2), 1)
    for flags, step in [((), 3), (("--best",), 2), (("--step", " 1 "), 1)]:
        assert f"of step {step}" in command("weights", job.folder, "-o", output, *flags).stdout
        model.load_state_dict(load_file(output))
        assert all(map(torch.equal, model.state_dict().values(), states[step].values()))
    command("weights", job.checkpoint(1), "-o", output, "--name", "scale")
    assert load_file(output) == {"scale": torch.tensor([2.0])}
    for flags, code, complaint in [
        (("--name", "modle"), 1, "(there is model, optimizer, scale)"),
        (("--step", 9), 1, "no checkpoint of step 9; its steps are: 1, 2, 3"),
        (("--step", 1, "--best"), 2, "--best or --step"),
        (("-o", job.checkpoint(3) / "state.safetensors"), 2, "lies in a checkpoint"),
        (("-o", job.folder / "status.json"), 2, "would be overwritten"),
    ]:
        assert complaint in command("weights", job.folder, "-o", output, *flags, code=code).stderr
    content = bytearray((job.checkpoint(3) / "state.safetensors").read_bytes())
    content[content.index(states[3]["1.bias"].numpy().tobytes())] ^= 1
    (job.checkpoint(3) / "state.safetensors").write_bytes(content)
    assert "1.bias" in command("weights", job.folder, "-o", output, code=1).stderr
    assert list(load_file(output)) == ["scale"] and not list(tmp_path.glob("*.tmp"))


def test_tensors_with_other_strides_are_restored_in_slabs(job, monkeypatch):
    monkeypatch.setattr(trainhooks._reading, "SLAB_BYTES", 40)
    values = torch.randn(3, 4, 5, 6)
    for given in (values, torch.zeros_like(values)):
        kept = given.clone(memory_format=torch.channels_last)
        array = given.numpy().copy().T
        with trainhooks.Run(job.folder, max_steps=1) as run:
            run.keep(kept=kept, array=array)
            list(run)
    assert torch.equal(kept, values) and (array == values.numpy().T).all()


def test_fsdp1_is_refused_with_the_remedy(job, tmp_path, monkeypatch):
    from torch.distributed.fsdp import FullyShardedDataParallel

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/ranks", rank=0, world_size=1)
    try:
        model = FullyShardedDataParallel(nn.Linear(2, 2), device_id=torch.device("cpu"))
        with (
            pytest.raises(trainhooks.Error, match="fully_shard"),
            trainhooks.Run(job.folder) as run,
        ):
            run.keep(model=nn.Sequential(model))
    finally:
        distributed.destroy_process_group()
