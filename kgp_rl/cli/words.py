"""Command lines that Hydra can read."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

PATHS = ("data", "hydra.run.dir", "hydra.sweep.dir")
LOG_NAMES = ("time", "time_format", "observations", "actions", "value", "sheet")
TEXTS = (*PATHS, *(f"log.{key}" for key in LOG_NAMES))
"""The options whose values are names, even if they look like numbers."""
NETWORK_PATH = re.compile(r"\\\\[^\\]")
"""As Windows writes one. Hydra would read its two backslashes as one."""


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def keys_of(words: Iterable[str]) -> tuple[str, ...]:
    """The keys that overrides such as "+agent.rate=1" set."""
    return tuple(word.partition("=")[0].lstrip("+~") for word in words)


def swept_keys(words: Iterable[str]) -> tuple[str, ...]:
    """Those of the keys that are given several values."""
    swept = []
    for word in words:
        with suppress(HydraException):  # a flag, or a mistake that Hydra will name
            if "=" in word and OverridesParser.create().parse_override(word).is_sweep_override():
                swept.append(word)
    return keys_of(swept)


def readable(word: str, sweep: bool) -> str:
    """Quote a file's or a column's name if Hydra's grammar would refuse it or change it."""
    key, _, value = word.partition("=")
    name = key.lstrip("+")
    texts = value.split(",") if sweep else [value]
    is_flag = key.startswith("-")
    is_quoted_or_empty = not value or value.startswith(("'", '"'))
    is_list = value.startswith("[") and name not in PATHS
    is_mapping = name == "log.time" and re.fullmatch(r"\{.+:.+\}", value)
    if is_flag or is_quoted_or_empty or is_list or is_mapping:
        return word
    if any(map(NETWORK_PATH.match, texts)) or (name in TEXTS and not _is_read_as_text(word)):
        return f"{key}={','.join(map(quoted, texts))}"
    return word


def _is_read_as_text(word: str) -> bool:
    """A folder named 2026_01 or 1.10 would be read as a number, and so as another folder."""
    try:
        override = OverridesParser.create().parse_override(word)
    except HydraException:
        return False
    read: Any = override.value()
    values = read.list if getattr(read, "simple_form", False) else [read]
    return not any(isinstance(value, int | float | list | dict) for value in values)


def sweep_words(folder: Path, changes: dict[str, str]) -> tuple[list[str], str]:
    """The words that run a sweep again in its folder, and the directory in which it started."""
    job: Any = OmegaConf.load(folder / "multirun.yaml").hydra
    given: Any = OmegaConf.to_container(job.overrides)
    changes = changes | {"hydra.sweep.dir": quoted(str(folder.resolve()))}
    kept = [word for word in given["task"] + given["hydra"] if word.split("=")[0] not in changes]
    flags = ["-m", f"--config-name={job.job.config_name}"]
    for source in job.runtime.config_sources:
        if source.provider == "command-line":
            flags.append(f"--config-dir={source.path}")
        elif source.provider == "main" and Path(source.path).is_dir():  # else kgp-rl has moved
            flags.append(f"--config-path={source.path}")
    return [*flags, *kept, *map("=".join, changes.items())], job.runtime.cwd
