import json
import math
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote

import httpx

from onnxfit.client.connection import Connection
from onnxfit.client.downloads import download_artifacts, refuse_to_replace
from onnxfit.client.errors import ClientError, JobError
from onnxfit.client.folders import dataset_part
from onnxfit.client.form import Form, OnBytes
from onnxfit.client.models import FilePath, FoundModel, find_model
from onnxfit.client.repaired import download_repaired
from onnxfit.client.results import Artifact, Event, Job, ModelReport, Point, Result
from onnxfit.core.errors import listing

T = TypeVar("T")
Model = FilePath | FoundModel
"""An .onnx file, a zip, a folder, or `hf://OWNER/NAME`."""
DEFAULT_URL = "http://127.0.0.1:8000"
_FIRST_POLL_SECONDS = 0.05
_SLOWEST_POLL_SECONDS = 0.5
_LARGE_UPLOAD_BYTES = 8 << 20


class _Page(Result, Generic[T]):
    data: list[T]
    next_cursor: str | None = None
    has_more: bool = False


class _Stored(Result):
    id: str


class SubmitOptions(TypedDict, total=False):
    """The options of `Client.submit`, for the methods that submit one kind of job."""

    config: Mapping[str, Any] | None
    validation: FilePath | None
    model_data: FilePath | None
    tokenizer: FilePath | None
    name: str | None
    idempotency_key: str | None
    on_upload: OnBytes | None


