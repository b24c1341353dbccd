"""Command lines that Hydra can read."""

from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

PATHS = ("data", "hydra.run.dir", "hydra.sweep.dir")
TEXTS = (*PATHS, "log.time", "log.time_format", "log.observations", "log.actions")


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def readable(word: str, sweep: bool) -> str:
    """Quote a file's or a column's name if it has characters that Hydra's grammar lacks."""
    key, _, value = word.partition("=")
    if key not in TEXTS or value[:1] in "'\"" or (value[:1] == "[" and key not in PATHS):
        return word
    try:
        OverridesParser.create().parse_override(word)
    except HydraException:
        return f"{key}={','.join(map(quoted, value.split(',') if sweep else [value]))}"
    return word


def sweep_words(folder: Path, changes: dict[str, str]) -> tuple[list[str], str]:
    """The words that run a sweep again in its folder, and the directory in which it started."""
    job: Any = OmegaConf.load(folder / "multirun.yaml").hydra
    given: Any = OmegaConf.to_container(job.overrides)
    changes = changes | {"hydra.sweep.dir": quoted(str(folder.resolve()))}
    kept = [word for word in given["task"] + given["hydra"] if word.split("=")[0] not in changes]
    sources = [s.path for s in job.runtime.config_sources if s.provider == "command-line"]
    words = [*kept, *map("=".join, changes.items()), *(f"--config-dir={path}" for path in sources)]
    return ["-m", *words], job.runtime.cwd
