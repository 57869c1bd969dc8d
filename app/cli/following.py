"""Follows a job to its end, saves what it made, and ends the command accordingly."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import typer

from app.cli.destinations import unused_name
from app.cli.failures import ExitCode, exit_code
from app.cli.job_view import show_outcome, show_verdicts
from app.cli.progress import JobProgress, transfer
from app.cli.tasks import task_of
from app.cli.terminal import command, err, note, out, print_json, say, warn
from onnxfit.client import Client, ClientError, Job, JobError

Files = dict[str, Path]


class JobEnded(typer.Exit):
    """Ends the command after a job that did not succeed has been shown."""

    def __init__(self, job: Job, code: ExitCode) -> None:
        super().__init__(code)
        self.job = job


def job_json(job: Job, files: Files) -> dict[str, object]:
    return job.model_dump(mode="json") | {"files": {name: str(path) for name, path in files.items()}}


@dataclass
class Follower:
    client: Client
    as_json: bool
    output: Path | None = None
    force: bool = False
    temporary: bool = False
    """Whether the job ends with this command, so that what is not saved now is lost."""
    progress: JobProgress = field(default_factory=JobProgress)

    def follow(self, job: Job) -> None:
        try:
            job = self.wait(job)
            files = self.save(job)
            code = None if job.status == "succeeded" else exit_code(JobError(job))
        except (KeyboardInterrupt, ClientError, OSError) as error:
            if not self.temporary:
                state = "is still there" if job.finished else "goes on without this command"
                self._say_how_to_return(job, f"The job {state}.")
            if not (self.temporary and isinstance(error, KeyboardInterrupt)):
                raise
            if task_of(job.config).changes_model:
                note("Saving the checkpoint. Press Ctrl-C again to give it up.")
            with suppress(ClientError):  # it may have ended by itself
                self.client.cancel(job)
            job = self.wait(job)
            files = self.save(job)
            code = ExitCode.INTERRUPTED
        self.show(job, files)
        if code:
            raise JobEnded(job, code)

    def show(self, job: Job, files: Files) -> None:
        if self.as_json:
            print_json(job_json(job, files))
        else:
            report = self.client.report(job) if job.status == "succeeded" else None
            show_outcome(job, report, files)
        if not self.temporary:
            self._say_what_is_next(job, files)
        show_verdicts(job, to=err if self.as_json else out)

    def _say_what_is_next(self, job: Job, files: Files) -> None:
        if job.status == "cancelled":
            note("To continue it:", self._command("resume", job))
        elif job.status == "succeeded" and not files:
            note(f"To get {task_of(job.config).product}:", self._command("download", job))

    def leave(self, job: Job) -> None:
        self.progress.show_warnings(job)
        if self.as_json:
            print_json(job_json(job, {}))
        else:
            say(job.id)
        self._say_how_to_return(job, f"The job is {job.status}.")

    def wait(self, job: Job) -> Job:
        with self.progress.shown() as update:
            try:
                return self.client.wait(job, on_update=update)
            except JobError as error:
                return error.job

    def save(self, job: Job) -> Files:
        if self.output is None:
            return {}
        with transfer("Downloading", "Saving") as update:
            try:
                files = self.client.download(job, self.output, overwrite=self.force, on_download=update)
            except FileExistsError as error:
                if not self.temporary:
                    raise
                self.output = unused_name(str(self.output / "result"))
                warn(f"{error.filename!r} has appeared meanwhile, so this job's files go to {str(self.output)!r}.")
                files = self.client.download(job, self.output, on_download=update)
        for name in task_of(job.config).artifacts:
            if name not in files and (self.output / name).exists():
                warn(f"{str(self.output / name)!r} is left from an earlier job; this one made none.")
        return files

    def _say_how_to_return(self, job: Job, state: str) -> None:
        note(state)
        output = ["-o", self.output] if self.output else []
        if job.finished:
            note("  To download it:", self._command("download", job, *output))
        else:
            note("  To watch it: ", self._command("watch", job, *output))
            note("  To cancel it:", self._command("cancel", job))

    def _command(self, verb: str, job: Job, *more: object) -> object:
        return command("jobs", verb, job.id, *more, "--url", self.client.url)
