"""TensorBoard events. A report writes some too, so importing this must not import torch."""

import io
import json
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layouts
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from kgp_rl.runs.config import CHOICES
from kgp_rl.utils.options import flatten

TAGS = {
    "regret": "regret/episode",
    "cumulative_regret": "regret/cumulative",
    "return": "episode/return",
    "steps": "episode/steps",
    "eval_return": "episode/eval_return",
    "margin": "episode/margin",
}
"""For columns of `episodes.csv`, their tags in TensorBoard."""
FIRST = ("cumulative_regret", "return")
"""TensorBoard sorts by name, so these are repeated in a section that comes first."""


class Board:
    """One event file, which replaces those in its folder.

    Only their pictures before episode `keep_before` are copied: the rest can be derived again.

    It writes in the caller's thread: `SummaryWriter`'s own thread dies on a full disk, and the
    caller then waits for it forever.
    """

    def __init__(self, folder: Path, keep_before: int = 0) -> None:
        kept = []
        for old in folder.glob("events.out.tfevents.*"):
            if keep_before:
                kept += _pictures(old, keep_before)
            old.unlink()
        self._file = (folder / f"events.out.tfevents.{time.time():.6f}.kgp-rl").open("wb")
        self._records = RecordWriter(self._file)
        self._write(0, file_version="brain.Event:2")
        # A TensorBoard that is already open drops what it has read when it sees a second start.
        self._write(0, session_log=SessionLog(status=SessionLog.START))
        for event in kept:
            self._write(event.step, summary=event.summary)

    def scalars(self, step: int, values: dict[str, float | None]) -> None:
        known = [Summary.Value(tag=k, simple_value=v) for k, v in values.items() if v is not None]
        self._write(step, summary=Summary(value=known))

    def episode(self, row: dict[str, Any], statistics: Iterable[str]) -> None:
        """A row of `episodes.csv`, in which the columns `statistics` are the learner's."""
        tags = TAGS | {key: f"planning/{key}" for key in statistics}
        values = {tags.get(k, f"diagnostics/{k}"): v for k, v in row.items() if k != "episode"}
        first = {f"at_a_glance/{key}": row[key] for key in FIRST}
        self.scalars(int(row["episode"]), first | values)
        self._file.flush()

    def text(self, step: int, tag: str, text: str) -> None:
        from torch.utils.tensorboard import summary

        self._write(step, summary=summary.text(tag, text))

    def image(self, step: int, tag: str, png: bytes) -> None:
        width, height = Image.open(io.BytesIO(png)).size
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=png)
        self._write(step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def margins(self, charts: dict[str, list[str]]) -> None:
        """Charts with a band, each from the tags of its mean, its lower and its upper edge."""
        layout = layout_pb2.Layout()
        category = layout.category.add(title="report")
        for title, (mean, lower, upper) in charts.items():
            category.chart.add(title=title).margin.series.add(value=mean, lower=lower, upper=upper)
        value = Summary.Value(
            tag=layouts.CONFIG_SUMMARY_TAG,
            metadata=layouts.create_summary_metadata(),
            tensor=make_tensor_proto(layout.SerializeToString()),
        )
        self._write(0, summary=Summary(value=[value]))

    def hparams(self, config: dict[str, Any]) -> None:
        """TensorBoard makes its columns from the keys of all runs, so an unset one is left out.

        It shows five at first: those that differ, and then the others in alphabetical order. So the
        details go under "settings".
        """
        from torch.utils.tensorboard import summary

        settings = flatten(config)
        values = {"seed": settings.pop("seed")}
        for group in ("agent", "beta", "env", "kernel"):
            names = [settings.pop(f"{group}.{key}", None) for key in CHOICES]
            values[group] = next(filter(None, names), "default")
        for key, value in settings.items():
            if value is not None:
                is_plain = isinstance(value, int | float | str)
                values[f"settings.{key}"] = value if is_plain else json.dumps(value)
        # The two other parts would fix the columns for all runs, and declare success.
        _, start, _ = summary.hparams(values, {})
        self._write(0, summary=start)

    def __enter__(self) -> "Board":
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        """HParams shows a run as a success or a failure, and as unknown until then."""
        status = api_pb2.STATUS_FAILURE if kind else api_pb2.STATUS_SUCCESS
        content = plugin_data_pb2.HParamsPluginData(session_end_info={"status": status})
        about = metadata.create_summary_metadata(content)
        with closing(self):
            value = Summary.Value(tag=metadata.SESSION_END_INFO_TAG, metadata=about)
            self._write(0, summary=Summary(value=[value]))

    def close(self) -> None:
        self._file.close()

    def _write(self, step: int, **content: Any) -> None:
        self._records.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())


def _pictures(path: Path, before: int) -> list[Event]:
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    events = (event for event in LegacyEventFileLoader(str(path)).Load() if event.step < before)
    return [event for event in events if any(v.HasField("image") for v in event.summary.value)]
