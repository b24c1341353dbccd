"""The log that a run starts from."""

import numpy as np

from kgp_rl.agents.agent import Agent
from kgp_rl.data.log import Log
from kgp_rl.errors import InputError
from kgp_rl.logs.loading import load_log
from kgp_rl.runs.folder import RunFolder, StoredRun
from kgp_rl.storage import files


def log_of(agent: Agent, folder: RunFolder, run: StoredRun) -> Log:
    """The transitions of the run's `data=` file."""
    source = folder.log_source(run)
    if run.log_from_checkpoint and (log := _in_checkpoint(agent, folder)):
        return log
    unchecked = run.data_sha256 is None
    return load_log(source, run.config.log, agent.task, agent.columns, as_given=unchecked)


def _in_checkpoint(agent: Agent, folder: RunFolder) -> Log | None:
    """The logged rows of the run's `agent.pt`, if that can be read and has any."""
    try:
        saved = files.read(folder.agent, "agent")
    except (FileNotFoundError, InputError):
        return None
    count = saved["logged"][0]
    if not count:
        return None
    numbers = np.arange(count)
    return Log(
        rows=saved["transitions"].numpy()[:count],
        summary=f"The checkpoint has the log's {count:,} transitions.",
        source="The log, row",
        lines=np.column_stack([numbers, numbers]),
        titles=agent.columns.names,
    )
