"""What the routes work with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import Depends, Request

from onnxfit.errors import Unavailable
from onnxfit.spec import Limits
from onnxfit.store import jobs
from onnxfit.store.store import Store
from onnxfit.store.tables import Job, Json
from onnxfit.training.config import Config
from workers.isolation import run_isolated
from workers.queue import dispatch, make_celery
from workers.worker import available_cores


@dataclass(frozen=True)
class ApiSettings:
    data_dir: Path
    broker_url: str
    max_upload_bytes: int
    check_seconds: float
    limits: Limits


class Service:
    def __init__(self, settings: ApiSettings) -> None:
        self.settings = settings
        self.store = Store(settings.data_dir)
        self.celery = make_celery(settings.broker_url)
        self.stopping = False
        # Their own limit, so that slow checks never use up the threads that answer status polls.
        self._checks = anyio.CapacityLimiter(max(2, min(8, available_cores())))

    async def check(self, function: str, *arguments: object) -> Any:
        """Run a function of `workers.checks` in a child process."""

        def run() -> Any:
            limit = self.settings.check_seconds
            return run_isolated(
                f"workers.checks:{function}", *arguments, seconds=limit, interrupted=lambda: self.stopping
            )

        return await anyio.to_thread.run_sync(run, limiter=self._checks)

    def submit(self, name: str | None, uploads: tuple[str, str, str | None], config: Config, preview: Json) -> Job:
        job = jobs.add_job(self.store, name, uploads, config.model_dump(mode="json"), preview)
        try:
            dispatch(self.celery, job)
        except Unavailable:
            jobs.cancel_job(self.store, job.id)
            jobs.delete_job(self.store, job.id)
            raise
        return job


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service)]
