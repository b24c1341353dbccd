"""A run's `config.json`, from each format to the next. Importing this does not import torch.

An option that the file lacks needs no step: it gets its default, as on the command line.
"""

from kgp_rl.storage.versions import Content, Steps


def _from_format_2(stored: Content) -> Content:
    """Format 2 did not check a log's rows and actions, and took no digest of its file."""
    return stored | {"data_sha256": None}


def _from_format_4(stored: Content) -> Content:
    """Format 4 read logs by other rules, so today's could give other transitions, or none."""
    return stored | {"log_from_checkpoint": True}


def _from_format_5(stored: Content) -> Content:
    return {"log_from_checkpoint": False} | stored


STEPS: Steps = {2: _from_format_2, 4: _from_format_4, 5: _from_format_5}
