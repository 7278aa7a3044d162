"""What the host's CPUs really grant: their matrix unit, AMX, and a number of threads.

llama.cpp lists AMX_INT8 whenever its backend was compiled for it. It runs those kernels only if
Linux grants them, and otherwise it runs others, which give other logits. Earlier adapters had one
name for both cases. Evidence under that *former name* holds wherever it held then.
"""

import ctypes
import os
import platform
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from logitgate_adapter.contract.decisions import DecisionPolicy, NamedDecision

_SYS_ARCH_PRCTL = 158
_ARCH_REQ_XCOMP_PERM = 0x1023
_XFEATURE_XTILEDATA = 18

_COMPILED = "AMX_INT8"
_GRANTED = "AMX_INT8 AMX_GRANTED"
_REFUSED = "AMX_REFUSED"


def amx_granted() -> bool:
    """Returns whether this process may use AMX. A grant lasts, so llama.cpp then gets it too."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return False
    request = map(ctypes.c_long, (_SYS_ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _XFEATURE_XTILEDATA))
    return bool(ctypes.CDLL(None).syscall(*request) == 0)


def with_amx_answer(hardware: str) -> str:
    """Adds Linux's answer to a name that lists the backend's features, if AMX is among them."""
    if _COMPILED not in hardware:
        return hardware
    return hardware.replace(_COMPILED, _GRANTED if amx_granted() else _REFUSED)


def former_policy(decision: NamedDecision, hardware: str) -> DecisionPolicy | None:
    """Returns the decision's policy under the former name, unless it has a later one."""
    former = _former_name(hardware)
    found = [policy for policy in decision.policies if _former_name(policy.hardware) == former]
    return found[0] if [policy.hardware for policy in found] == [former] else None


def name_for(decisions: Sequence[NamedDecision], hardware: str) -> str:
    """Returns the former name if the decisions have evidence under that alone, or else `hardware`.

    The choice of kernel follows the name, so such a release scores as it did when it was certified.
    """
    if any(policy.hardware == hardware for item in decisions for policy in item.policies):
        return hardware
    relied_on = any(former_policy(decision, hardware) for decision in decisions)
    return _former_name(hardware) if relied_on else hardware


def _former_name(hardware: str) -> str:
    return hardware.replace(_GRANTED, _COMPILED).replace(_REFUSED, _COMPILED)


def default_threads() -> int:
    """Chooses the number of threads. With more than the host grants, every barrier stalls."""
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
