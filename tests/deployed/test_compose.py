"""docker-compose.yml without Docker: the tool validates it, and its commands run here with its environment."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from scripts.local_service import train
from scripts.servers import free_ports, postgres_server
from tests.conftest import require_program
from tests.processes import client_of, until

ROOT = Path(__file__).parents[2]
KEY, PASSWORD = "a-key-for-this-test", "p@ss/word"


def compose(*arguments, **variables):
    command = [require_program("docker-compose"), "--env-file", os.devnull, "--profile", "*", *arguments]
    return subprocess.run(command, cwd=ROOT, env={"HOME": os.devnull} | variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    result = compose("config", "--format", "json", ONNXFIT_API_KEYS=KEY, POSTGRES_PASSWORD=PASSWORD)
    return json.loads(result.stdout.replace("$$", "$"))["services"]


def test_there_are_no_default_secrets():
    assert "ONNXFIT_API_KEYS" in compose("config", POSTGRES_PASSWORD=PASSWORD).stderr
    assert "POSTGRES_PASSWORD" in compose("config", ONNXFIT_API_KEYS=KEY).stderr


def test_every_service_is_pinned_checked_and_restarted_and_only_the_api_is_published(services):
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert {name for name, service in services.items() if "profiles" not in service} == {
        "api",
        "worker",
        "redis",
        "postgres",
    }
    for service in services.values():
        assert service["healthcheck"]["test"] and service["restart"] == "unless-stopped"
        assert "build" in service or (re.search(r":\d+\.\d+", service["image"]) and service["user"] != "root")
    assert re.search(r"^USER [1-9]", (ROOT / "docker/Dockerfile").read_text(), re.M)


@pytest.mark.parametrize(("machine", "extra"), [("x86_64", "ondevice"), ("aarch64", "cpu")])
def test_the_images_runtime_follows_the_architecture(machine, extra, tmp_path):
    (tmp_path / "uname").write_text(f"#!/bin/sh\necho {machine}\n")
    (tmp_path / "uname").chmod(0o755)
    requirement = re.search(r'"\.\[.*\]"', (ROOT / "docker/Dockerfile").read_text())[0]

    def installed(**arguments):
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"} | arguments
        return subprocess.check_output(["sh", "-c", f"echo {requirement}"], cwd=ROOT / "docker", env=environment)

    assert installed() == f".[{extra}]\n".encode()
    assert installed(RUNTIME="gpu") == b".[gpu]\n"


def test_a_gpu_worker_keeps_the_drivers_compiled_kernels_on_its_volume(services):
    for name in ("worker-gpu", "worker-cuda13"):
        (volume,) = services[name]["volumes"]
        assert Path(services[name]["environment"]["CUDA_CACHE_PATH"]).is_relative_to(volume["target"])


def test_its_commands_and_environment_train_a_model(services, files, tmp_path):
    require_program("redis-server"), require_program("initdb")
    with ExitStack() as stack:
        postgres = stack.enter_context(postgres_server(services["postgres"]["environment"]["POSTGRES_PASSWORD"]))
        api_port, redis_port = free_ports(2)
        here = {"redis:": "127.0.0.1:", "postgres:": "127.0.0.1:", "0.0.0.0": "127.0.0.1", "8000": api_port}
        here |= {"6379": redis_port, "5432": re.search(r":(\d+)/postgres$", postgres.url)[1]}
        here |= {"/data": tmp_path / "data", "/tmp/heartbeat": tmp_path / "heartbeat", "redis://": "redis://"}
        pattern = re.compile("|".join(map(re.escape, sorted(here, key=len, reverse=True))))
        path = os.pathsep.join(
            [str(Path(sys.executable).parent), str(Path(require_program("initdb")).parent), os.environ["PATH"]]
        )

        def launch(name, command, **options):
            def local(text):
                return pattern.sub(lambda found: str(here[found[0]]), text)

            environment = {key: local(value) for key, value in services[name].get("environment", {}).items()}
            environment["PATH"] = path
            return subprocess.Popen(list(map(local, command)), env=environment, cwd=tmp_path, text=True, **options)

        def is_healthy(name):
            return launch(name, services[name]["healthcheck"]["test"][1:], stderr=subprocess.DEVNULL).wait() == 0

        def start(name, *more):
            log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
            process = stack.enter_context(
                launch(name, [*services[name]["command"], *more], stdout=subprocess.PIPE, stderr=log)
            )
            stack.callback(process.terminate)
            return process

        assert [is_healthy(name) for name in ("postgres", "redis", "api", "worker")] == [True, False, False, False]
        start("redis", "--bind", "127.0.0.1")
        until(lambda: is_healthy("redis"))
        api, _ = start("api"), start("worker")
        client = stack.enter_context(client_of(api, headers={"Authorization": f"Bearer {KEY}", "X-Request-Id": "mine"}))
        until(lambda: is_healthy("api") and is_healthy("worker"))
        job = train(client, {}, **files)
        assert client.get("/v1/jobs", headers={"Authorization": ""}).status_code == 401

    api_log, worker_log = (
        list(map(json.loads, (tmp_path / f"{n}.log").read_text().splitlines())) for n in ("api", "worker")
    )
    assert {"request_id": "mine", "job_id": job["id"], "status": 202}.items() <= api_log[0].items()
    assert [line["message"] for line in worker_log if line.get("job_id") == job["id"]][-1] == "Attempt 1 succeeded"
