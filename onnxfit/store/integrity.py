"""Verifies stored files against their SHA-256, so that damage in the store is neither trained on nor blamed on a user.

A damaged file raises the `Fault` `file_damaged`, and a missing one `file_missing`. Neither names a path.
"""

from onnxfit.core.errors import Fault, Upload
from onnxfit.store.records import Dataset, Job, Model
from onnxfit.store.results import artifacts
from onnxfit.store.store import Store
from onnxfit.store.uploads import UploadIds, missing_file_explained


def verify_uploads(store: Store, ids: UploadIds) -> None:
    """Verify the files of a job's uploads as they lie on this machine."""
    model_id, dataset_id, validation_id = ids
    verify_upload(store, store.get(Model, model_id), "model")
    verify_upload(store, store.get(Dataset, dataset_id), "dataset")
    if validation_id is not None:
        verify_upload(store, store.get(Dataset, validation_id), "validation")


def verify_model(store: Store, model_id: str) -> None:
    verify_upload(store, store.get(Model, model_id), "model")


def verify_job_files(store: Store, job: Job) -> None:
    """Verify all that an attempt reads: the job's uploads, and the state that it resumes from."""
    verify_uploads(store, (job.model_id, job.dataset_id, job.validation_dataset_id))
    for artifact in artifacts(store, job.id, for_resuming=True):
        try:
            is_intact = store.files.verify(artifact.sha256)
        except FileNotFoundError as error:
            raise Fault("file_missing", "The job's saved state is not in the store. Start a new job.") from error
        if not is_intact:
            raise Fault("file_damaged", "The job's saved state no longer matches its checksum. Start a new job.")


def verify_upload(store: Store, record: Model | Dataset, role: Upload) -> None:
    with missing_file_explained(store, record):
        is_intact = all(map(store.files.verify, record.hashes))
    if not is_intact:
        detail = f"The service's copy of {record.filename!r} no longer matches its checksum. Upload the file again."
        raise Fault("file_damaged", detail, upload=role)
