"""What the memory limit leaves for a pool and its rows.

The sizes are measured peaks of resident memory, rounded up: see docs/reference/resources.md.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_OWN_GROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MB = 2**20
# With the code of the libraries, which all processes share.
_COORDINATOR = 400 * _MB
_IDLE_WORKER = 240 * _MB
# Algorithms bound their own copies, so a worker needs no more for the largest sample.
_LARGEST_FIT = 350 * _MB
# A file, but TMPDIR may be in memory.
_LARGEST_MATRIX = 130 * _MB
_LEAST_FOR_ROWS = 32 * _MB
# A larger sample leaves the rest to the server, which may be on the same machine.
_SHARE_FOR_LARGER = 0.7


def memory_limit() -> int:
    """In bytes: the machine's memory, or less if a cgroup of this process says so."""
    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def workers_within_memory() -> int:
    """Each has room for the largest sample, so that the sample does not depend on their number."""
    room = memory_limit() - _COORDINATOR - _LARGEST_MATRIX
    return max(1, room // (_IDLE_WORKER + _LARGEST_FIT))


def bytes_for_rows() -> int | None:
    """What a sample and one worker's copies of it may take. None if the largest sample fits."""
    room = memory_limit() - _COORDINATOR - _IDLE_WORKER
    return None if room >= _LARGEST_MATRIX + _LARGEST_FIT else max(room, _LEAST_FOR_ROWS)


def largest_scale(n_workers: int) -> float:
    """How many times the usual largest sample fits, with each worker's copies. At least 1."""
    room = _SHARE_FOR_LARGER * memory_limit() - _COORDINATOR - n_workers * _IDLE_WORKER
    # This process copies about as much of a sample as the file holds.
    return max(1.0, room / (2 * _LARGEST_MATRIX + n_workers * _LARGEST_FIT))


def describe_limit() -> str:
    return f"The memory limit of {memory_limit() // _MB:,} MiB"


def _cgroup_limits() -> Iterator[int]:
    """Of the group and its ancestors. A container may see its own group as the root."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            root, names = _CGROUPS, ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            root, names = _CGROUPS / controllers, ["memory.limit_in_bytes"]
        else:
            continue
        group = Path(path.lstrip("/"))
        for file in (root / folder / name for folder in (group, *group.parents) for name in names):
            with suppress(OSError, ValueError):  # Absent, or "max".
                yield int(file.read_text())
