"""Models and datasets."""

from pathlib import Path

from sqlalchemy import or_, select

from onnxfit.errors import Conflict, listing
from onnxfit.spec import DatasetFile, JobSpec, Limits, ModelFiles
from onnxfit.store.files import Staged
from onnxfit.store.store import Store, require
from onnxfit.store.tables import UNFINISHED, Dataset, Job, Json, Model, new_id
from onnxfit.training.config import Config


def add_model(store: Store, filename: str, file: Staged, sidecar: Staged | None, report: Json) -> Model:
    model = Model(id=new_id("model"), filename=filename, size=file.size, sha256=file.sha256, report=report)
    model.sidecar_sha256 = sidecar.sha256 if sidecar else None
    _add(store, model, [file, sidecar] if sidecar else [file])
    return model


def add_dataset(store: Store, filename: str, file: Staged, report: Json) -> Dataset:
    dataset = Dataset(id=new_id("data"), filename=filename, size=file.size, sha256=file.sha256, report=report)
    _add(store, dataset, [file])
    return dataset


def _add(store: Store, record: Model | Dataset, files: list[Staged]) -> None:
    with store.database.write() as session:
        for file in files:
            store.files.keep(file)
        session.add(record)


def delete_upload(store: Store, table: type[Model] | type[Dataset], upload_id: str) -> None:
    needs_it = or_(Job.model_id == upload_id, Job.dataset_id == upload_id, Job.validation_dataset_id == upload_id)
    with store.database.write() as session:
        record = require(session, table, upload_id)
        if jobs := session.scalars(select(Job.id).where(Job.status.in_(UNFINISHED), needs_it)).all():
            raise Conflict(
                "in_use", f"The unfinished jobs {listing(jobs)} need this {table.noun}. Cancel them, or wait."
            )
        session.delete(record)
    store.release([record.sha256, getattr(record, "sidecar_sha256", None)])


def model_files(store: Store, model_id: str) -> ModelFiles:
    model = store.get(Model, model_id)
    sidecar = store.files.path(model.sidecar_sha256) if model.sidecar_sha256 else None
    return ModelFiles(store.files.path(model.sha256), sidecar, model.filename)


def job_spec(
    store: Store,
    model_id: str,
    dataset_id: str,
    validation_id: str | None,
    config: Config,
    scratch: Path,
    limits: Limits,
) -> JobSpec:
    def file(record_id: str) -> DatasetFile:
        dataset = store.get(Dataset, record_id)
        path, cache = store.files.path(dataset.sha256), store.files.cache(dataset.sha256)
        return DatasetFile(path, dataset.filename, cache, scratch, limits)

    validation = None if validation_id is None else file(validation_id)
    return JobSpec(model_files(store, model_id), file(dataset_id), validation, config)
