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
    """Without the pages of mapped files, which the system takes back when it needs them."""
    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))


def reserve_device(device: str, folder: Path) -> tuple[str, IO[str] | None]:
    """`cuda` is the first GPU that no worker of this data folder has. It is reserved while the file is open."""
    if device == "cpu":
        return device, None
    visible = [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()]
    for index in count() if device == "cuda" else [int(device.removeprefix("cuda:"))]:
        name = (
            visible[index].strip().replace("/", "-") if index < len(visible) else f"{'hidden-' * bool(visible)}{index}"
        )
        lock = (folder / f"gpu-{name}.lock").open("w")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
        else:
            return f"cuda:{index}", lock
    raise Problem("device_in_use", f"Another worker has {device}. Each GPU runs one job at a time; name another.")
