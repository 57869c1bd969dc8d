"""What the routes work with."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import anyio
from fastapi import Depends, Header, Request

from app.access import Access
from app.check_queue import CheckQueue
from app.measurements import Measurements
from app.webhook import WebhookSettings
from onnxfit.config.job import Config
from onnxfit.core.errors import Upload
from onnxfit.core.uploads import Limits
from onnxfit.store import jobs
from onnxfit.store.integrity import verify_upload, verify_uploads
from onnxfit.store.records import Dataset, Job, Json, Model
from onnxfit.store.store import Store, StoreSettings
from onnxfit.store.uploads import NewUpload, UploadIds
from workers.isolation import Bounds
from workers.queue import dispatch, make_celery


@dataclass(frozen=True)
class ApiSettings:
    store: StoreSettings
    broker_url: str = field(repr=False)
    access: Access
    max_upload_bytes: int
    limits: Limits
    check_bounds: Bounds
    max_waiting_checks: int
    idle_seconds: float
    retention_days: float
    webhook: WebhookSettings | None = None


class Service:
    def __init__(self, settings: ApiSettings) -> None:
        self.settings = settings
        self.store = Store(settings.store)
        self.celery = make_celery(settings.broker_url)
        self.measurements = Measurements(self.store)
        self.checks = CheckQueue(settings.check_bounds, settings.max_waiting_checks)

    async def verify(self, ids: UploadIds) -> None:
        """Raise a `Fault` if a stored file of these uploads is damaged or missing. It reads them whole."""
        await anyio.to_thread.run_sync(verify_uploads, self.store, ids, limiter=self.checks.slots)

    async def verify_upload(self, record: Model | Dataset, role: Upload) -> None:
        await anyio.to_thread.run_sync(verify_upload, self.store, record, role, limiter=self.checks.slots)

    def submit(self, submission: jobs.Submission, ids: UploadIds, preview: Json, new: Sequence[NewUpload] = ()) -> Job:
        """`preview` is what the job's check gave."""
        job = jobs.add_job(self.store, submission, ids, preview["record"], new, preview["artifacts"])
        dispatch(self.celery, job)
        return job


def submission_of(name: str | None, config: Config, key: str | None, files: object) -> jobs.Submission:
    """`files` are the ids or the checksums of what the job is made from."""
    given = config.model_dump(mode="json", exclude_unset=True)
    fingerprint = hashlib.sha256(json.dumps([name, given, files], sort_keys=True).encode()).hexdigest()
    return jobs.Submission(name, config.model_dump(mode="json"), key or None, fingerprint)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service)]


def _scratch(service: CurrentService) -> Iterator[Path]:
    with service.store.files.scratch() as folder:
        yield folder


Scratch = Annotated[Path, Depends(_scratch)]
"""A folder that lives until the response is sent."""
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        max_length=255,
        description="Any text of your own. The same request with it gives the same job again, while that job is kept.",
    ),
]
