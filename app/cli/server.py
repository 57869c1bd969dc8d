"""Runs the API under uvicorn."""

import gc
import ipaddress
import logging
import signal
import socket
import sys
import threading
from contextlib import AbstractContextManager
from datetime import timedelta
from types import FrameType

import uvicorn

from app.connections import FewAcceptErrors, allow_more_files, protocol_with_idle_limit
from app.main import create_api
from app.service import ApiSettings, Service
from app.webhook import POLL_SECONDS, WebhookSender
from onnxfit.core.errors import Problem
from onnxfit.runtime.installed import installed_runtime
from onnxfit.store.housekeeping import apply_retention, tidy
from onnxfit.store.origins import describe_earlier_results
from onnxfit.store.outbox import discard_unwanted
from onnxfit.store.workers import live_workers
from workers.in_child import checks
from workers.isolation import run_isolated
from workers.queue import check_broker, drop_delivered
from workers.sweeper import TIDY_SECONDS, every, requeue_lost_jobs

_SHUTDOWN_SECONDS = 5
_SWITCH_SECONDS = 0.0005  # a poll takes Python's lock many times, and would wait 5 ms for each beside an upload
_CENTURY_DAYS = 36_500


class Server:
    """Whatever can stop the service from starting does so in the constructor, before any worker runs."""

    def __init__(self, settings: ApiSettings, host: str, port: int) -> None:
        installed_runtime()
        self._socket = _listen(host, port, anywhere=bool(settings.access.keys) or settings.access.any_host)
        self._host = f"[{host}]" if ":" in host else host
        self._service = Service(settings)
        self._rounds_alone = 0
        self._service.store.database.migrate()
        self._service.store.files.check()
        check_broker(self._service.celery)
        # uvicorn raises the signal again once it has shut down; this lets the cleanup around it run.
        signal.signal(signal.SIGTERM, _exit)
        signal.signal(signal.SIGINT, _exit)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))

    def warm_up(self) -> None:
        run_isolated(checks.check_device, "cpu")

    def run(self) -> None:
        service = self._service
        sys.setswitchinterval(_SWITCH_SECONDS)
        logging.getLogger("asyncio").addFilter(FewAcceptErrors())

        class Uvicorn(uvicorn.Server):
            def handle_exit(self, sig: int, frame: FrameType | None) -> None:
                service.checks.stopping = True
                super().handle_exit(sig, frame)

        config = uvicorn.Config(
            create_api(service, max_uploads=allow_more_files()),
            http=protocol_with_idle_limit(service.settings.idle_seconds),
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        url = f"http://{self._host}:{self._socket.getsockname()[1]}"
        print(f"onnxfit is ready at {url} and keeps its data in {service.settings.store.data_dir}", flush=True)
        gc.freeze()  # or each full collection stops every request while it walks the imported modules
        threading.Thread(target=self._describe_earlier_results, daemon=True).start()
        with every(TIDY_SECONDS, self._sweep), self._emptying_outbox():
            Uvicorn(config).run([self._socket])

    def _emptying_outbox(self) -> AbstractContextManager[None]:
        store = self._service.store
        if webhook := self._service.settings.webhook:
            return every(POLL_SECONDS, WebhookSender(store, webhook).send_due)
        return every(TIDY_SECONDS, lambda: discard_unwanted(store))

    def _describe_earlier_results(self) -> None:
        """Do it beside the requests, since it may fetch many reports from a bucket."""
        try:
            describe_earlier_results(self._service.store)
        except (Problem, OSError) as error:
            logging.getLogger(__name__).warning("Earlier jobs get their `result` at the next start. %s", error)

    def _sweep(self) -> None:
        store = self._service.store
        settings = self._service.settings
        earlier_rounds = self._rounds_alone
        self._rounds_alone = 0  # it stays so if the database does not answer
        if not live_workers(store):
            self._rounds_alone = earlier_rounds + 1
        if self._rounds_alone > 1:  # the workers do this, and after an outage they need a moment to show up
            requeue_lost_jobs(store, self._service.celery)
        if settings.retention_days:
            apply_retention(store, timedelta(days=min(settings.retention_days, _CENTURY_DAYS)))
        tidy(store)
        drop_delivered(settings.broker_url)


def _exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(0)


def _listen(host: str, port: int, anywhere: bool) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (anywhere or ipaddress.ip_address(address[0]).is_loopback):
            detail = f"The service has no API keys, so anyone who reaches {host} could use it."
            raise Problem("unprotected", f"{detail} Set ONNXFIT_API_KEYS, or pass --no-auth to accept that.")
        listener = socket.create_server(address, family=family, backlog=1024)
    except OSError as error:
        raise Problem(
            "cannot_listen", f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
