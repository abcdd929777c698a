"""Copies of what the core can't read itself: tensors on a device, and those with other strides."""

from typing import Any

from ._tensors import Saved, code_of
from ._values import is_tensor, loaded

PINNED_BYTES = 32 << 20


class Lane:
    """From one GPU. A copy overlaps other work only on a stream of its own, and into pinned memory.
    Two buffers take turns, so that the device fills one while the other is emptied."""

    def __init__(self, device: Any) -> None:
        self.torch = torch = loaded("torch")
        self.device = device
        self.stream = torch.cuda.Stream(device)
        self.buffers = torch.empty(
            2, PINNED_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True
        )

    def follow(self) -> None:
        """Later copies see all that the loop has queued so far, and wait for nothing after it."""
        self.stream.wait_stream(self.torch.cuda.current_stream(self.device))

    def copy(self, value: Any, destination: memoryview) -> None:
        torch = self.torch
        with torch.cuda.stream(self.stream):
            flat = value.detach().resolve_conj().resolve_neg().contiguous().reshape(-1)
            chunks = flat.as_strided(flat.shape, (1,)).view(torch.uint8).split(PINNED_BYTES)
            targets = torch.frombuffer(destination, dtype=torch.uint8).split(PINNED_BYTES)
            self.buffers[0, : len(chunks[0])].copy_(chunks[0], non_blocking=True)
            for i, target in enumerate(targets):
                self.stream.synchronize()
                for following in chunks[i + 1 : i + 2]:
                    self.buffers[(i + 1) % 2, : len(following)].copy_(following, non_blocking=True)
                target.copy_(self.buffers[i % 2, : len(target)])


class Courier:
    """The core asks for one copy at a time, on the loop's thread or on its own."""

    def __init__(self) -> None:
        self.lanes: dict[Any, Lane] = {}

    def expect(self, values: list[Any]) -> None:
        """On the loop's thread, for the tensors that were just listed."""
        for device in {each.device for each in values if is_tensor(each) and each.is_cuda}:
            if device not in self.lanes:
                self.lanes[device] = Lane(device)
            self.lanes[device].follow()

    def copy(self, value: Any, destination: memoryview) -> None:
        target = Saved("", code_of(value), tuple(value.shape), destination)
        if not is_tensor(value):
            target.as_array()[...] = value
        elif value.is_cuda:
            self.lanes[value.device].copy(value, destination)
        else:
            target.as_tensor().copy_(value.detach())
