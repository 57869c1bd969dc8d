"""What this machine, or this container, has to give."""

import fcntl
import math
import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO

import psutil

from onnxfit.core.errors import Problem

_CGROUP = Path("/sys/fs/cgroup")


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no quota is written as "max"
        quota, period = map(int, (_CGROUP / "cpu.max").read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


def total_memory() -> int:
    total = int(psutil.virtual_memory().total)
    with suppress(OSError, ValueError):
        return min(total, int((_CGROUP / "memory.max").read_text()))
    return total


def private_memory(pid: int) -> int:
    """Return the process's resident bytes, without mapped files, whose pages the system can take back."""
    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))


def reserve_device(device: str, folder: Path) -> tuple[str, IO[str] | None]:
    """Return the device's full name, and a lock file that reserves it while it is open.

    `cuda` stands for the first GPU that no worker of this data folder has.
    """
    if device == "cpu":
        return device, None
    indices = count() if device == "cuda" else [int(device.removeprefix("cuda:"))]
    for index in indices:
        lock = (folder / f"gpu-{_physical_name(index)}.lock").open("w")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
        else:
            return f"cuda:{index}", lock
    raise Problem("device_in_use", f"Another worker has {device}. Each GPU runs one job at a time; name another.")


def _physical_name(index: int) -> str:
    """Return a name for the GPU on which workers with different CUDA_VISIBLE_DEVICES agree."""
    visible = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()]
    if not visible:
        return str(index)
    if index >= len(visible):
        return f"hidden-{index}"
    return visible[index].replace("/", "-")
