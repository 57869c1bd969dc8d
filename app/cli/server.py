"""Runs the API under uvicorn."""

import ipaddress
import signal
import socket
from types import FrameType

import uvicorn

from app.main import create_api
from app.service import ApiSettings, Service
from onnxfit.engines.installed import installed_runtime
from onnxfit.errors import Problem
from workers.isolation import run_isolated
from workers.queue import check_broker

_SHUTDOWN_SECONDS = 5


class Server:
    """Whatever can stop the service from starting does so in the constructor, before any worker runs."""

    def __init__(self, settings: ApiSettings, host: str, port: int, no_auth: bool) -> None:
        installed_runtime()
        self._socket = _listen(host, port, no_auth)
        self._host = f"[{host}]" if ":" in host else host
        self._service = Service(settings)
        self._service.store.database.migrate()
        check_broker(self._service.celery)
        # uvicorn raises the signal again once it has shut down; this lets the cleanup around it run.
        signal.signal(signal.SIGTERM, _exit)
        signal.signal(signal.SIGINT, _exit)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))

    def warm_up(self) -> None:
        run_isolated("workers.checks:check_device", "cpu")

    def run(self) -> None:
        service = self._service

        class Uvicorn(uvicorn.Server):
            def handle_exit(self, sig: int, frame: FrameType | None) -> None:
                service.stopping = True
                super().handle_exit(sig, frame)

        config = uvicorn.Config(create_api(service), log_config=None, timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
        url = f"http://{self._host}:{self._socket.getsockname()[1]}"
        print(f"onnxfit is ready at {url} and keeps its data in {service.settings.data_dir}", flush=True)
        Uvicorn(config).run([self._socket])


def _exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(0)


def _listen(host: str, port: int, no_auth: bool) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (no_auth or ipaddress.ip_address(address[0]).is_loopback):
            detail = f"The service has no authentication, so anyone who reaches {host} could use it."
            raise Problem("unprotected", f"{detail} Pass --no-auth to accept that.")
        listener = socket.create_server(address, family=family, backlog=1024)
    except OSError as error:
        raise Problem(
            "cannot_listen", f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
