"""A Lightning script. Arguments are NAME=VALUE: its own, and others for the Trainer. Rank 0 saves
the final weights, and what its callback saw, beside the run folder."""

import ast
import os
import sys
import time

import lightning
import torch
import torchmetrics
from lightning.pytorch import callbacks
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

import trainhooks.lightning

settings = {key: ast.literal_eval(text) for key, text in (w.split("=") for w in sys.argv[1:])}
names = ("stock", "two", "stream", "patience", "sleep", "folder", "dir", "callback", "ckpt_path")
own = {key: settings.pop(key, None) for key in names}
folder, ranks = own["folder"] or os.environ["TRAINHOOKS_DIR"], int(os.environ.get("WORLD_SIZE", 1))
torch.set_num_threads(1)
if "RENDEZVOUS" in os.environ and ranks > 1:
    os.environ.update(LOCAL_RANK=os.environ["RANK"], MASTER_ADDR="127.0.0.1", MASTER_PORT="1")
    place = {"rank": int(os.environ["RANK"]), "world_size": ranks}
    torch.distributed.init_process_group("gloo", os.environ["RENDEZVOUS"], **place)
    settings |= {"strategy": "ddp", "devices": ranks}


class Stream(IterableDataset):
    def __iter__(self):
        return (torch.full((3,), index / 26) for index in range(26))


class Data(lightning.LightningDataModule):
    def __init__(self):
        super().__init__()
        self.rows = torch.randn(34, 3)

    def train_dataloader(self):
        if own["stream"]:
            return DataLoader(Stream(), batch_size=2)
        loader = DataLoader(self.rows[:26], batch_size=2, shuffle=True)
        return {"a": loader, "b": DataLoader(self.rows[8:], 2, True)} if own["two"] else loader

    def val_dataloader(self):
        return DataLoader(self.rows[26:], batch_size=4)


class Model(lightning.LightningModule):
    def __init__(self, rate):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3), nn.Linear(8, 1))
        self.size, self.batches = torchmetrics.MeanMetric(), 0
        self.automatic_optimization = not own["two"]

    def training_step(self, batch, index):
        os.write(1, f"rank {self.global_rank} took step {self.global_step + 1}\n".encode())
        time.sleep(own["sleep"] or 0)
        self.batches += 1
        batch = torch.cat(list(batch.values())) if own["two"] else batch
        loss = (self.net(batch) - index / 10 - 1 / self.batches).square().mean()
        self.size(batch)
        self.log("loss", loss)
        self.log("mean_loss", loss, on_step=False, on_epoch=True)
        self.log("size", self.size, on_step=False, on_epoch=True)
        if own["two"]:
            self.zero_grad()
            self.manual_backward(loss)
            for optimizer in self.optimizers():
                optimizer.step()
        return loss

    def validation_step(self, batch, index):
        self.log("val_loss", self.net(batch).square().mean(), sync_dist=True)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["batches"] = self.batches

    def on_load_checkpoint(self, checkpoint):
        self.batches = checkpoint["batches"]

    def configure_optimizers(self):
        if own["two"]:
            return [torch.optim.Adam(self.net[i].parameters(), self.hparams.rate) for i in (0, 2)]
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams.rate)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


class Epochs(lightning.Callback):
    def __init__(self):
        self.seen = []

    def on_train_epoch_start(self, trainer, module):
        self.seen.append(trainer.current_epoch)

    def on_train_epoch_end(self, trainer, module):
        self.seen.append({name: float(each) for name, each in trainer.callback_metrics.items()})

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


CALLBACKS = {
    "ema": lambda: callbacks.EMAWeightAveraging(decay=0.9),
    "swa": lambda: callbacks.StochasticWeightAveraging(0.05, 1),
    "prune": lambda: callbacks.ModelPruning("l1_unstructured", amount=0.2),
    "exception": lambda: callbacks.OnExceptionCheckpoint(folder),
    "top": lambda: callbacks.ModelCheckpoint(f"{folder}/checkpoints", monitor="val_loss"),
    "last": lambda: callbacks.ModelCheckpoint(f"{folder}.files", save_last=True),
}
lightning.seed_everything(0)
model, epochs = Model(0.01), Epochs()
if own["callback"] == "swa":
    model.net.insert(1, nn.BatchNorm1d(8))
stopping = callbacks.EarlyStopping("val_loss", 10.0, own["patience"] or 99)
usual = {
    "max_epochs": 3,
    "accelerator": "cpu",
    "log_every_n_steps": 2,
    "enable_progress_bar": False,
}
if own["stock"]:
    settings["logger"] = lightning.pytorch.loggers.CSVLogger(folder)  # it starts sooner
if own["dir"]:
    settings["run_options"] = {"dir": own["dir"]}
further = [CALLBACKS[own["callback"]]()] if own["callback"] else []
trainer = (lightning if own["stock"] else trainhooks.lightning).Trainer(
    default_root_dir=folder, callbacks=[epochs, stopping, *further], **usual | settings
)
trainer.fit(model, Data(), ckpt_path=own["ckpt_path"])
if trainer.is_global_zero:
    exported = Model.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    if not own["stock"] and own["callback"] != "top":
        assert all(map(torch.equal, exported.parameters(), model.parameters()))
    ending = [trainer.global_step, epochs.seen]
    torch.save({"weights": model.state_dict(), "ending": ending}, f"{folder}.result")
