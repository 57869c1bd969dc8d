"""The commands that run the service."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

cli = typer.Typer()


def _option(name: str, description: str, **settings: Any) -> Any:
    """Every flag is also an ONNXFIT_* variable."""
    return typer.Option(f"--{name}", envvar=f"ONNXFIT_{name.upper().replace('-', '_')}", help=description, **settings)


def _device(name: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise typer.BadParameter("it must be cpu, cuda or cuda:N")
    return name


Host = Annotated[str, _option("host", "The address to listen on.")]
Port = Annotated[int, _option("port", "The port to listen on; 0 takes a free one.", min=0, max=65535)]
NoAuth = Annotated[bool, _option("no-auth", "Listen beyond this machine, although anyone there can use the service.")]
DataDir = Annotated[Path, _option("data-dir", "Where records and files are kept.", resolve_path=True, file_okay=False)]
BrokerUrl = Annotated[str, _option("broker-url", "The Redis that carries jobs to workers.")]
Device = Annotated[str, _option("device", "cpu, cuda or cuda:N.", callback=_device)]
Threads = Annotated[int, _option("threads", "CPU threads for each job; 0 shares out the cores.", min=0)]
MaxUpload = Annotated[float, _option("max-upload-gib", "The largest request.", min=0, max=1e6)]
MaxUnpacked = Annotated[float, _option("max-unpacked-gib", "The most that a dataset may unpack to.", min=0, max=1e6)]
MaxMembers = Annotated[int, _option("max-members", "The most files in an archive.", min=0)]
MaxMegapixels = Annotated[float, _option("max-megapixels", "The largest image.", min=0, max=1e6)]
CheckSeconds = Annotated[float, _option("check-seconds", "The longest check of an upload or a job.", min=0)]

DATA_DIR = Path("onnxfit-data")
REDIS = "redis://127.0.0.1:6379/0"
MAX_UPLOAD_GIB = 32
MAX_UNPACKED_GIB = 128
MAX_MEMBERS = 2_000_000
MAX_MEGAPIXELS = 250
CHECK_SECONDS = 3600


@cli.command()
def serve(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    data_dir: DataDir = DATA_DIR,
    workers: Annotated[int, _option("workers", "How many jobs run at once.", min=1, max=256)] = 1,
    device: Device = "cpu",
    threads: Threads = 0,
    max_upload_gib: MaxUpload = MAX_UPLOAD_GIB,
    max_unpacked_gib: MaxUnpacked = MAX_UNPACKED_GIB,
    max_members: MaxMembers = MAX_MEMBERS,
    max_megapixels: MaxMegapixels = MAX_MEGAPIXELS,
    check_seconds: CheckSeconds = CHECK_SECONDS,
    no_auth: NoAuth = False,
) -> None:
    """Run the API and its workers, with no other program. Ctrl-C stops them all."""
    from app.cli.embedded import EmbeddedWorkers
    from app.cli.server import Server
    from app.service import ApiSettings
    from onnxfit.spec import Limits
    from workers.queue import embedded_broker_url
    from workers.worker import WorkerSettings, available_cores

    broker_url = embedded_broker_url(data_dir)
    limits = Limits(int(max_unpacked_gib * 2**30), max_members, int(max_megapixels * 1e6))
    server = Server(
        ApiSettings(data_dir, broker_url, int(max_upload_gib * 2**30), check_seconds, limits), host, port, no_auth
    )
    settings = WorkerSettings(data_dir, broker_url, device, threads or max(1, available_cores() // workers))
    with EmbeddedWorkers(settings, workers) as embedded:
        server.warm_up()
        embedded.wait_until_ready()
        server.run()


@cli.command()
def api(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    data_dir: DataDir = DATA_DIR,
    broker_url: BrokerUrl = REDIS,
    max_upload_gib: MaxUpload = MAX_UPLOAD_GIB,
    max_unpacked_gib: MaxUnpacked = MAX_UNPACKED_GIB,
    max_members: MaxMembers = MAX_MEMBERS,
    max_megapixels: MaxMegapixels = MAX_MEGAPIXELS,
    check_seconds: CheckSeconds = CHECK_SECONDS,
    no_auth: NoAuth = False,
) -> None:
    """Run the API alone. Its workers need the same data folder and broker."""
    from app.cli.server import Server
    from app.service import ApiSettings
    from onnxfit.spec import Limits

    limits = Limits(int(max_unpacked_gib * 2**30), max_members, int(max_megapixels * 1e6))
    server = Server(
        ApiSettings(data_dir, broker_url, int(max_upload_gib * 2**30), check_seconds, limits), host, port, no_auth
    )
    server.warm_up()
    server.run()


@cli.command()
def worker(
    data_dir: DataDir = DATA_DIR, broker_url: BrokerUrl = REDIS, device: Device = "cpu", threads: Threads = 0
) -> None:
    """Run one worker, which takes one job at a time."""
    from workers.worker import JobWorker, WorkerSettings

    JobWorker(WorkerSettings(data_dir, broker_url, device, threads)).run()
