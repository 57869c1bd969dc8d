"""Starts `onnxfit serve` on a free port, and trains through its REST API."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx

from app.cli import temporary

Json = dict[str, Any]
COMMAND = str(Path(sys.executable).with_name("onnxfit"))


def ready_url(process: "subprocess.Popen[str]") -> str:
    assert process.stdout
    return temporary.ready_url(iter(process.stdout))


@contextmanager
def local_service(*flags: str, command: str = COMMAND) -> Iterator[httpx.Client]:
    with (
        temporary.temporary_service(flags, program=[command]) as url,
        httpx.Client(base_url=url, timeout=900, trust_env=False) as client,
    ):
        yield client


def submit(client: httpx.Client, config: Mapping[str, Any], **files: Path) -> httpx.Response:
    with ExitStack() as stack:
        parts = {field: (path.name, stack.enter_context(path.open("rb"))) for field, path in files.items()}
        return client.post("/v1/train", files=parts, data={"config": json.dumps(config)})


def wait(client: httpx.Client, job: Json, seconds: float = 3600) -> Json:
    deadline = time.monotonic() + seconds
    while job["status"] in ("queued", "running"):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the job is still {job['status']}: {job}")
        time.sleep(0.1)
        job = client.get(f"/v1/jobs/{job['id']}").json()
    return job


def train(client: httpx.Client, config: Mapping[str, Any], **files: Path) -> Json:
    """Submit a job, and return it once it has succeeded."""
    response = submit(client, config, **files)
    if response.status_code != 202:
        raise RuntimeError(response.json()["detail"])
    job = wait(client, response.json())
    if job["status"] != "succeeded":
        raise RuntimeError(f"the job is {job['status']}: {job['error']}")
    return job


def artifact(client: httpx.Client, job: Json, name: str) -> bytes:
    return client.get(f"/v1/jobs/{job['id']}/artifacts/{name}").raise_for_status().content
