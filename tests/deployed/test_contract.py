"""schemathesis sends what the OpenAPI document allows, and what it forbids."""

import subprocess
import sys
from pathlib import Path

import pytest

from scripts.local_service import train
from tests.processes import client_of, running

KEY = "a-key-for-this-test"
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,"
    "response_schema_conformance,ignored_auth"
)


@pytest.mark.parametrize("mode", ["embedded", "PostgreSQL and S3"])
def test_no_server_error_and_no_departure_from_the_document(mode, request, files, tmp_path):
    store = {} if mode == "embedded" else request.getfixturevalue("remote")
    with (
        running(
            "serve", port=0, data_dir=tmp_path / "data", api_keys=KEY, stderr=subprocess.DEVNULL, **store
        ) as process,
        client_of(process, headers={"Authorization": f"Bearer {KEY}"}) as client,
    ):
        job = train(client, {}, **files)
        known = {
            "job_id": job["id"],
            "model_id": job["model_id"],
            "dataset_id": job["dataset_id"],
            "name": "report.json",
        }
        (tmp_path / "known.toml").write_text(
            "[parameters]\n" + "".join(f'"path.{k}" = "{v}"\n' for k, v in known.items())
        )
        with_real_ids = [
            "--config-file",
            "known.toml",
            "run",
            "--exclude-method",
            "DELETE",
            "--include-path-regex",
            "_id",
        ]
        for arguments in (with_real_ids, ["run"]):
            command = [Path(sys.executable).with_name("schemathesis"), *arguments, f"{client.base_url}/openapi.json"]
            command += ["--checks", CHECKS, "--header", f"Authorization: Bearer {KEY}", "--generation-deterministic"]
            command += ["--phases", "fuzzing", "--max-examples", "12", "--suppress-health-check", "all", "--no-shrink"]
            result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
            assert result.returncode == 0, result.stdout + result.stderr
