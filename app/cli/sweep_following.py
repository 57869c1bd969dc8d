"""Follows a sweep to its end, saves what its best job made, and ends the command accordingly."""

from contextlib import suppress
from dataclasses import dataclass

import typer

from app.cli.failures import ExitCode, exit_code
from app.cli.following import Files, Follower
from app.cli.job_view import show_outcome, show_verdicts
from app.cli.progress import sweep_progress
from app.cli.sweep_view import in_rank_order, show_sweep
from app.cli.tasks import task_of
from app.cli.terminal import command, err, note, out, plain, print_json, say
from onnxfit.client import Client, ClientError, Job, Sweep, SweepError


def ranked_jobs(client: Client, sweep: Sweep) -> list[Job]:
    return in_rank_order(sweep, list(client.jobs(sweep=sweep)))


def sweep_json(sweep: Sweep, jobs: list[Job], files: Files) -> dict[str, object]:
    paths = {name: str(path) for name, path in files.items()}
    return sweep.model_dump(mode="json") | {"jobs": [job.model_dump(mode="json") for job in jobs], "files": paths}


@dataclass
class SweepFollower:
    follower: Follower
    """It has the command's flags, and saves the best job's files."""

    @property
    def client(self) -> Client:
        return self.follower.client

    def follow(self, sweep: Sweep) -> None:
        temporary = self.follower.temporary
        try:
            self.follower.progress.show_shared_warnings(ranked_jobs(self.client, sweep))
            sweep = self.wait(sweep)
            files = self._save(sweep)
            code = None if sweep.status == "succeeded" else exit_code(SweepError(sweep))
        except (KeyboardInterrupt, ClientError, OSError) as error:
            if not temporary:
                state = "is still there" if sweep.finished else "goes on without this command"
                self._say_how_to_return(sweep, f"The sweep {state}.")
            if not (temporary and isinstance(error, KeyboardInterrupt)):
                raise
            note("Saving the best result so far. Press Ctrl-C again to give it up.")
            with suppress(ClientError):  # it may have ended by itself
                self.client.cancel_sweep(sweep)
            sweep = self.wait(sweep)
            files = self._save(sweep)
            code = ExitCode.INTERRUPTED
        self.show(sweep, files)
        if code:
            raise typer.Exit(code)

    def wait(self, sweep: Sweep) -> Sweep:
        with sweep_progress(self.client, self.follower.progress) as update:
            try:
                return self.client.wait_sweep(sweep, on_update=update)
            except SweepError as error:
                return error.sweep

    def show(self, sweep: Sweep, files: Files) -> None:
        jobs = ranked_jobs(self.client, sweep)
        best = next((job for job in jobs if job.id == sweep.best_job_id), None)
        if best:
            self.follower.progress.show_shared_warnings([best])
        as_json = self.follower.as_json
        if as_json:
            print_json(sweep_json(sweep, jobs, files))
        else:
            show_sweep(sweep, jobs)
            if best:
                say()
                say(plain("The best is", "bold"), plain(best.id, "bold"), f"({best.name}).")
                show_outcome(best, self.client.report(best) if best.status == "succeeded" else None, files)
        if best:
            if not (files or self.follower.temporary):
                note(f"To get {task_of(best.config).product}:", self._command("jobs", "download", best.id))
            show_verdicts(best, to=err if as_json else out)

    def leave(self, sweep: Sweep) -> None:
        jobs = ranked_jobs(self.client, sweep)
        self.follower.progress.show_shared_warnings(jobs)
        if self.follower.as_json:
            print_json(sweep_json(sweep, jobs, {}))
        else:
            say(sweep.id)
        self._say_how_to_return(sweep, f"The sweep is {sweep.status}.")

    def _save(self, sweep: Sweep) -> Files:
        output = self.follower.output
        if sweep.best_job_id:
            return self.follower.save(self.client.job(sweep.best_job_id))
        if not (output and sweep.counts["succeeded"]):
            return {}
        if not self.follower.temporary:
            note("Nothing is saved. To get a job's files:", self._command("jobs", "download", "JOB"))
            return {}
        note("No job is the best, so each one's files are saved:")
        saved: Files = {}
        for job in self.client.jobs(sweep=sweep, status="succeeded"):
            files = self.client.download(job, output / job.id)
            saved |= {f"{job.id}/{name}": path for name, path in files.items()}
            note(f"  {output / job.id}: {job.name}")
        return saved

    def _say_how_to_return(self, sweep: Sweep, state: str) -> None:
        note(state)
        output = ["-o", self.follower.output] if self.follower.output else []
        note("  To watch it: ", self._command("sweeps", "watch", sweep.id, *output))
        if not sweep.finished:
            note("  To cancel it:", self._command("sweeps", "cancel", sweep.id))

    def _command(self, *words: object) -> object:
        return command(*words, "--url", self.client.url)
