"""The service under strain, on Redis and PostgreSQL: random kills, many pollers, and a long list of jobs."""

import asyncio
import io
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.synchronize import Event

import httpx
import numpy as np
import onnx
import psutil
import psycopg

from onnxfit.jobs.example import small_cnn
from scripts.local_service import COMMAND, Json, artifact, ready_url, wait
from scripts.servers import new_database, postgres_server, redis_server, until

JOBS, KILL_SECONDS, LEASE_SECONDS = 200, 6, 5
CLIENTS, POLL_SECONDS = 100, 30
Start = Callable[[str], "subprocess.Popen[str]"]


@contextmanager
def deployment() -> Iterator[tuple[Start, httpx.Client, str]]:
    with ExitStack() as stack:
        broker, database = stack.enter_context(redis_server()), new_database(stack.enter_context(postgres_server()))
        settings = {"BROKER_URL": broker.url, "DATABASE_URL": database, "LEASE_SECONDS": LEASE_SECONDS, "PORT": 0}
        settings["DATA_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        environment = os.environ | {f"ONNXFIT_{name}": str(value) for name, value in settings.items()}

        def start(command: str) -> "subprocess.Popen[str]":
            process = subprocess.Popen(
                [COMMAND, command], env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        client = stack.enter_context(httpx.Client(base_url=ready_url(start("api")), timeout=600, trust_env=False))
        yield start, client, database


def upload(client: httpx.Client, side: int, rows: int) -> Json:
    rng, data = np.random.default_rng(0), io.BytesIO()
    np.savez(data, x=rng.random((rows, 1, side, side), np.float32), y=rng.integers(10, size=rows))
    model: onnx.ModelProto = small_cnn(side=side)
    return {
        "model_id": client.post("/v1/models", content=model.SerializeToString()).json()["id"],
        "dataset_id": client.post("/v1/datasets", content=data.getvalue()).json()["id"],
    }


def random_kills(start: Start, client: httpx.Client, database: str) -> None:
    config = {"epochs": 2, "checkpoint_seconds": 0.05, "optimizer": {"lr": 1e-3}}  # a rate spares each job its trial
    body = upload(client, 8, 1000) | {"config": config}
    jobs = [client.post("/v1/jobs", json=body).json() for _ in range(JOBS)]
    workers, kills, rng = [start("worker") for _ in range(2)], Counter[str](), random.Random(0)
    while client.get("/v1/jobs?status=queued&limit=1").json()["data"]:
        time.sleep(rng.uniform(0, 2 * KILL_SECONDS))
        index = rng.randrange(2)
        worker = psutil.Process(workers[index].pid)
        training = [process for helper in worker.children() for process in helper.children()]
        with suppress(psutil.NoSuchProcess):
            if training and rng.random() < 0.5:
                training[0].kill()
                kills["training processes"] += 1
            else:
                worker.kill()
                workers[index] = start("worker")
                kills["workers"] += 1
    jobs = [wait(client, job) for job in jobs]
    ends = Counter(client.get(f"/v1/jobs/{job['id']}/events").text.count("Succeeded.") for job in jobs)
    models = {artifact(client, job, "model.onnx") for job in jobs if job["status"] == "succeeded"}
    print(f"Killed {dict(kills)}: {dict(Counter(job['status'] for job in jobs))}")
    print(f"  {sum(job['attempt'] > 1 for job in jobs)} jobs needed another attempt; {len(models)} different model(s)")
    print(f"  finished once: {ends[1]}, never: {ends[0]}, more often: {JOBS - ends[0] - ends[1]}", flush=True)


def polls(start: Start, client: httpx.Client, database: str) -> None:
    start("worker")
    job = client.post("/v1/jobs", json=upload(client, 28, 5000) | {"config": {"epochs": 1000}}).json()
    until(lambda: client.get(f"/v1/jobs/{job['id']}").json()["progress"]["step"])
    done = (context := multiprocessing.get_context("fork")).Event()
    (uploader := context.Process(target=upload_large_files, args=(client.base_url, done))).start()
    seconds = asyncio.run(poll_together(client.base_url, f"/v1/jobs/{job['id']}"))
    done.set()
    uploader.join()
    uploaded = [dataset["size"] for dataset in client.get("/v1/datasets").json()["data"]]
    median, tail = np.percentile(seconds, [50, 99]) * 1000
    print(f"{len(seconds):,} polls during training and {sum(uploaded) / 2**30:.0f} GiB of uploads:")
    print(f"  median {median:.1f} ms, 99th percentile {tail:.1f} ms (target 50)", flush=True)
    client.post(f"/v1/jobs/{job['id']}/cancel")


def upload_large_files(url: httpx.URL, done: Event) -> None:
    header, block = io.BytesIO(), bytes(1 << 20)
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (2048, 1 << 20)})
    with httpx.Client(base_url=url, timeout=600, trust_env=False) as client:
        while not done.is_set():
            client.post("/v1/datasets", content=iter([header.getvalue(), *[block] * 2048])).raise_for_status()


async def poll_together(url: httpx.URL, path: str) -> list[float]:
    """On bare connections, so that the clients take little of the machine that they measure."""

    async def poll(delay: float) -> list[float]:
        reader, writer = await asyncio.open_connection(url.host, url.port)
        await asyncio.sleep(delay)
        seconds = []
        for _ in range(POLL_SECONDS):
            started = time.perf_counter()
            writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
            seconds.append(time.perf_counter() - started)
            await asyncio.sleep(1 - seconds[-1])
        writer.close()
        return seconds

    delays = np.random.default_rng(0).random(CLIENTS)
    return [value for values in await asyncio.gather(*map(poll, delays)) for value in values]


def long_list(start: Start, client: httpx.Client, database: str) -> None:
    job = client.post("/v1/jobs", json=upload(client, 8, 100)).json()
    client.post(f"/v1/jobs/{job['id']}/cancel")
    medians = []
    with psycopg.connect(database, autocommit=True) as connection:
        columns = [item.name for item in connection.execute("SELECT * FROM jobs").description or ()]
        copied = ", ".join(name for name in columns if name not in ("position", "id"))
        for first, last in ((2, 100), (101, 100_000)):
            rows = f"SELECT 'job_' || n, {copied} FROM jobs, generate_series({first}, {last}) n WHERE position = 1"
            connection.execute(f"INSERT INTO jobs (id, {copied}) {rows}; ANALYZE jobs")
            paths = (
                "/v1/jobs",
                "/v1/jobs?status=cancelled",
                "/v1/jobs?status=failed",
                f"/v1/jobs?cursor={last * 2 // 3}",
            )
            medians.append([np.median([client.get(p).elapsed.total_seconds() for _ in range(50)]) for p in paths])
    for title, few, many in zip(("newest", "by status", "by a rare status", "a later page"), *medians, strict=True):
        print(f"Listing {title}: {few * 1000:.1f} ms with 100 jobs, {many * 1000:.1f} ms with 100,000")


if __name__ == "__main__":
    for measure in (polls, long_list, random_kills):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with deployment() as parts:
                measure(*parts)
