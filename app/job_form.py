"""The form that starts a job or a sweep. Each of its uploads comes as files, or as the id of an earlier one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from app.receive import MAX_NAME_LENGTH, Part, receive
from app.routes.datasets import DATASET, staged_dataset
from app.routes.models import BESIDE_MODEL, MODEL, new_model, staged_model
from app.service import Service
from onnxfit.config.job import Config
from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Refusal, Upload
from onnxfit.core.uploads import DatasetFile, ModelFiles
from onnxfit.store import uploads
from onnxfit.store.jobs import Submission
from onnxfit.store.records import Dataset, Json, Model
from onnxfit.store.store import Store

_ID_FIELDS: dict[Upload, str] = {"model": "model_id", "dataset": "dataset_id", "validation": "validation_dataset_id"}
_FILENAME_FIELDS: dict[Upload, str] = {"model": "model_filename", "dataset": "dataset_filename"}
MAIN_FILES = {"model": f"{MODEL} Or give `model_id`.", "dataset": f"{DATASET} Or give `dataset_id`."}
OTHER_FILES = {"validation": "A second dataset, in place of `validation_split`.", **BESIDE_MODEL}
TEXTS = {
    "config": "The settings as JSON; see the Config schema.",
    "name": "A name to find it by.",
    **{field: f"An earlier upload, in place of `{role}`." for role, field in _ID_FIELDS.items()},
    **{field: f"What to call the {role}, if not as it was uploaded." for role, field in _FILENAME_FIELDS.items()},
}


@dataclass(frozen=True)
class JobForm:
    service: Service
    folder: Path
    parts: dict[str, Part]
    stored: dict[Upload, Model | Dataset]

    @classmethod
    async def receive(cls, request: Request, service: Service, folder: Path, *more_fields: str) -> "JobForm":
        optional = [*OTHER_FILES, *TEXTS, *more_fields]
        limit = service.settings.max_upload_bytes
        parts = await receive(request, folder, limit, list(MAIN_FILES), optional, stand_ins=_ID_FIELDS.items())
        ids = {role: parts[field] for role, field in _ID_FIELDS.items() if field in parts}
        for role in ids:
            _refuse_files_beside(role, parts)
        stored = {role: await run_in_threadpool(_record, service.store, role, part) for role, part in ids.items()}
        return cls(service, folder, parts, stored)

    def text(self, field: str) -> str | None:
        return self.parts[field].text()[:MAX_NAME_LENGTH] if field in self.parts else None

    @property
    def given_config(self) -> object:
        return self.parts["config"].json() if "config" in self.parts else {}

    @property
    def sent(self) -> list[Upload]:
        """The uploads that came as files."""
        return [role for role in _ID_FIELDS if role in self.parts]

    def with_filenames(self, submission: Submission) -> Submission:
        model_filename, dataset_filename = map(self.text, _FILENAME_FIELDS.values())
        return replace(submission, model_filename=model_filename, dataset_filename=dataset_filename)

    @property
    def checksums(self) -> dict[str, str]:
        """They are the same whether a file is sent or named, so that a request can be repeated either way."""
        found = {field: self.parts[field].file.sha256 for field in (*MAIN_FILES, *OTHER_FILES) if field in self.parts}
        for role, record in self.stored.items():
            found[role] = record.sha256
            if isinstance(record, Model):
                beside = {"model_data": record.sidecar_sha256, "tokenizer": record.tokenizer_sha256}
                found |= {field: sha256 for field, sha256 in beside.items() if sha256}
        return found

    async def spec(self, config: Config) -> JobSpec:
        """Stored files are verified, so that a client learns in time that it must send one again."""
        for role, record in self.stored.items():
            await self.service.verify_upload(record, role)
        return await run_in_threadpool(self._spec, config)

    def _spec(self, config: Config) -> JobSpec:
        model = self._model()
        model = replace(model, filename=self.text("model_filename") or model.filename)
        dataset = self._dataset("dataset")
        dataset = replace(dataset, filename=self.text("dataset_filename") or dataset.filename)
        has_validation = "validation" in (*self.sent, *self.stored)
        return JobSpec(model, dataset, self._dataset("validation") if has_validation else None, config)

    def _model(self) -> ModelFiles:
        if "model" in self.stored:
            return uploads.model_files(self.service.store, self.stored["model"].id, self.folder)
        return staged_model(self.parts, "model")

    def _dataset(self, role: Upload) -> DatasetFile:
        service = self.service
        if role in self.stored:
            return uploads.dataset_file(service.store, self.stored[role].id, self.folder, service.settings.limits)
        return staged_dataset(self.parts[role], service)

    def records(self, reports: Json) -> tuple[uploads.UploadIds, list[uploads.NewUpload]]:
        """Return the ids of all its uploads, and those that are still to be stored. `reports` are by role."""
        new = {role: self._new_upload(role, reports[role]) for role in self.sent}
        ids = {role: record.id for role, record in self.stored.items()}
        ids |= {role: upload.record.id for role, upload in new.items()}
        return (ids["model"], ids["dataset"], ids.get("validation")), list(new.values())

    def _new_upload(self, role: Upload, report: Json) -> uploads.NewUpload:
        if role == "model":
            return new_model(self.parts, role, report)
        return uploads.new_dataset(self.parts[role].filename, self.parts[role].file, report)


def _record(store: Store, role: Upload, part: Part) -> Model | Dataset:
    upload_id = part.text().strip()[:MAX_NAME_LENGTH]
    if role == "model":
        return store.get(Model, upload_id)
    return store.get(Dataset, upload_id)


def _refuse_files_beside(role: Upload, parts: Mapping[str, Part]) -> None:
    for field in [role, *BESIDE_MODEL] if role == "model" else [role]:
        if field in parts:
            detail = f"The form has both `{_ID_FIELDS[role]}` and `{field}`. Give the id or the files."
            raise Refusal("invalid_request", detail, upload=role)