class Client:
    """Trains and runs models on an onnxfit service. Wherever a method takes a job, its id will do.

    `url` and `api_key` default to ONNXFIT_URL and ONNXFIT_API_KEY. `timeout` is the longest silence in a request, and
    `retry_seconds` is how long a service that has gone away is waited for.
    """

    def __init__(
        self, url: str | None = None, *, api_key: str | None = None, timeout: float = 30, retry_seconds: float = 300
    ) -> None:
        url = url or os.environ.get("ONNXFIT_URL") or DEFAULT_URL
        self._connection = Connection(url, api_key or os.environ.get("ONNXFIT_API_KEY"), timeout, retry_seconds)

    @property
    def url(self) -> str:
        return self._connection.url

    def close(self) -> None:
        self._connection.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def submit(
        self,
        model: Model,
        dataset: FilePath,
        *,
        config: Mapping[str, Any] | None = None,
        validation: FilePath | None = None,
        model_data: FilePath | None = None,
        tokenizer: FilePath | None = None,
        name: str | None = None,
        idempotency_key: str | None = None,
        on_upload: OnBytes | None = None,
    ) -> Job:
        """Upload a model and a dataset, either of which may be a folder, and return the queued job."""
        texts = {"config": _json(config or {})}
        if name:
            texts["name"] = name
        parts = {"dataset": dataset_part(Path(dataset))}
        if validation:
            parts["validation"] = dataset_part(Path(validation))
        parts |= find_model(model, model_data, tokenizer).parts("model")
        form = Form(texts, parts, on_upload)
        return self._connection.parse(Job, self._upload("/v1/train", form, idempotency_key or str(uuid.uuid4())))

    def recalibrate(self, model: Model, dataset: FilePath, **options: Unpack[SubmitOptions]) -> Job:
        """Submit a job that measures the BatchNormalization statistics anew. It needs no labels."""
        return self.submit(model, dataset, **_with_task("recalibrate", options))

    def evaluate(self, model: Model, dataset: FilePath, **options: Unpack[SubmitOptions]) -> Job:
        """Submit a job that measures the model on labelled data. The figures come in its `metrics`."""
        return self.submit(model, dataset, **_with_task("evaluate", options))

    def predict(self, model: Model, dataset: FilePath, **options: Unpack[SubmitOptions]) -> Job:
        """Submit a job that writes the model's outputs for every row. `download` saves them."""
        return self.submit(model, dataset, **_with_task("predict", options))

    def wait(
        self, job: Job | str, *, timeout: float | None = None, on_update: Callable[[Job], object] | None = None
    ) -> Job:
        """Return the job once it has succeeded, or raise a `JobError`. After a `TimeoutError` the job goes on."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        pause = _FIRST_POLL_SECONDS
        while True:
            job = self._connection.get(Job, _route(job), deadline=deadline)
            if on_update:
                on_update(job)
            if job.status == "succeeded":
                return job
            if job.finished:
                raise JobError(job)
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"Job {job.id} is still {job.status}.")
            time.sleep(min(pause, left))
            pause = min(1.2 * pause, _SLOWEST_POLL_SECONDS)

    def download(
        self,
        job: Job | str,
        folder: FilePath,
        *,
        names: Sequence[str] | None = None,
        overwrite: bool = False,
        on_download: OnBytes | None = None,
    ) -> dict[str, Path]:
        """Save the artifacts that the job has, or those in `names`, and return their paths by name."""
        route = f"{_route(job)}/artifacts"
        if isinstance(names, str):
            names = [names]

        def save(listed: list[Artifact]) -> dict[str, Path]:
            chosen = listed if names is None else _named(listed, names)
            return download_artifacts(self._connection, route, chosen, Path(folder), overwrite, on_download)

        first = self.artifacts(job)
        try:
            return save(first)
        except ClientError as error:  # a running job may have replaced its checkpoint since it was listed
            if error.code != "checksum_mismatch" or (second := self.artifacts(job)) == first:
                raise
        return save(second)

    def job(self, job: Job | str) -> Job:
        """Return the job as it is now."""
        return self._connection.get(Job, _route(job))

    def jobs(self, *, status: str | None = None) -> Iterator[Job]:
        """Yield the jobs, newest first. Pages are fetched as they are needed."""
        cursor = None
        while True:
            page = self._connection.get(_Page[Job], "/v1/jobs", status=status, cursor=cursor)
            yield from page.data
            if not (cursor := page.next_cursor):
                return

    def metrics(self, job: Job | str, *, after: int = 0) -> list[Point]:
        """Return the figures and the learning rate of every training step after that one."""
        return self._all(_Page[Point], f"{_route(job)}/metrics", after, lambda point: point.step)

    def events(self, job: Job | str, *, after: int = 0) -> list[Event]:
        """Return the job's log, after the event with that id."""
        return self._all(_Page[Event], f"{_route(job)}/events", after, lambda event: event.id)

    def artifacts(self, job: Job | str) -> list[Artifact]:
        return self._connection.get(_Page[Artifact], f"{_route(job)}/artifacts").data

    def report(self, job: Job | str) -> dict[str, Any]:
        """Return the content of a succeeded job's report.json, which has the figures of each output and class."""
        return self._connection.get(Result, f"{_route(job)}/artifacts/report.json").model_dump()

    def cancel(self, job: Job | str) -> Job:
        """Stop a job. A running job stays so until it has saved its checkpoint."""
        return self._connection.parse(Job, self._connection.send("POST", f"{_route(job)}/cancel", repeatable=True))

    def resume(
        self, job: Job | str, *, epochs: int | None = None, engine: str | None = None, device: str | None = None
    ) -> Job:
        """Continue a cancelled or failed job, or a succeeded one up to a larger total of `epochs`."""
        changes = {"epochs": epochs, "engine": engine, "device": device}
        body = {key: value for key, value in changes.items() if value is not None}
        connection = self._connection
        response = connection.send(
            "POST", f"{_route(job)}/resume", repeatable=False, json=body, timeout=connection.patient
        )
        return connection.parse(Job, response)

    def delete(self, job: Job | str) -> None:
        """Remove a finished job with its artifacts."""
        self._connection.send("DELETE", _route(job), repeatable=False)

    def inspect(
        self, model: Model, *, model_data: FilePath | None = None, tokenizer: FilePath | None = None
    ) -> ModelReport:
        """Report what can be trained in a model, and what its BatchNormalization needs. The upload is not kept."""
        with self._uploaded(find_model(model, model_data, tokenizer)) as (report, _):
            return report

    def repair(
        self,
        model: Model,
        destination: FilePath,
        *,
        model_data: FilePath | None = None,
        tokenizer: FilePath | None = None,
        overwrite: bool = False,
    ) -> ModelReport:
        """Save the model with the report's repairs and no training-mode node. The upload is not kept.

        Past 2 GiB, its weights go to a sidecar with `.data` behind the destination's name.
        """
        if not overwrite:
            refuse_to_replace(Path(destination))
        with self._uploaded(find_model(model, model_data, tokenizer)) as (report, route):
            download_repaired(self._connection, f"{route}/repaired", Path(destination), overwrite)
            return report

    def _all(self, kind: type[_Page[T]], route: str, after: int, position: Callable[[T], int]) -> list[T]:
        found: list[T] = []
        while True:
            page = self._connection.get(kind, route, after=position(found[-1]) if found else after)
            found += page.data
            if not page.has_more:
                return found

    @contextmanager
    def _uploaded(self, model: FoundModel) -> Iterator[tuple[ModelReport, str]]:
        response = self._upload("/v1/models", Form({}, model.parts("file"), None), idempotency_key=None)
        route = f"/v1/models/{self._connection.parse(_Stored, response).id}"
        try:
            yield self._connection.parse(ModelReport, response), route
        finally:
            with suppress(ClientError):
                self._connection.send("DELETE", route, repeatable=False, deadline=0)

    def _upload(self, route: str, form: Form, idempotency_key: str | None) -> httpx.Response:
        connection = self._connection
        if form.size > _LARGE_UPLOAD_BYTES:  # a wrong key should show before the upload, and not after it
            connection.get(_Page[Job], "/v1/jobs", limit=1)
        headers = dict(form.headers)
        if idempotency_key:
            headers["Idempotency-Key"] = idempotency_key
        return connection.send(
            "POST", route, repeatable=bool(idempotency_key), content=form, headers=headers, timeout=connection.patient
        )


def _with_task(task: str, options: SubmitOptions) -> SubmitOptions:
    config = options.get("config") or {}
    return {**options, "config": {**config, "task": task}}


def _route(job: Job | str) -> str:
    job_id = job.id if isinstance(job, Job) else job.strip()
    if not job_id.strip("."):  # it would be another route
        raise ClientError("job_not_found", f"There is no job {job_id!r}.", 404)
    return f"/v1/jobs/{quote(job_id, safe='', errors='replace')}"


def _named(artifacts: list[Artifact], names: Sequence[str]) -> list[Artifact]:
    present = [artifact.name for artifact in artifacts]
    if missing := [name for name in names if name not in present]:
        has = f"only {listing(present)}" if present else "no artifacts"
        raise ClientError("artifact_not_found", f"There is no {listing(missing)}: the job has {has}.", 404)
    wanted = {*names, *(f"{name}.data" for name in names)}  # a model is of no use without its sidecar
    return [artifact for artifact in artifacts if artifact.name in wanted]


def _json(config: Mapping[str, Any]) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays, such as a dataset's mean
            return value.tolist()
        raise TypeError(f"The config holds {value!r}, which JSON cannot express.")

    return json.dumps(config, default=plain)
