"""Trains an MLP on Fashion-MNIST. Stop it or kill it at any moment, and run it again.

python fashion_mnist.py [DATA_FOLDER]
torchrun --standalone --nproc-per-node 2 fashion_mnist.py [DATA_FOLDER]
"""

import gzip
import os
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

import trainhooks

Sample = tuple[torch.Tensor, torch.Tensor]


class Images(Dataset[Sample]):
    """Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research), from its gzipped IDX files."""

    def __init__(self, folder: Path, part: str) -> None:
        def read(kind: str, header: int) -> torch.Tensor:
            data = bytearray(gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes()))
            return torch.frombuffer(data, dtype=torch.uint8, offset=header)

        self.pixels = read("images-idx3", 16).view(-1, 28, 28)
        self.labels = read("labels-idx1", 8).long()
        self.augment = part == "train"

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Sample:
        image = self.pixels[index] / 255
        return image.flip(1) if self.augment and torch.rand(()) < 0.1 else image, self.labels[index]


def evaluate(run: trainhooks.Run, model: nn.Module, test: Images, device: torch.device) -> None:
    model.eval()
    with torch.no_grad(), run.evaluation() as evaluation:
        for rows in evaluation.batches(torch.tensor(run.shard(len(test))).split(1000)):
            logits, labels = model(test.pixels[rows].to(device) / 255), test.labels[rows].to(device)
            evaluation.add("loss", nn.functional.cross_entropy(logits, labels), len(rows))
            evaluation.ratio("accuracy", (logits.argmax(1) == labels).sum(), len(rows))
    model.train()


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist")
    data, test = Images(folder, "train"), Images(folder, "t10k")
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)

    torch.manual_seed(0)
    layers = [nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 10)]
    model = nn.Sequential(*layers).to(device)
    parallel: nn.Module = model
    if "RANK" in os.environ:
        torch.distributed.init_process_group()
        parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.002)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
    ranks, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
    sampler = DistributedSampler[Sample](data, ranks, rank)
    loader = DataLoader(data, batch_size=128, sampler=sampler, num_workers=2)

    with trainhooks.Run("runs/fashion-mnist-torch", max_epochs=5, seed=0) as run:
        run.keep(model=parallel, optimizer=optimizer, schedule=schedule)
        for epoch in run.epochs():
            sampler.set_epoch(epoch)
            for images, labels in run.batches(loader):
                loss = nn.functional.cross_entropy(parallel(images.to(device)), labels.to(device))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
                run.log(loss=loss, learning_rate=schedule.get_last_lr()[0])
            evaluate(run, model, test, device)


if __name__ == "__main__":
    main()
