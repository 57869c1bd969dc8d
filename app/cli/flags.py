"""The flags of the commands that run the service, in groups that several commands share."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer


def option(name: str, description: str, **settings: Any) -> Any:
    """Every flag is also an ONNXFIT_* variable."""
    return typer.Option(f"--{name}", envvar=f"ONNXFIT_{name.upper().replace('-', '_')}", help=description, **settings)


def _amount(name: str, description: str) -> Any:
    return option(name, description, min=0, max=1e6)


def check_device_name(name: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d{1,4})?", name):
        raise typer.BadParameter("it must be cpu, cuda or cuda:N")
    return name


class LogFormat(StrEnum):
    text = "text"
    json = "json"


@dataclass(frozen=True)
class CommonFlags:
    data_dir: Annotated[
        Path, option("data-dir", "Where records, files and caches are kept.", resolve_path=True, file_okay=False)
    ] = Path("onnxfit-data")
    database_url: Annotated[str, option("database-url", "PostgreSQL for the records, in place of SQLite.")] = ""
    files_url: Annotated[str, option("files-url", "s3://BUCKET/PREFIX for the files, in place of the folder.")] = ""
    log_format: Annotated[LogFormat, option("log-format", "Of the lines on standard error.")] = LogFormat.text


@dataclass(frozen=True)
class ApiFlags:
    host: Annotated[str, option("host", "The address to listen on.")] = "127.0.0.1"
    port: Annotated[int, option("port", "The port to listen on; 0 takes a free one.", min=0, max=65535)] = 8000
    api_keys: Annotated[str, option("api-keys", "The keys that may use the service, with commas between.")] = ""
    no_auth: Annotated[bool, option("no-auth", "Serve other machines without API keys.", metavar="")] = False
    max_upload_gib: Annotated[float, _amount("max-upload-gib", "The largest request.")] = 32
    max_unpacked_gib: Annotated[float, _amount("max-unpacked-gib", "The most that a dataset may unpack to.")] = 128
    max_members: Annotated[int, option("max-members", "The most files in an archive.", min=0)] = 2_000_000
    max_megapixels: Annotated[float, _amount("max-megapixels", "The largest image.")] = 250
    check_seconds: Annotated[float, _amount("check-seconds", "The longest check of an upload; 0 for any.")] = 3600
    check_memory_gib: Annotated[float, _amount("check-memory-gib", "For such a check; 0 for half of all.")] = 0
    max_waiting_checks: Annotated[int, option("max-waiting-checks", "The most checks in line.", min=0)] = 256
    idle_seconds: Annotated[
        float, option("idle-seconds", "The silence after which a client is dropped.", min=1, max=86_400)
    ] = 120
    retention_days: Annotated[float, _amount("retention-days", "Delete older jobs and uploads; 0 keeps them.")] = 0


@dataclass(frozen=True)
class WorkerFlags:
    device: Annotated[
        str, option("device", "cpu, cuda (the first free one) or cuda:N.", callback=check_device_name)
    ] = "cpu"
    threads: Annotated[int, option("threads", "CPU threads for each job; 0 shares out the cores.", min=0)] = 0
    job_hours: Annotated[float, _amount("job-hours", "The longest that an attempt may run; 0 for any time.")] = 168
    job_memory_gib: Annotated[float, _amount("job-memory-gib", "For each job; 0 for nine tenths of all.")] = 0
    lease_seconds: Annotated[
        float, option("lease-seconds", "The silence after which a worker loses its job.", min=1, max=86_400)
    ] = 30


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command a flag for each field of its dataclass parameters."""
    own = inspect.signature(command).parameters
    grouped = [name for name, parameter in own.items() if is_dataclass(parameter.annotation)]
    groups = {name: inspect.signature(own[name].annotation).parameters for name in grouped}

    @wraps(command)
    def run(**given: Any) -> None:
        built = {name: own[name].annotation(**{key: given.pop(key) for key in keys}) for name, keys in groups.items()}
        command(**built, **given)

    flags = [flag for name, parameter in own.items() for flag in groups.get(name, {name: parameter}).values()]
    flags = [flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags]  # these may come in any order
    run.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return run
