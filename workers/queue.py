"""The Celery application. Each engine and device has a queue, to which the workers that have them listen."""

import logging
import sqlite3
from contextlib import closing, suppress
from itertools import product
from pathlib import Path
from urllib.parse import quote, unquote

from celery import Celery
from kombu.exceptions import OperationalError
from redis import RedisError

from onnxfit.core.errors import Unavailable, one_line
from onnxfit.store.jobs import queue_name
from onnxfit.store.records import Job
from workers import sqlite_broker

TASK = "onnxfit.run_job"
_SILENCE_SECONDS = 5
_SQLITE = "sqla+sqlite:///"
sqlite_broker.install()


def embedded_broker_url(data_dir: Path) -> str:
    return f"{_SQLITE}{quote(str(data_dir / 'broker.db'))}"


def make_celery(broker_url: str) -> Celery:
    celery = Celery("onnxfit", set_as_current=False, fixups=[])
    celery.conf.update(
        broker_read_url=broker_url,
        broker_write_url=broker_url,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        task_ignore_result=True,
        task_publish_retry_policy={"max_retries": 2, "interval_start": 0, "interval_step": 0.2},
        # Late, so that a busy worker holds no message that a free one could take.
        # A second delivery finds the job claimed.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_redirect_stdouts=False,
    )
    if not broker_url.startswith(_SQLITE):
        celery.conf.broker_transport_options = {
            "socket_timeout": _SILENCE_SECONDS,
            "socket_connect_timeout": _SILENCE_SECONDS,
        }
    return celery


def check_broker(celery: Celery) -> None:
    """Raise `Unavailable` unless the broker answers.

    This also creates the SQLite transport's tables and queues, which two processes must not do at once.
    """
    try:
        with celery.connection_for_write(connect_timeout=3) as connection:
            connection.ensure_connection(max_retries=0)
            for engine, device in product(("auto", "ondevice", "portable"), ("auto", "cpu", "cuda")):
                connection.default_channel.queue_declare(queue_name(engine, device))
    except (OperationalError, RedisError, KeyError, ValueError) as error:  # the last two for a malformed URL
        detail = f"The job queue cannot be reached: {one_line(error)} Start Redis, or correct `--broker-url`."
        raise Unavailable("broker_unavailable", detail) from error


def dispatch(celery: Celery, job: Job) -> bool:
    """Tell the workers of the job, and return whether that worked. If not, an idle worker sends the message later."""
    try:
        celery.send_task(TASK, args=[job.id], queue=job.queue, ignore_result=True)
    except Exception as error:  # each transport has errors of its own
        fields = {"fields": {"job_id": job.id}}
        logging.getLogger(__name__).warning("The job queue cannot be reached: %s", one_line(error), extra=fields)
        return False
    return True


def drop_delivered(broker_url: str) -> None:
    """Delete the messages that were delivered, which the SQLite transport never does. A full disk puts that off."""
    if broker_url.startswith(_SQLITE):
        path = unquote(broker_url.removeprefix(_SQLITE))
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(path)) as database, database:
            database.execute("DELETE FROM kombu_message WHERE NOT visible")
