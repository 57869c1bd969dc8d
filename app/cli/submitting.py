"""What `train` and `recalibrate` do."""

from dataclasses import dataclass
from pathlib import Path

from app.cli.connecting import any_client
from app.cli.destinations import ARTIFACTS, check_destinations, model_files, unused_name
from app.cli.failures import UsageError
from app.cli.following import Follower
from app.cli.job_config import Config
from app.cli.progress import transfer
from app.cli.terminal import command, note, plain
from onnxfit.client import Client, ClientError, Job


@dataclass(frozen=True)
class Submission:
    model: Path
    dataset: Path
    validation: Path | None
    model_data: Path | None
    name: str | None
    config: Config

    def run(
        self, *, url: str | None, api_key: str | None, output: Path | None, force: bool, detach: bool, as_json: bool
    ) -> None:
        if detach and not url:
            raise UsageError("invalid_usage", "--detach needs --url: a temporary service ends with this command.")
        inputs = [*model_files(self.model, self.model_data), *filter(None, (self.dataset, self.validation))]
        for path in inputs:
            path.stat()
        if not detach:
            made = "recalibrated" if self.config.get("task") == "recalibrate" else "trained"
            output = output or unused_name(f"{self.model.stem}-{made}")
            check_destinations((output / name for name in ARTIFACTS), inputs, force)
        with any_client(url, api_key, self.config.get("device")) as client:
            try:
                job = self._submit(client)
            except KeyboardInterrupt:
                if url:
                    note(
                        "If the upload was complete, there may be a job:", command("jobs", "list", "--url", client.url)
                    )
                raise
            follower = Follower(client, as_json, output, force, temporary=not url)
            if detach:
                return follower.leave(job)
            if url:
                note(plain(f"Submitted {job.id}.", "dim"))
            elif waiting := next((warning for warning in job.warnings if warning.code == "no_worker"), None):
                raise ClientError(waiting.code, waiting.detail)  # no other worker will ever come
            return follower.follow(job)

    def _submit(self, client: Client) -> Job:
        with transfer("Uploading", "Checking the model and the data") as update:
            return client.submit(
                self.model,
                self.dataset,
                config=self.config,
                validation=self.validation,
                model_data=self.model_data,
                name=self.name,
                on_upload=update,
            )
