"""When a lease has run out.

Its times are those of a wall clock, which jumps when a laptop wakes or the time is set. So they can only raise a
suspicion. What confirms it is that the lease is not renewed while this process watches it, on a monotonic clock.
"""

import threading
import time
from collections.abc import Sequence
from datetime import datetime, timedelta

from onnxfit.store.records import Job, Worker

_UNKNOWN_LEASE = timedelta(seconds=10)
"""Of a job that an earlier release left running. No worker outlives an upgrade, so it may be short."""


def renew(holder: Job | Worker, now: datetime, lease: timedelta) -> None:
    holder.renewed_at = now
    holder.lease_until = now + lease


def is_current(holder: Job | Worker, now: datetime) -> bool:
    """A lease that has not begun yet is from before the clock was set back."""
    return holder.lease_until is not None and _start(holder, holder.lease_until) <= now < holder.lease_until


def _start(holder: Job | Worker, end: datetime) -> datetime:
    return holder.renewed_at or end - _UNKNOWN_LEASE


class LeaseWatch:
    """Remembers since when each running job's lease has stayed the same."""

    def __init__(self) -> None:
        self._first_seen: dict[tuple[str, datetime | None], float] = {}
        self._lock = threading.Lock()

    def lost(self, running: Sequence[Job], now: datetime) -> list[Job]:
        """Look at all the running jobs, and return those whose lease has run out."""
        with self._lock:
            leases = [(job.id, job.lease_until) for job in running]
            self._first_seen = {lease: self._first_seen.get(lease, time.monotonic()) for lease in leases}
            return [job for job in running if not is_current(job, now) and self._is_confirmed(job)]

    def _is_confirmed(self, job: Job) -> bool:
        if job.cancel_requested or job.lease_until is None:  # a job that is to end anyway need not wait
            return True
        length = job.lease_until - _start(job, job.lease_until)
        return time.monotonic() - self._first_seen[job.id, job.lease_until] > length.total_seconds() / 2
