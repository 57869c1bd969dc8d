from onnxfit.client.results import Job


class ClientError(Exception):
    """A stable `code`, a `detail` that names the cause and the remedy, and the HTTP `status` if there was one."""

    def __init__(self, code: str, detail: str, status: int | None = None) -> None:
        super().__init__(code, detail, status)
        self.code = code
        self.detail = detail
        self.status = status

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class JobError(ClientError):
    """The `job` that was waited for has failed, with its error's code, or has the code `cancelled`."""

    def __init__(self, job: Job) -> None:
        error = job.error
        super().__init__(error.code if error else job.status, error.detail if error else f"The job is {job.status}.")
        self.job = job
        self.args = (job,)  # what pickle builds it from
