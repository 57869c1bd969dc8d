"""Models and datasets."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import InstrumentedAttribute

from onnxfit.config.job import Config
from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Conflict, Fault, listing
from onnxfit.core.uploads import DatasetFile, Limits, ModelFiles
from onnxfit.store.records import UNFINISHED, Dataset, Job, Json, Model, Upload, new_id
from onnxfit.store.staging import Staged
from onnxfit.store.store import Store, release, require

Record = TypeVar("Record", bound=Upload)
UploadIds = tuple[str, str, str | None]
"""The ids of a job's model, its dataset and its validation data."""


@dataclass(frozen=True)
class NewUpload:
    record: Model | Dataset
    files: list[Staged]


@dataclass(frozen=True)
class NamedFile:
    file: Staged
    filename: str


def new_model(parts: Mapping[str, NamedFile], report: Json) -> NewUpload:
    """`parts` has the `model`, and may have its `model_data` and its `tokenizer`."""
    files = [
        {"role": role, "filename": part.filename, "size": part.file.size, "sha256": part.file.sha256}
        for role, part in parts.items()
    ]
    main = parts["model"]
    model = Model(id=new_id("model"), filename=main.filename, size=main.file.size, sha256=main.file.sha256)
    model.report = report | {"files": files}
    hashes = {role: part.file.sha256 for role, part in parts.items()}
    model.sidecar_sha256 = hashes.get("model_data")
    model.tokenizer_sha256 = hashes.get("tokenizer")
    return NewUpload(model, [part.file for part in parts.values()])


def new_dataset(filename: str, file: Staged, report: Json) -> NewUpload:
    dataset = Dataset(id=new_id("data"), filename=filename, size=file.size, sha256=file.sha256, report=report)
    return NewUpload(dataset, [file])


def add_upload(store: Store, upload: NewUpload) -> Model | Dataset:
    with store.keeping(upload.files), store.database.write() as session:
        session.add(upload.record)
    return upload.record


def list_uploads(
    store: Store, table: type[Record], limit: int, cursor: int | None, sha256: str | None
) -> tuple[Sequence[Record], str | None]:
    conditions = [table.sha256 == sha256.lower()] if sha256 else []
    return store.page(table, limit, cursor, *conditions)


def uses(upload_id: str | InstrumentedAttribute[str]) -> ColumnElement[bool]:
    return or_(Job.model_id == upload_id, Job.dataset_id == upload_id, Job.validation_dataset_id == upload_id)


def delete_upload(store: Store, table: type[Model] | type[Dataset], upload_id: str) -> None:
    with store.database.write(from_reserve=True) as session:
        record = require(session, table, upload_id)
        if jobs := session.scalars(select(Job.id).where(Job.status.in_(UNFINISHED), uses(upload_id))).all():
            detail = f"The unfinished jobs {listing(jobs)} need this {table.noun}. Cancel them, or wait."
            raise Conflict("in_use", detail)
        session.delete(record)
        release(session, record.hashes)
    store.collect()


@contextmanager
def missing_file_explained(store: Store, record: Model | Dataset) -> Iterator[None]:
    """Turn a `FileNotFoundError` into a `Fault`, or into `NotFound` if the upload has just been deleted."""
    try:
        yield
    except FileNotFoundError as error:
        store.get(type(record), record.id)
        detail = f"The file of {record.id!r} is not in the store. The service's processes must share their files."
        raise Fault("file_missing", detail) from error


def _local(store: Store, record: Model | Dataset, sha256: str) -> Path:
    with missing_file_explained(store, record):
        return store.files.local(sha256)


def model_files(store: Store, model_id: str, scratch: Path | None = None) -> ModelFiles:
    model = store.get(Model, model_id)
    sidecar = _local(store, model, model.sidecar_sha256) if model.sidecar_sha256 else None
    tokenizer = _local(store, model, model.tokenizer_sha256) if model.tokenizer_sha256 else None
    return ModelFiles(_local(store, model, model.sha256), sidecar, model.filename, scratch, tokenizer)


def dataset_file(store: Store, dataset_id: str, scratch: Path, limits: Limits) -> DatasetFile:
    dataset = store.get(Dataset, dataset_id)
    path = _local(store, dataset, dataset.sha256)
    return DatasetFile(path, dataset.filename, store.files.cache(dataset.sha256), scratch, limits)


def job_spec(store: Store, ids: UploadIds, config: Config, scratch: Path, limits: Limits) -> JobSpec:
    model_id, dataset_id, validation_id = ids
    validation = None if validation_id is None else dataset_file(store, validation_id, scratch, limits)
    model = model_files(store, model_id, scratch)
    return JobSpec(model, dataset_file(store, dataset_id, scratch, limits), validation, config)
