"""Finds the uploads that the service has already, by the checksums of their files."""

from collections.abc import Mapping

from onnxfit.client.connection import Connection
from onnxfit.client.errors import ClientError
from onnxfit.client.ids import job_route
from onnxfit.client.results import Artifact, ModelReport, Page, Result

_ROLES_OF_ARTIFACTS = {"model.onnx": "model", "model.onnx.data": "model_data"}
_CURED_BY_SENDING = ("model_not_found", "dataset_not_found", "file_damaged", "file_missing", "invalid_request")
"""The last is the answer of an older service, whose form takes no id."""


class _Dataset(Result):
    id: str
    sha256: str


def stored_dataset_id(connection: Connection, sha256: str) -> str | None:
    page = connection.get(Page[_Dataset], "/v1/datasets", sha256=sha256, limit=1)
    return next((dataset.id for dataset in page.data if dataset.sha256 == sha256), None)  # an older service lists any


def stored_model(connection: Connection, checksums: Mapping[str, str]) -> ModelReport | None:
    """`checksums` are by role. All must agree, since the results of one large model differ only in their sidecars."""
    for model in connection.listed(Page[ModelReport], "/v1/models", sha256=checksums["model"]):
        if not model.files:  # an older service lists every model, and does not say what came beside it
            return None
        if {file.role: file.sha256 for file in model.files} == checksums:
            return model
    return None


def stored_result(connection: Connection, job_id: str) -> ModelReport | None:
    """Return the model that was made of the job's present result, if there is one."""
    artifacts = connection.get(Page[Artifact], f"{job_route(job_id)}/artifacts").data
    checksums = {_ROLES_OF_ARTIFACTS[item.name]: item.sha256 for item in artifacts if item.name in _ROLES_OF_ARTIFACTS}
    return stored_model(connection, checksums) if checksums else None


def is_cured_by_sending(error: ClientError) -> bool:
    """An upload that was found may be deleted a moment later, or be damaged."""
    return error.code in _CURED_BY_SENDING
