"""How many threads suit this process. tools/engine/cpu_quota.cc finds the same quota."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path


def default_thread_count() -> int:
    """As TensorFlow chooses it, but within a cgroup's CPU quota, which TensorFlow ignores."""
    wanted = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    if wanted.isdecimal() and int(wanted):
        return int(wanted)
    return min([len(os.sched_getaffinity(0)), *cpu_quotas(Path("/proc/self"))])


def cpu_quotas(process: Path) -> Iterator[int]:
    """In CPUs, rounded up: those of a process's cgroups, and of the groups above them."""
    for folder in _cgroup_folders(process):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            words = [word for name in names for word in _text(folder / name).split()]
            if len(words) == 2 and words[0].isdecimal():  # No quota is "max" or -1.
                yield math.ceil(int(words[0]) / int(words[1]))


def _cgroup_folders(process: Path) -> Iterator[Path]:
    lines = [line.split(":", 2) for line in _text(process / "cgroup").splitlines()]
    groups = {name: Path(group) for _, names, group in lines for name in names.split(",")}
    for line in _text(process / "mountinfo").splitlines():
        _, _, _, root, mount_point, *_, options = line.split()
        if " - cgroup2 " in line or (" - cgroup " in line and "cpu" in options.split(",")):
            group = groups.get("" if " - cgroup2 " in line else "cpu", Path())
            # A container may mount only a part of the hierarchy.
            below = group.relative_to(root) if group.is_relative_to(root) else Path()
            yield from (mount_point / each for each in (below, *below.parents))


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
