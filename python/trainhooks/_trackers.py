"""MLflow and Weights & Biases, through their own clients. Only the sender imports this.

The sender can die between sending a batch and noting that it did, so a batch may come twice."""

import importlib
import itertools
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar, Protocol

from ._cursor import Batch, Cursor

ID_TAG = "trainhooks.id"


class Tracker(Protocol):
    """One tracker run. Any call may raise, and it is then opened anew."""

    acknowledges: ClassVar[bool]
    """Whether a batch is safe once `send` returns. Otherwise it is once `close` does."""

    def __init__(self, folder: Path, cursor: Cursor) -> None: ...

    @staticmethod
    def destination() -> str:
        """Each place that a run is sent to has a cursor of its own."""

    def send(self, batch: Batch) -> None: ...

    def send_afterword(self, batch: Batch) -> None:
        """What a finished run logged after its last checkpoint. It may come again in any batch."""

    def close(self, state: str) -> None:
        """`state` is that of status.json."""


def variables(*names: str) -> str:
    return "\n".join(os.environ.get(name, "") for name in names)


def unused(name: str, taken: Collection[str]) -> str:
    others = (f"{name}.{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], others) if each not in taken)


class MLflow:
    """Its store ignores a point that it has, with the same time, and ours have the log's times."""

    acknowledges: ClassVar[bool] = True
    STATES: ClassVar = {"finished": "FINISHED", "failed": "FAILED"}

    def __init__(self, folder: Path, cursor: Cursor) -> None:
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")  # the sender tries again
        self.mlflow = importlib.import_module("mlflow")
        self.client = self.mlflow.MlflowClient()
        self.notes = cursor.notes
        if "id" not in self.notes:
            self.notes |= {"id": self.find_run(folder, cursor.run), "keys": {}, "parameters": {}}
        self.client.update_run(self.notes["id"], status="RUNNING")

    @staticmethod
    def destination() -> str:
        return variables("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID")

    def find_run(self, folder: Path, own_id: str) -> Any:
        experiment = os.environ.get("MLFLOW_EXPERIMENT_ID") or "0"
        if name := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
            found = self.client.get_experiment_by_name(name)
            experiment = found.experiment_id if found else self.client.create_experiment(name)
        runs = self.client.search_runs([experiment], f"tags.`{ID_TAG}` = '{own_id}'")
        tags = {ID_TAG: own_id, "mlflow.source.name": str(folder)}
        run = runs[0] if runs else self.client.create_run(experiment, None, tags, folder.name)
        return run.info.run_id

    @staticmethod
    def legal(name: str) -> str:
        """MLflow takes few characters, and only names that could be a tidy path."""
        parts = re.sub(r"[^\w.\-/: ]", "_", name)[:240].split("/")
        return "/".join(re.sub(r"^(\.\.+|\.?$)", "_", part) for part in parts)

    def key_of(self, metric: str) -> str:
        keys: dict[str, str] = self.notes["keys"]
        if metric not in keys:
            keys[metric] = unused(self.legal(metric), set(keys.values()))
        return keys[metric]

    def new_parameters(self, batch: Batch) -> list[Any]:
        """A parameter can't change, so later values go under NAME.2, NAME.3 and so on."""
        known, found = self.notes["parameters"], []
        taken = {key for history in known.values() for key, _ in history}
        for name, value in batch.parameters:
            history, text = known.setdefault(name, []), str(value)[:6000]
            if not history or history[-1][1] != text:
                history.append([unused(self.legal(name), taken), text])
                taken.add(history[-1][0])
                found.append(self.mlflow.entities.Param(*history[-1]))
        return found

    def send(self, batch: Batch) -> None:
        metrics = [
            self.mlflow.entities.Metric(self.key_of(name), value, int(row.seconds * 1000), row.step)
            for row in batch.rows
            for name, value in row.values.items()
        ]
        parameters = self.new_parameters(batch)
        self.client.log_batch(self.notes["id"], metrics, parameters, synchronous=True)

    def send_afterword(self, batch: Batch) -> None:
        self.send(Batch(rows=batch.rows))

    def close(self, state: str) -> None:
        if state != "running":
            self.client.set_terminated(self.notes["id"], self.STATES.get(state, "KILLED"))


class WeightsAndBiases:
    """It drops a row that is not later than its last, though one step can have several lines. So
    its own counter counts the lines, and the curves have our step as their axis."""

    acknowledges: ClassVar[bool] = False
    AXIS = "trainhooks/step"

    def __init__(self, folder: Path, cursor: Cursor) -> None:
        os.environ.pop("WANDB_SERVICE", None)  # that of the job would end with it
        wandb = importlib.import_module("wandb")
        # An offline file that was never closed has rows that are about to be written again.
        if unclosed := cursor.notes.pop("unclosed", None):
            shutil.rmtree(folder / "trackers/wandb" / Path(unclosed).name, ignore_errors=True)
        # All that it would find out by itself is of the sender, and not of the job.
        settings = wandb.Settings(
            console="off", x_disable_stats=True, x_disable_meta=True, disable_git=True
        )
        self.run = wandb.init(
            id=cursor.run,
            name=os.environ.get("WANDB_NAME") or folder.name,
            dir=folder / "trackers",
            resume="allow",
            reinit="create_new",
            save_code=False,
            settings=settings,
        )
        self.notes, self.first_row = cursor.notes, self.run.step
        if self.run.offline:
            self.notes["unclosed"] = Path(self.run.dir).parent.name
        self.run.define_metric("*", step_metric=self.AXIS)

    @staticmethod
    def destination() -> str:
        return variables("WANDB_BASE_URL", "WANDB_ENTITY", "WANDB_PROJECT", "WANDB_MODE")

    def send(self, batch: Batch) -> None:
        self.run.config.update(dict(batch.parameters), allow_val_change=True)
        for row in batch.rows:
            if row.number >= self.first_row:
                values = row.values | {self.AXIS: row.step, "_timestamp": row.seconds}
                self.run.log(values, step=row.number, commit=True)

    def send_afterword(self, batch: Batch) -> None:
        for row in batch.rows:
            self.run.summary.update(row.values)

    def close(self, state: str) -> None:
        if state == "stopped":
            self.run.mark_preempting()
        self.run.finish(exit_code=0 if state in ("finished", "running") else 1)
        self.notes.pop("unclosed", None)


TRACKERS: dict[str, type[Tracker]] = {"mlflow": MLflow, "wandb": WeightsAndBiases}
