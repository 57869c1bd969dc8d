"""The time that a job has spent running. It is counted from one heartbeat to the next, so no wait is part of it."""

from datetime import datetime, timedelta

from onnxfit.store.records import Job


def run_seconds(job: Job, now: datetime) -> float | None:
    """A silence counts only as far as the lease reaches: the machine may have slept, or its clock jumped."""
    if job.run_seconds is None or job.renewed_at is None or job.lease_until is None:
        return job.run_seconds
    since_heartbeat = min(now, job.lease_until) - job.renewed_at
    return job.run_seconds + max(since_heartbeat, timedelta(0)).total_seconds()
