from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from onnxfit.client.results import Failure, Job, Remedy, Sweep
from onnxfit.core.errors import Refusal


class ClientError(Exception):
    """A stable `code`, a `detail` that names the cause and the cure, and the HTTP `status` if there was one.

    Each of the `remedies` is a change to the config that cures it. `setting` is the dotted config key to look at,
    and `upload` the file.
    """

    def __init__(
        self,
        code: str,
        detail: str,
        status: int | None = None,
        *,
        remedies: Sequence[Remedy] = (),
        setting: str | None = None,
        upload: str | None = None,
    ) -> None:
        super().__init__(code, detail, status)
        self.code = code
        self.detail = detail
        self.status = status
        self.remedies = list(remedies)
        self.setting = setting
        self.upload = upload

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class JobError(ClientError):
    """The `job` that was waited for has failed, with its error's code, or has the code `cancelled`."""

    def __init__(self, job: Job) -> None:
        error = job.error or Failure(code=job.status, detail=f"The job is {job.status}.")
        super().__init__(error.code, error.detail, remedies=error.remedies, setting=error.setting, upload=error.upload)
        self.job = job
        self.args = (job,)  # what pickle builds it from


class SweepError(ClientError):
    """The `sweep` that was waited for has the code `cancelled`, or `sweep_failed` if none of its jobs succeeded."""

    def __init__(self, sweep: Sweep) -> None:
        if sweep.status == "cancelled":
            super().__init__(code="cancelled", detail="The sweep is cancelled.")
        else:
            super().__init__(code="sweep_failed", detail="No job of the sweep succeeded. Each has its error.")
        self.sweep = sweep
        self.args = (sweep,)  # what pickle builds it from


@contextmanager
def as_client_error(code: str) -> Iterator[None]:
    """For a rule about the model that the client shares with the service."""
    try:
        yield
    except Refusal as refusal:
        raise ClientError(code, refusal.detail, upload="model") from None
