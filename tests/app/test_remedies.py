"""Each remedy that the service offers at submit gives a job, both merged into the config and typed as flags."""

import json
import shlex

import onnx
import pytest
from typer.testing import CliRunner

from app.cli import commands, submitting
from app.cli.job_config import build_config
from app.cli.remedies import as_arguments
from onnxfit.config.job import parse_config
from scripts.local_service import submit
from tests.app.remedy_cases import CASES
from tests.objectives.test_advice import merged
from tests.support import dataset_file

pytestmark = pytest.mark.slow

WAITING = {"device": "cuda"}
"""The service has no such worker, so no time goes into running the jobs."""


@pytest.fixture
def config_of_command(monkeypatch, tmp_path):
    """Return a function that gives the config which the command line makes of a file and a printed remedy."""
    built = []

    def build_and_stop(*sources):
        built.append(build_config(*sources))
        raise SystemExit

    def run(config, printed, files):
        (tmp_path / "config.json").write_text(json.dumps(config))
        words = shlex.split(printed)
        command, flags = (words[1], words[4:]) if words[0] == "onnxfit" else ("train", words)
        arguments = [command, *files.values(), "--config", tmp_path / "config.json", *flags]
        result = CliRunner().invoke(commands.cli, list(map(str, arguments)))
        assert built, result.output
        return built.pop()

    monkeypatch.setattr(submitting, "build_config", build_and_stop)
    return run


def accepted(client, response):
    assert response.status_code == 202, response.text
    job = response.json()
    client.post(f"/v1/jobs/{job['id']}/cancel").raise_for_status()
    return job


def offered(client, case, response):
    if case.warning is None:
        assert response.status_code == 422, response.text
        return response.json()["remedies"]
    (warning,) = (item for item in accepted(client, response)["warnings"] if item["code"] == case.warning)
    return warning["remedies"]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_remedy_gives_a_job(client, case, config_of_command, tmp_path):
    onnx.save(case.model, tmp_path / "model.onnx")
    files = {"model": tmp_path / "model.onnx", "dataset": dataset_file(tmp_path, case.data).path}
    config = case.full_config | WAITING
    remedies = offered(client, case, submit(client, config, **files))
    assert [remedy["label"] for remedy in remedies] == case.labels

    for remedy in remedies:
        cured = merged(config, remedy["config"])
        job = accepted(client, submit(client, cured, **files))
        assert case.warning not in [warning["code"] for warning in job["warnings"]]
        typed = config_of_command(config, as_arguments(remedy["config"]), files)
        assert parse_config(typed) == parse_config(cured)
