from collections.abc import Callable
from functools import partial

import anyio
from fastapi import APIRouter, Request
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import PlainTextResponse

from app import schemas
from app.service import CurrentService
from onnxfit import __version__
from onnxfit.core.errors import DiskFull, Unavailable
from onnxfit.store.workers import live_workers, running_jobs
from workers.queue import check_broker

router = APIRouter(tags=["service"])
_PATIENCE_SECONDS = 5


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def health() -> schemas.Health:
    """Answers as long as the API runs."""
    return schemas.Health(version=__version__)


@router.get("/readyz")
async def readiness(request: Request, service: CurrentService) -> schemas.Health:
    """A 503 that names the cause, unless the database, the files and the job queue answer, and the disk has room."""
    try:
        await _ask(service.store.check_room, "storage_unavailable", "The data folder")
        await _ask(service.store.database.check, "database_unavailable", "The database")
        await _ask(service.store.files.check, "storage_unavailable", "The bucket")
        await _ask(partial(check_broker, service.celery), "broker_unavailable", "The job queue")
    except Unavailable as outage:
        access = service.settings.access
        if access.keys and not access.key_of(request):
            raise Unavailable(outage.code, "The service is not ready. With an API key, this says more.") from outage
        raise
    return schemas.Health(version=__version__)


async def _ask(check: Callable[[], None], code: str, part: str) -> None:
    """Raise `Unavailable` unless the check passes in time."""
    own_thread = anyio.CapacityLimiter(1)  # requests that wait for the same part may have taken all the others
    try:
        with anyio.fail_after(_PATIENCE_SECONDS):
            await anyio.to_thread.run_sync(check, abandon_on_cancel=True, limiter=own_thread)
    except TimeoutError:
        raise Unavailable(code, f"{part} has not answered for {_PATIENCE_SECONDS} s.") from None
    except DiskFull as full:
        raise Unavailable(full.code, full.detail) from full
    except OSError as error:
        raise Unavailable(code, f"{part} cannot be used: {error.strerror}.") from error


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: CurrentService) -> PlainTextResponse:
    """For Prometheus."""
    return PlainTextResponse(generate_latest(service.measurements.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/workers")
def list_workers(service: CurrentService) -> schemas.Items[schemas.Worker]:
    """The workers that are alive."""
    jobs = running_jobs(service.store)
    workers = [
        schemas.Worker(
            id=worker.id,
            engine=worker.engines[0],
            engines=worker.engines,
            runtime=worker.runtime,
            runtime_version=worker.runtime_version,
            device=worker.device,
            job_id=jobs.get(worker.id),
        )
        for worker in live_workers(service.store)
    ]
    return schemas.Items(data=workers)
