"""The commands that run the service. They import it only when they run, so that `--help` stays quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from app.cli.flags import ApiFlags, CommonFlags, WorkerFlags, option, with_groups
from workers.logs import configure_logging

cli = typer.Typer()
BrokerUrl = Annotated[str, option("broker-url", "The Redis that carries jobs to workers.")]
REDIS = "redis://127.0.0.1:6379/0"


@dataclass(frozen=True)
class WebhookFlags:
    webhook_url: Annotated[str, option("webhook-url", "The address that is told of each job that ends.")] = ""
    webhook_secret: Annotated[str, option("webhook-secret", "The whsec_ key that signs those messages.")] = ""


@cli.command()
@with_groups
def serve(
    api_flags: ApiFlags,
    webhook_flags: WebhookFlags,
    common: CommonFlags,
    worker_flags: WorkerFlags,
    workers: Annotated[int, option("workers", "How many jobs run at once.", min=1, max=256)] = 1,
) -> None:
    """Run the API and its workers, with no other program. Ctrl-C stops them all."""
    from app.cli.embedded import EmbeddedWorkers
    from app.cli.server import Server
    from app.cli.settings import api_settings, worker_settings
    from workers.queue import embedded_broker_url

    configure_logging(common.log_format.value)
    broker_url = embedded_broker_url(common.data_dir)
    server = Server(api_settings(common, api_flags, webhook_flags, broker_url), api_flags.host, api_flags.port)
    with EmbeddedWorkers(worker_settings(common, worker_flags, broker_url, workers), workers) as embedded:
        server.warm_up()
        embedded.wait_until_ready()
        server.run()


@cli.command()
@with_groups
def api(api_flags: ApiFlags, webhook_flags: WebhookFlags, common: CommonFlags, broker_url: BrokerUrl = REDIS) -> None:
    """Run the API alone. Its workers need the same broker, records and files."""
    from app.cli.server import Server
    from app.cli.settings import api_settings

    configure_logging(common.log_format.value)
    server = Server(api_settings(common, api_flags, webhook_flags, broker_url), api_flags.host, api_flags.port)
    server.warm_up()
    server.run()


@cli.command()
@with_groups
def worker(
    common: CommonFlags,
    worker_flags: WorkerFlags,
    broker_url: BrokerUrl = REDIS,
    heartbeat_file: Annotated[Path | None, option("heartbeat-file", "A file to touch, for a health check.")] = None,
) -> None:
    """Run one worker, which takes one job at a time."""
    from app.cli.settings import worker_settings
    from workers.worker import JobWorker

    configure_logging(common.log_format.value)
    JobWorker(worker_settings(common, worker_flags, broker_url, 1, heartbeat_file)).run()
