"""What the commands share: short errors, short warnings, and the user's own parts."""

import logging
import os
import re
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import utils
from hydra.errors import HydraException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from kgp_rl.errors import InputError

PACKAGE = Path(__file__).resolve().parents[1]


@contextmanager
def short_errors() -> Iterator[None]:
    """End with one message and a non-zero status. HYDRA_FULL_ERROR=1 shows the traceback."""
    short_notices()
    try:
        with _quiet_without_a_reader():
            yield
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(describe(error), *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        if isinstance(error, KeyboardInterrupt):  # a shell reports a signal as 128 plus its number
            sys.exit(128 + getattr(error, "number", signal.SIGINT))
        sys.exit(1)


@contextmanager
def _quiet_without_a_reader() -> Iterator[None]:
    """End without a word if the output's reader has left, as `head` does.

    Another pipe that breaks, such as one to a rig, stays an error.
    """
    try:
        yield
    except BrokenPipeError:
        if not _has_reader("\n"):
            sys.exit(1)
        raise
    finally:
        _has_reader("")


def _has_reader(text: str) -> bool:
    """Whether `text` can be written. If not, all later output is dropped."""
    try:
        print(end=text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True


def short_notices() -> None:
    """Show warnings and the package's log as plain lines, in place of Hydra's format."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    log = logging.getLogger("kgp_rl")
    log.handlers = [logging.StreamHandler()]
    log.propagate = False
    log.disabled = False
    log.setLevel(logging.INFO)


def describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    if isinstance(error, InputError):
        return f"Error: {error}"
    if isinstance(error, HydraException | OmegaConfBaseException):
        return f"Error: {hydra_message(error)}"
    text = f"Error: {type(error).__name__}: {error}"
    if isinstance(error, OSError) and error.errno:
        return text
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{frame.filename}, line {frame.lineno}"
    return f"{text}\nIt was raised in {place}. Set HYDRA_FULL_ERROR=1 to see all the calls."


def hydra_message(error: BaseException) -> str:
    """Hydra's advice to add a mistyped key with + would only hide the mistake."""
    text = str(error).split("Config search path:")[0].split("\n    full_key")[0].strip()
    if mistyped := re.match(r"Could not override '([^'@]+)", text):
        key = mistyped[1]
        if key.startswith(("env.kwargs.", "agent.value_step.")):
            return f"{key} is a key of your own, so it needs a plus: +{key}=..."
        return f"Unknown option {key}. `kgp-rl --cfg job` lists the options, given your groups."
    if isinstance(error, OverrideParseException):
        example = "\"log.actions=['Heater [W]']\""
        return (
            f"{error.override} cannot be read. Put text in quotes within quotes, as in {example}."
        )
    if text.startswith("Ambiguous value"):
        return f"{text.splitlines()[0]}. Add -m to sweep over the values, or quote them."
    text = re.sub(r"\n+Available options in '\w+':\n\t", ". Choose from: ", text)
    message = text.replace("\n\t", ", ").splitlines()[0]
    cause = str(error.__cause__ or "")
    return f"{message}: {cause.splitlines()[0]}" if cause else message


def instantiate(options: dict[str, Any]) -> Any:
    """The object that `_target_` names."""
    try:
        return utils.instantiate(options, _convert_="all")
    except HydraException as error:
        raise InputError(
            f"Could not make {options['_target_']}: {error.__cause__ or error}"
        ) from None
