"""Real onnxfit processes for the tests."""

import os
import subprocess
from contextlib import contextmanager, suppress

import httpx
import psutil

from scripts.local_service import COMMAND, ready_url
from scripts.servers import free_ports, until

ENDLESS = {"epochs": 1_000_000}


def get_job(client, job):
    return client.get(f"/v1/jobs/{job['id']}").json()


def until_stepping(client, job):
    until(lambda: get_job(client, job)["progress"]["step"])


def free_port():
    return free_ports(1)[0]


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def training_process(process):
    """The only child of a fork server while a job runs. On a busy machine, it forks another to make its batches."""
    forked = [p for p in descendants(process) if "forkserver" in " ".join(p.parent().cmdline())]
    (child,) = (p for p in forked if p.parent() not in forked)
    return child


def all_gone(processes):
    def gone(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(gone, processes))


@contextmanager
def running(*arguments, program=COMMAND, stderr=None, **variables):
    environment = os.environ | {f"ONNXFIT_{name.upper()}": str(value) for name, value in variables.items()}
    command = [program, *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=stderr, text=True, env=environment, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def client_of(process, **options):
    return httpx.Client(base_url=ready_url(process), timeout=60, trust_env=False, **options)
