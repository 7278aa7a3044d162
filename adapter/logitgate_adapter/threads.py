"""Chooses the number of threads. With more than the host really grants, every barrier stalls."""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath


def default_threads() -> int:
    if sys.platform == "linux":
        return linux_threads(os.sched_getaffinity(0), Path("/"))
    if sys.platform == "darwin":
        # Count the performance cores on Apple silicon, and otherwise all physical cores.
        for key in ("hw.perflevel0.physicalcpu", "hw.physicalcpu"):
            answer = subprocess.run(["/usr/sbin/sysctl", "-n", key], capture_output=True, text=True)
            if answer.stdout.strip().isdigit():
                return int(answer.stdout)
    return os.cpu_count() or 1


def linux_threads(affinity: Iterable[int], root: Path) -> int:
    """Counts the physical cores in `affinity`, capped by every CPU quota and rounded down."""
    cores = {
        _read(root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or f"#{cpu}"
        for cpu in affinity
    }
    return max(1, int(min([len(cores), *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """Yields the CPU quota, in cores, of this process's cgroup and each one above it (v1 or v2)."""
    groups = {PurePosixPath()}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            groups |= {group, *group.parents}
    mount = root / "sys/fs/cgroup"
    for group in groups:
        limits = [_read(mount / group / "cpu.max").split()]
        for folder in (mount / "cpu" / group, mount / "cpu,cpuacct" / group):
            limits.append([_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")])
        for limit in limits:
            if len(limit) == 2 and all(map(str.isdigit, limit)):  # "max" and -1 mean no quota.
                yield int(limit[0]) / int(limit[1])


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
