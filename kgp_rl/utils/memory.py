"""Refusing what memory cannot hold, before the system ends the process for it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from kgp_rl.errors import InputError

GROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
SMALL = 2**26
"""Bytes that are not worth asking the system about."""


def require_memory(numbers: int, what: str, fix: str) -> None:
    """Refuse, before allocating, `numbers` float64 values that memory cannot hold."""
    needed = 8 * numbers
    if needed <= SMALL:
        return
    free = free_memory()
    if needed > free:
        raise InputError(
            f"{what} needs {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are free. {fix}"
        )


def free_memory() -> int:
    """The least that the machine, the process's limits and its control groups leave."""
    free = [psutil.virtual_memory().available, *_under_limits(), *_in_groups()]
    return max(min(free), 0)


def _under_limits() -> Iterator[int]:
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit = process.rlimit(kind)[0]
            if limit != psutil.RLIM_INFINITY:
                yield limit - size


def _in_groups() -> Iterator[int]:
    """A container or a Slurm job may set its limit on any group above the process's own."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        # Version 1 of control groups names its controller, and version 2 does not.
        limit_file = "memory.limit_in_bytes" if controllers else "memory.max"
        usage_file = "memory.usage_in_bytes" if controllers else "memory.current"
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such file, or a limit of "max"
                folder = GROUPS / controllers / group
                limit = int((folder / limit_file).read_text())
                used = int((folder / usage_file).read_text())
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cache = counts.get("total_inactive_file", counts.get("inactive_file", 0))
                yield limit - used + int(cache)
