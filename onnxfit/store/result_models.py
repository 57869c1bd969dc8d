"""A job's result as a model for further jobs. The two share their files, and each keeps them."""

import re
from collections.abc import Mapping
from pathlib import PurePath

from onnxfit.core.errors import Conflict, Fault
from onnxfit.store.origins import MODEL, SIDECAR
from onnxfit.store.records import UNFINISHED, Artifact, Dataset, Job, Json, Model
from onnxfit.store.results import artifacts
from onnxfit.store.staging import Staged
from onnxfit.store.store import Store, require
from onnxfit.store.uploads import NamedFile, new_model

_ARTIFACTS = {"model": MODEL, "model_data": SIDECAR}
"""By their roles. The tokenizer is inside the model."""
_LONGEST_STEM = 200


def result_files(store: Store, job_id: str) -> dict[str, NamedFile]:
    """Return the verified files of the job's model, by their roles. They lie in the store, and must stay there."""
    job = store.get(Job, job_id)
    found = {artifact.name: artifact for artifact in artifacts(store, job_id)}
    if MODEL not in found:
        raise Conflict("no_result", _why_no_model(job))
    files = {"model": NamedFile(_verified(store, found[MODEL]), _filename(job))}
    if SIDECAR in found:
        files["model_data"] = NamedFile(_verified(store, found[SIDECAR]), SIDECAR)
    return files


def _why_no_model(job: Job) -> str:
    task = job.config["task"]
    if task in ("evaluate", "predict"):
        return f"A job with the task `{task}` makes no model. The one that it ran is {job.model_id!r}."
    if job.status in UNFINISHED:
        return f"The job is {job.status}, and has no model until it has succeeded."
    ending = "was cancelled" if job.status == "cancelled" else "failed"
    return f"The job {ending} before it made a model. Resume it to get one."


def _verified(store: Store, artifact: Artifact) -> Staged:
    try:
        if not store.files.verify(artifact.sha256):
            raise Fault("file_damaged", f"The job's {artifact.name} no longer matches its checksum.")
        return Staged(store.files.local(artifact.sha256), artifact.sha256, artifact.size)
    except FileNotFoundError as error:
        store.get(Job, artifact.job_id)  # a 404 if it was deleted meanwhile
        raise Fault("file_missing", f"The file of {artifact.name!r} is not in the store.") from error


def _filename(job: Job) -> str:
    """Name it after the model that it came from and after the job, so that results can be told apart."""
    stem = re.sub(r"-job_[0-9a-f]{6}$", "", PurePath(job.model_filename).stem)
    return f"{stem[:_LONGEST_STEM]}-{job.id[: len('job_') + 6]}.onnx"


def add_result_model(store: Store, job_id: str, files: Mapping[str, NamedFile], report: Json) -> Model | Dataset:
    """Only a record is added, in a transaction in which the job still names the files."""
    model = new_model(files, report | {"job_id": job_id}).record
    store.database.check_room()
    with store.database.write() as session:
        require(session, Job, job_id)
        for role, part in files.items():
            artifact = session.get(Artifact, (job_id, _ARTIFACTS[role]))
            if artifact is None or artifact.sha256 != part.file.sha256:
                raise Conflict("result_replaced", "The job has just made a newer model. Ask again to get that one.")
        session.add(model)
    return model
