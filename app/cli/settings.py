"""Flags as the settings of the service's parts."""

import math
from pathlib import Path

from app.access import MIN_KEY_LENGTH, Access
from app.cli.flags import ApiFlags, CommonFlags, WorkerFlags
from app.cli.services import WebhookFlags
from app.service import ApiSettings
from app.webhook import WebhookSettings
from onnxfit.core.errors import Problem
from onnxfit.core.uploads import Limits
from onnxfit.store.store import StoreSettings
from workers.isolation import Bounds
from workers.machine import available_cores, total_memory
from workers.worker import WorkerSettings

_GIB = 2**30


def _store(flags: CommonFlags) -> StoreSettings:
    return StoreSettings(flags.data_dir, flags.database_url or None, flags.files_url or None)


def _webhook(flags: WebhookFlags) -> WebhookSettings | None:
    """A secret alone turns nothing on, so that it can stay while the address is taken out."""
    return WebhookSettings(flags.webhook_url, flags.webhook_secret) if flags.webhook_url else None


def api_settings(common: CommonFlags, flags: ApiFlags, webhook: WebhookFlags, broker_url: str) -> ApiSettings:
    keys = flags.api_keys.replace(",", " ").split()
    if (flags.api_keys and not keys) or any(len(key) < MIN_KEY_LENGTH or not key.isascii() for key in keys):
        detail = f"An API key needs at least {MIN_KEY_LENGTH} ASCII characters. `openssl rand -hex 24` makes one."
        raise Problem("invalid_setting", detail)
    memory = flags.check_memory_gib * _GIB or total_memory() / 2
    return ApiSettings(
        _store(common),
        broker_url,
        Access(keys, any_host=flags.no_auth),
        int(flags.max_upload_gib * _GIB),
        Limits(int(flags.max_unpacked_gib * _GIB), flags.max_members, int(flags.max_megapixels * 1e6)),
        Bounds(flags.check_seconds or math.inf, memory, time_flag="--check-seconds", memory_flag="--check-memory-gib"),
        flags.max_waiting_checks,
        flags.idle_seconds,
        flags.retention_days,
        _webhook(webhook),
    )


def worker_settings(
    common: CommonFlags, flags: WorkerFlags, broker_url: str, workers: int, heartbeat_file: Path | None = None
) -> WorkerSettings:
    return WorkerSettings(
        _store(common),
        broker_url,
        flags.device,
        flags.threads or max(1, available_cores() // workers),
        flags.lease_seconds,
        flags.job_hours * 3600 or math.inf,
        flags.job_memory_gib * _GIB or total_memory() * 0.9,
        heartbeat_file,
    )
