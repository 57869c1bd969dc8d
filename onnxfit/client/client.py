import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar, Unpack

from onnxfit.client.connection import Connection
from onnxfit.client.downloads import download_artifacts, refuse_to_replace
from onnxfit.client.errors import ClientError, JobError, SweepError
from onnxfit.client.form import OnBytes
from onnxfit.client.ids import job_route, model_route, sweep_route
from onnxfit.client.models import FilePath, Model, files_or_id
from onnxfit.client.polling import poll_until_finished
from onnxfit.client.repaired import download_repaired
from onnxfit.client.results import Artifact, Event, Job, ModelReport, Page, Point, Result, Sweep
from onnxfit.client.uploader import Inputs, Uploader
from onnxfit.core.errors import listing

T = TypeVar("T")
DEFAULT_URL = "http://127.0.0.1:8000"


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
    """Trains and runs models on an onnxfit service. Wherever a method takes a job or a sweep, its id will do.

    A model or a dataset may be the id of an earlier upload, and a model may be a job that has made one.

    `url` and `api_key` default to ONNXFIT_URL and ONNXFIT_API_KEY. `timeout` is the longest silence in a request, and
    `retry_seconds` is how long a service that has gone away is waited for.
    """

    def __init__(
        self, url: str | None = None, *, api_key: str | None = None, timeout: float = 30, retry_seconds: float = 300
    ) -> None:
        url = url or os.environ.get("ONNXFIT_URL") or DEFAULT_URL
        self._connection = Connection(url, api_key or os.environ.get("ONNXFIT_API_KEY"), timeout, retry_seconds)
        self._uploader = Uploader(self._connection)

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
        """Upload a model and a dataset, unless the service has them, and return the queued job."""
        inputs = Inputs(files_or_id(model, model_data, tokenizer), dataset, validation)
        texts = {"config": _json(config or {}), "name": name or ""}
        response = self._uploader.submit("/v1/train", inputs, texts, idempotency_key, on_upload)
        return self._connection.parse(Job, response)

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
        job = poll_until_finished(self._connection, Job, job_route(job), timeout, on_update)
        if job.status != "succeeded":
            raise JobError(job)
        return job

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
        route = f"{job_route(job)}/artifacts"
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
        return self._connection.get(Job, job_route(job))

    def jobs(
        self, *, status: str | None = None, search: str | None = None, sweep: Sweep | str | None = None
    ) -> Iterator[Job]:
        """Yield the jobs, newest first. Each word of `search` must be in the name, the id or a file's name."""
        sweep_id = sweep.id if isinstance(sweep, Sweep) else sweep
        return self._connection.listed(Page[Job], "/v1/jobs", status=status, q=search, sweep_id=sweep_id)

    def metrics(self, job: Job | str, *, after: int = 0) -> list[Point]:
        """Return the figures and the learning rate of every training step after that one."""
        return self._all(Page[Point], f"{job_route(job)}/metrics", after, lambda point: point.step)

    def events(self, job: Job | str, *, after: int = 0) -> list[Event]:
        """Return the job's log, after the event with that id."""
        return self._all(Page[Event], f"{job_route(job)}/events", after, lambda event: event.id)

    def artifacts(self, job: Job | str) -> list[Artifact]:
        return self._connection.get(Page[Artifact], f"{job_route(job)}/artifacts").data

    def report(self, job: Job | str) -> dict[str, Any]:
        """Return the content of a succeeded job's report.json, which has the figures of each output and class."""
        return self._connection.get(Result, f"{job_route(job)}/artifacts/report.json").model_dump()

    def cancel(self, job: Job | str) -> Job:
        """Stop a job. A running job stays so until it has saved its checkpoint."""
        return self._connection.parse(Job, self._connection.send("POST", f"{job_route(job)}/cancel", repeatable=True))

    def resume(
        self, job: Job | str, *, epochs: int | None = None, engine: str | None = None, device: str | None = None
    ) -> Job:
        """Continue a cancelled or failed job, or a succeeded one up to a larger total of `epochs`."""
        changes = {"epochs": epochs, "engine": engine, "device": device}
        body = {key: value for key, value in changes.items() if value is not None}
        connection = self._connection
        response = connection.send(
            "POST", f"{job_route(job)}/resume", repeatable=False, json=body, timeout=connection.patient
        )
        return connection.parse(Job, response)

    def delete(self, job: Job | str) -> None:
        """Remove a finished job with its artifacts."""
        self._connection.send("DELETE", job_route(job), repeatable=False)

    def keep_model(self, job: Job | str) -> ModelReport:
        """Make the job's result a model on the service, with no download. It outlives the job."""
        return self._uploader.keep_result(job if isinstance(job, str) else job.id)

    def submit_sweep(
        self, model: Model, dataset: FilePath, grid: Mapping[str, Sequence[Any]], **options: Unpack[SubmitOptions]
    ) -> Sweep:
        """Start a job for each combination of the grid's values, whose keys are those of the config, with dots."""
        if unknown := options.keys() - SubmitOptions.__annotations__.keys():
            raise TypeError(f"submit_sweep() has no option {listing(sorted(unknown))}")
        found = files_or_id(model, options.get("model_data"), options.get("tokenizer"))
        inputs = Inputs(found, dataset, options.get("validation"))
        texts = {"grid": _json(grid), "config": _json(options.get("config") or {}), "name": options.get("name") or ""}
        key = options.get("idempotency_key")
        response = self._uploader.submit("/v1/train/sweep", inputs, texts, key, options.get("on_upload"))
        return self._connection.parse(Sweep, response)

    def wait_sweep(
        self, sweep: Sweep | str, *, timeout: float | None = None, on_update: Callable[[Sweep], object] | None = None
    ) -> Sweep:
        """Return the sweep once it has succeeded, or raise a `SweepError`. After a `TimeoutError` it goes on."""
        sweep = poll_until_finished(self._connection, Sweep, sweep_route(sweep), timeout, on_update)
        if sweep.status != "succeeded":
            raise SweepError(sweep)
        return sweep

    def sweep(self, sweep: Sweep | str) -> Sweep:
        """Return the sweep as it is now."""
        return self._connection.get(Sweep, sweep_route(sweep))

    def sweeps(self) -> Iterator[Sweep]:
        """Yield the sweeps, newest first."""
        return self._connection.listed(Page[Sweep], "/v1/sweeps")

    def cancel_sweep(self, sweep: Sweep | str) -> Sweep:
        """Stop its unfinished jobs. The others keep their results."""
        response = self._connection.send("POST", f"{sweep_route(sweep)}/cancel", repeatable=True)
        return self._connection.parse(Sweep, response)

    def delete_sweep(self, sweep: Sweep | str) -> None:
        """Remove a finished sweep with all of its jobs."""
        connection = self._connection
        connection.send("DELETE", sweep_route(sweep), repeatable=False, timeout=connection.patient)

    def inspect(
        self, model: Model, *, model_data: FilePath | None = None, tokenizer: FilePath | None = None
    ) -> ModelReport:
        """Report what can be trained in a model, and what its BatchNormalization needs. The upload is not kept."""
        return self._uploader.use_model(files_or_id(model, model_data, tokenizer), lambda report: report)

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

        def save(report: ModelReport) -> ModelReport:
            download_repaired(self._connection, f"{model_route(report.id)}/repaired", Path(destination), overwrite)
            return report

        return self._uploader.use_model(files_or_id(model, model_data, tokenizer), save)

    def _all(self, kind: type[Page[T]], route: str, after: int, position: Callable[[T], int]) -> list[T]:
        found: list[T] = []
        while True:
            page = self._connection.get(kind, route, after=position(found[-1]) if found else after)
            found += page.data
            if not page.has_more:
                return found


def _with_task(task: str, options: SubmitOptions) -> SubmitOptions:
    config = options.get("config") or {}
    return {**options, "config": {**config, "task": task}}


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
        if isinstance(value, range):
            return list(value)
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays, such as a dataset's mean
            return value.tolist()
        raise TypeError(f"The config holds {value!r}, which JSON cannot express.")

    return json.dumps(config, default=plain)
