"""One real service for the tests of the client and the command line, and a network that fails on demand."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest

from app.cli.temporary import temporary_service
from onnxfit import Client

API_KEY = "a-key-for-the-tests"


@pytest.fixture(scope="package")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="package")
def url(data_dir):
    with temporary_service(["--data-dir", str(data_dir)], variables={"ONNXFIT_API_KEYS": API_KEY}) as url:
        yield url


@pytest.fixture(scope="package")
def client(url):
    with Client(url, api_key=API_KEY) as client:
        yield client


class Proxy(socketserver.ThreadingTCPServer):
    """`faults` are pairs of bytes that a request contains and a function; each spoils one response, and closes."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target = ("127.0.0.1", urlsplit(url).port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.faults, self.sent = [], b""

    def take_fault(self, request):
        return self.faults.pop(0)[1] if self.faults and self.faults[0][0] in request else None


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, fault = self.server, None
        with suppress(OSError), socket.create_connection(proxy.target) as service:
            while True:
                source = select.select([self.request, service], [], [])[0][0]
                if source is service and fault:
                    return self.request.sendall(fault(_whole_response(service)))
                if not (data := source.recv(1 << 16)):
                    return None
                if source is self.request:
                    proxy.sent += data
                    fault = fault or proxy.take_fault(data)
                (self.request if source is service else service).sendall(data)
        return None


def _whole_response(service):
    with service.makefile("rb") as stream:
        head = b"".join(iter(stream.readline, b"\r\n")) + b"\r\n"
        length = int(head.lower().partition(b"content-length:")[2].split()[0])
        return head + stream.read(length)


def lose(response):
    return b""


@contextmanager
def proxy_to(url):
    with Proxy(url) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
