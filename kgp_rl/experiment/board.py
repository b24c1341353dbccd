"""TensorBoard events."""

import json
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from kgp_rl.experiment.config import flatten

TAGS = {
    "regret": "regret/episode",
    "cumulative_regret": "regret/cumulative",
    "return": "episode/return",
    "steps": "episode/steps",
    "beta": "planning/beta",
    "information_gain": "planning/information_gain",
    "value_norm": "planning/value_norm",
    "projection_residual": "planning/projection_residual",
}


class Board:
    """One event file, which replaces those in its folder. They can all be derived again.

    It writes in the caller's thread: `SummaryWriter`'s own thread dies on a full disk, and the
    caller then waits for it forever.
    """

    def __init__(self, folder: Path) -> None:
        for old in folder.glob("events.out.tfevents.*"):
            old.unlink()
        self._file = (folder / f"events.out.tfevents.{time.time():.6f}.kgp-rl").open("wb")
        self._records = RecordWriter(self._file)
        self._write(0, file_version="brain.Event:2")
        # A TensorBoard that is already open drops what it has read when it sees a second start.
        self._write(0, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, step: int, values: dict[str, float | None]) -> None:
        for tag, value in values.items():
            if value is not None:
                self._write(step, summary=summary.scalar(tag, value))

    def episode(self, row: dict[str, Any]) -> None:
        """A row of `episodes.csv`."""
        values = {TAGS.get(k, f"diagnostics/{k}"): v for k, v in row.items() if k != "episode"}
        self.scalars(int(row["episode"]), values)
        self._file.flush()

    def image(self, step: int, tag: str, pixels: Any) -> None:
        self._write(step, summary=summary.image(tag, pixels, dataformats="HWC"))

    def margins(self, charts: dict[str, list[str]]) -> None:
        """Charts with a band, each from the tags of its mean, its lower and its upper edge."""
        layout = {"report": {title: ["Margin", tags] for title, tags in charts.items()}}
        self._write(0, summary=summary.custom_scalars(layout))

    def hparams(self, config: dict[str, Any]) -> None:
        """Every run logs the same keys, each with one type, or TensorBoard would drop columns.

        It shows the first five in alphabetical order, so the details go under "settings".
        """
        values, settings = {"seed": config["seed"]}, {"episodes": config["episodes"]}
        for group in ("agent", "beta", "env", "kernel"):
            names = (config[group].get(key) for key in ("name", "id", "_target_"))
            values[group] = next(filter(None, names), "default")
        for group in ("beta", "env", "kernel", "value_kernel"):
            settings[group] = json.dumps(config[group])
        agent = {**config["agent"], "value_step": json.dumps(config["agent"].get("value_step"))}
        settings |= {key: str(value) for key, value in flatten(agent, "agent.").items()}
        values |= flatten(settings, "settings.")
        metrics = dict.fromkeys((TAGS["cumulative_regret"], TAGS["return"]), 0.0)
        for part in summary.hparams(values, metrics):
            self._write(0, summary=part)

    def close(self) -> None:
        self._file.close()

    def _write(self, step: int, **content: Any) -> None:
        self._records.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
