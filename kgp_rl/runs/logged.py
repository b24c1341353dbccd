"""The log that a run starts from."""

import numpy as np

from kgp_rl.agents.agent import Agent
from kgp_rl.core.task import LogConfig
from kgp_rl.errors import InputError
from kgp_rl.logs.loading import load_log
from kgp_rl.logs.log import Log
from kgp_rl.runs.folder import RunFolder
from kgp_rl.storage import files


def log_of(agent: Agent, folder: RunFolder, original: str, config: LogConfig) -> Log:
    """Before format 5, a historian's export was read by other rules, and any encoding passed."""
    source = folder.log_source(original)
    earlier = _in_checkpoint(agent, folder) if folder.format_version() < 5 else None
    if earlier and config != LogConfig():
        return earlier
    try:
        return load_log(source, config, agent.task, agent.columns, not folder.log_digest())
    except InputError:
        if earlier:
            return earlier
        raise


def _in_checkpoint(agent: Agent, folder: RunFolder) -> Log | None:
    try:
        saved = files.read(folder.agent, "agent")
    except (FileNotFoundError, InputError):
        return None
    if not (count := saved.get("logged", [0])[0]):
        return None
    rows = saved["transitions"].numpy()[:count]
    lines = np.arange(count).repeat(2).reshape(-1, 2)
    summary = f"The checkpoint has the log's {count:,} transitions."
    return Log(rows, summary, "The log, row", lines, agent.columns.names)
