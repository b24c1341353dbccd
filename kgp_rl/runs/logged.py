"""The log that a run starts from."""

import numpy as np

from kgp_rl.agents.agent import Agent
from kgp_rl.data.log import Log
from kgp_rl.logs.loading import load_log
from kgp_rl.runs.checkpoint import readable_checkpoint
from kgp_rl.runs.folder import RunFolder, StoredRun


def log_of(agent: Agent, folder: RunFolder, run: StoredRun) -> Log:
    """The transitions of the run's `data=` file."""
    source = folder.log_source(run)
    if run.log_from_checkpoint and (log := _in_checkpoint(agent, folder)):
        return log
    unchecked = run.data_sha256 is None
    return load_log(source, run.config.log, agent.task, agent.columns, as_given=unchecked)


def _in_checkpoint(agent: Agent, folder: RunFolder) -> Log | None:
    """The logged rows of the run's `agent.pt`, if that can be read and has any."""
    saved = readable_checkpoint(folder)
    count = saved["logged"][0] if saved else 0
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
