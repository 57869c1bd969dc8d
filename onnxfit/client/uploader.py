"""Gives the service a request's model and datasets, and sends only the files that it lacks."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import httpx

from onnxfit.client.connection import Connection
from onnxfit.client.errors import ClientError
from onnxfit.client.folders import dataset_part
from onnxfit.client.form import Form, OnBytes, Part
from onnxfit.client.ids import id_in, is_job_id, job_route, model_route
from onnxfit.client.models import FilePath, FoundModel
from onnxfit.client.results import ModelReport
from onnxfit.client.stored import is_cured_by_sending, stored_dataset_id, stored_model, stored_result

T = TypeVar("T")
_ID_FIELDS = {"model": "model_id", "dataset": "dataset_id", "validation": "validation_dataset_id"}
_FILENAME_FIELDS = {"model": "model_filename", "dataset": "dataset_filename"}

Files = Mapping[str, Part]
"""Those of one upload, by the form's fields."""


@dataclass(frozen=True)
class Inputs:
    model: FoundModel | str
    """Its files, or the id of a model or of a job."""
    dataset: FilePath
    validation: FilePath | None


@dataclass(frozen=True)
class Uploader:
    connection: Connection

    def submit(
        self, route: str, inputs: Inputs, texts: Mapping[str, str], key: str | None, on_upload: OnBytes | None
    ) -> httpx.Response:
        """Send the form that starts a job or a sweep."""
        key = key or str(uuid.uuid4())
        ids, uploads = _sorted_out(inputs)

        def send(found: Mapping[str, str]) -> httpx.Response:
            fields = {_ID_FIELDS[role]: upload_id for role, upload_id in (ids | dict(found)).items()}
            names = {field: uploads[role][role].filename for role, field in _FILENAME_FIELDS.items() if role in found}
            parts = {field: part for role in uploads if role not in found for field, part in uploads[role].items()}
            return self._post(route, Form({**texts, **fields, **names}, parts, on_upload), key)

        with ExitStack() as stack:
            if is_job_id(ids.get("model", "")):
                ids["model"] = stack.enter_context(self._result_unless_refused(ids["model"]))
            found = {role: upload_id for role in uploads if (upload_id := self._find(role, uploads[role]))}
            try:
                return send(found)
            except ClientError as error:
                if not (found and is_cured_by_sending(error)):
                    raise
            return send({})

    def use_model(self, model: FoundModel | str, use: Callable[[ModelReport], T]) -> T:
        """Call `use` while the service has the model. One that is stored only for this is deleted again."""
        if isinstance(model, str) and not is_job_id(model):
            return use(self.connection.get(ModelReport, model_route(model)))
        if found := self._find_model(model):
            try:
                return use(found)
            except ClientError as error:
                if not is_cured_by_sending(error):
                    raise
        made = self._new_model(model)
        try:
            return use(made)
        finally:
            self._discard(made)

    def keep_result(self, job_id: str) -> ModelReport:
        return self._find_model(job_id) or self._new_model(job_id)

    @contextmanager
    def _result_unless_refused(self, job_id: str) -> Iterator[str]:
        """Yield the id of the job's result as a model. A refusal in the block leaves no new one behind."""
        found = self._find_model(job_id)
        model = found or self._new_model(job_id)
        try:
            yield model.id
        except ClientError as error:
            if error.status and not found:  # without an answer, there may be a job that needs it
                self._discard(model)
            raise

    def _find(self, role: str, files: Files) -> str | None:
        if role != "model":
            return stored_dataset_id(self.connection, files[role].sha256())
        model = stored_model(self.connection, _checksums(files))
        return model.id if model else None

    def _find_model(self, model: FoundModel | str) -> ModelReport | None:
        if isinstance(model, str):
            return stored_result(self.connection, model)
        files = model.parts("model")
        found = stored_model(self.connection, _checksums(files))
        return found.model_copy(update={"filename": files["model"].filename}) if found else None

    def _new_model(self, model: FoundModel | str) -> ModelReport:
        connection = self.connection
        if isinstance(model, str):
            route = f"{job_route(model)}/model"
            response = connection.send("POST", route, repeatable=False, timeout=connection.patient)
        else:
            response = self._post("/v1/models", Form({}, model.parts("file"), None), key=None)
        return connection.parse(ModelReport, response)

    def _discard(self, model: ModelReport) -> None:
        with suppress(ClientError):
            self.connection.send("DELETE", model_route(model.id), repeatable=False, deadline=0)

    def _post(self, route: str, form: Form, key: str | None) -> httpx.Response:
        connection = self.connection
        headers = form.headers | ({"Idempotency-Key": key} if key else {})
        return connection.send(
            "POST", route, repeatable=bool(key), content=form, headers=headers, timeout=connection.patient
        )


def _sorted_out(inputs: Inputs) -> tuple[dict[str, str], dict[str, Files]]:
    """Return, by role, the ids that were given, and the files of the other uploads."""
    datasets = {"dataset": inputs.dataset}
    if inputs.validation:
        datasets["validation"] = inputs.validation
    ids = {role: dataset_id for role, dataset in datasets.items() if (dataset_id := id_in(dataset))}
    uploads: dict[str, Files] = {
        role: {role: dataset_part(Path(datasets[role]))} for role in datasets if role not in ids
    }
    if isinstance(inputs.model, str):
        ids["model"] = inputs.model
    else:
        uploads["model"] = inputs.model.parts("model")
    return ids, uploads


def _checksums(files: Files) -> dict[str, str]:
    return {field: part.sha256() for field, part in files.items()}
