"""A small model of the next byte, on text that is streamed through a shuffle buffer. Stop it or
kill it at any moment, and run it again.

python language_model.py TEXT_FILE...
"""

import random
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

import trainhooks

CONTEXT = 64
BUFFER = 1000


class Text(IterableDataset[torch.Tensor]):
    """Pieces of the files, of which only a buffer's worth is in memory."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def pieces(self) -> Iterator[torch.Tensor]:
        for path in random.sample(self.paths, len(self.paths)):
            with path.open("rb") as file:
                while len(piece := file.read(CONTEXT + 1)) > CONTEXT:
                    yield torch.tensor(list(piece))

    def __iter__(self) -> Iterator[torch.Tensor]:
        buffer = []
        for piece in self.pieces():
            buffer.append(piece)
            if len(buffer) == BUFFER:
                yield buffer.pop(random.randrange(BUFFER))
        yield from random.sample(buffer, len(buffer))


class Model(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.embedding = nn.Sequential(nn.Embedding(256, width), nn.Dropout(0.1))
        self.recurrence = nn.GRU(width, width, batch_first=True)
        self.head = nn.Linear(width, 256)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.recurrence(self.embedding(text))[0])
        return logits


@torch.no_grad()
def continuation(model: Model, prompt: bytes) -> str:
    text = list(prompt)
    model.eval()
    for _ in range(CONTEXT):
        text.append(int(model(torch.tensor([text]))[0, -1].argmax()))
    model.train()
    return bytes(text).decode(errors="replace")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    loader = DataLoader(Text([Path(each) for each in sys.argv[1:]]), batch_size=16)
    with trainhooks.Run("runs/language-model", max_epochs=10, seed=0, perplexity=True) as run:
        model = Model()
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.005)
        run.keep(model=model, optimizer=optimizer)
        for _epoch in run.epochs():
            for text in run.batches(loader):
                loss = nn.functional.cross_entropy(model(text[:, :-1]).mT, text[:, 1:])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                run.log(loss=loss)
                run.count(tokens=text[:, 1:].numel())
            with run.samples():
                run.sample(prediction=continuation(model, b"The "))


if __name__ == "__main__":
    main()
