import os
import signal
from contextlib import chdir

import pytest
from typer.testing import CliRunner

from app.cli.commands import cli
from tests.shared_service import API_KEY, client, data_dir, url  # noqa: F401  (fixtures)


@pytest.fixture
def onnxfit(url, files, tmp_path):  # noqa: F811
    """Runs a command in this process, in a folder with model.onnx and data.npz, against the shared service."""

    def run(*arguments, code=0):
        variables = {"ONNXFIT_URL": url, "ONNXFIT_API_KEY": API_KEY}
        result = CliRunner().invoke(cli, list(map(str, arguments)), env=variables, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    handler = signal.getsignal(signal.SIGTERM)
    with chdir(tmp_path):
        yield run
    signal.signal(signal.SIGTERM, handler)


def environment(**variables):
    return {name: value for name, value in os.environ.items() if not name.startswith("ONNXFIT_")} | variables
