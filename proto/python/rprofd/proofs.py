"""Proves to the daemon that the kernel lets this process debug its targets, by holding their `/proc/PID/mem` open.

The daemon needs that from a client that may be in a sandbox. A file that cannot be opened is no error here, because
the daemon may not need it, and says so if it does.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


def _with_descendants(pids: Iterable[int]) -> set[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            # The state and the parent follow the name of the program, which may contain any character.
            parent = stat.read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(stat.parent.name))
    found = list(pids)
    for pid in found:
        found.extend(children.pop(pid, []))
    return set(found)


@contextmanager
def memory_descriptors(pids: Iterable[int], with_descendants: bool) -> Iterator[dict[int, int]]:
    """Yields the value for a request's `memory_descriptors`, which is valid until the end of the `with` block."""
    descriptors: dict[int, int] = {}
    with ExitStack() as files:
        if os.geteuid() != 0:
            for pid in _with_descendants(pids) if with_descendants else pids:
                with suppress(OSError):
                    descriptors[pid] = files.enter_context(open(f"/proc/{pid}/mem", "r+b", buffering=0)).fileno()
        yield descriptors
