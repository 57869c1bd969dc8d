"""Real Redis, PostgreSQL and S3 servers on free loopback ports, for tests and benchmarks."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import psutil
import psycopg
import redis

T = TypeVar("T")
_ELSEWHERE = ("/usr/lib/postgresql/*/bin", str(Path(__file__).parents[1] / ".tools/bin"))
S3_KEYS = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(), "AWS_REGION": "us-east-1"}


def find_program(name: str) -> str | None:
    others = [path for pattern in _ELSEWHERE for path in Path("/").glob(f"{pattern[1:]}/{name}")]
    return shutil.which(name) or next(map(str, others), None)


def _program(name: str) -> str:
    if (path := find_program(name)) is None:
        raise FileNotFoundError(f"{name} is not installed; .ci/run shows where it comes from")
    return path


def until(condition: Callable[[], T], seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition did not hold within {seconds} s")
        time.sleep(0.05)
    return result


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@dataclass
class Server:
    url: str
    command: Sequence[object]
    ping: Callable[[], object]
    options: dict[str, Any] = field(default_factory=dict)
    stop_signal: int = signal.SIGKILL

    def start(self) -> None:
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(list(map(str, self.command)), **quiet, **self.options)
        until(self._answers)

    def _answers(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError(f"{self.command} ended with status {self._process.returncode}")
        with suppress(redis.RedisError, psycopg.Error, httpx.HTTPError):
            self.ping()
            return True
        return False

    def stop(self) -> None:
        self._process.send_signal(self.stop_signal)
        self._process.wait()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Its sockets stay open, and nothing answers on them."""
        server = psutil.Process(self._process.pid)
        server.suspend()  # first, so that it starts no more children
        children = server.children(recursive=True)
        try:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.suspend()
            yield
        finally:
            for process in (*children, server):
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    @contextmanager
    def running(self) -> Iterator["Server"]:
        try:
            self.start()
            yield self
        finally:
            self.stop()


@contextmanager
def redis_server() -> Iterator[Server]:
    (port,) = free_ports(1)
    url = f"redis://127.0.0.1:{port}/0"
    command = [_program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with Server(url, command, lambda: redis.Redis.from_url(url).ping()).running() as server:
        yield server


@contextmanager
def postgres_server(password: str = "") -> Iterator[Server]:
    """Start PostgreSQL with the user and the database `onnxfit`. Stopping it acts as a crash."""
    (port,) = free_ports(1)
    password = password or secrets.token_hex()
    url = f"postgresql://onnxfit:{quote(password, safe='')}@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"cwd": folder}
        Path(folder, "password").write_text(password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            options["user"] = "nobody"
            shutil.chown(folder, "nobody")
        setup = ["-U", "onnxfit", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "--no-sync", "data"]
        subprocess.run([_program("initdb"), *setup], check=True, stdout=subprocess.DEVNULL, **options)
        command = [_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
        with Server(url, command, lambda: psycopg.connect(url).close(), options, signal.SIGQUIT).running() as server:
            new_database(server, "onnxfit")
            yield server


def new_database(postgres: Server, name: str = "") -> str:
    name = name or f"test_{secrets.token_hex(4)}"
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres.url.removesuffix('postgres')}{name}"


@contextmanager
def s3_server() -> Iterator[Server]:
    """Start SeaweedFS, with the bucket `onnxfit` for the keys in `S3_KEYS`."""
    flags = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    url = f"http://127.0.0.1:{ports['-s3.port']}"
    filer_url = f"http://127.0.0.1:{ports['-filer.port']}"

    def ping() -> None:
        with httpx.Client(trust_env=False) as client:
            client.post(f"{filer_url}/buckets/onnxfit/ready", files={"file": b"."}).raise_for_status()
            client.get(url)

    with tempfile.TemporaryDirectory() as folder:
        command = [_program("weed"), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
        command += ["-master.volumeSizeLimitMB=256", "-volume.max=100", "-s3.port.iceberg=0", "-master.telemetry=false"]
        command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        command += [f"{flag}={port}" for flag, port in ports.items()]
        with Server(url, command, ping, {"cwd": folder, "env": os.environ | S3_KEYS}).running() as server:
            yield server
