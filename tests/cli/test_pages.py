"""Runs every snippet of the pages on the command line, the client and sweeps."""

import re
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx
import pytest

from app.cli.failures import ExitCode
from onnxfit.jobs.example import small_cnn
from scripts.local_service import COMMAND
from tests.cli.conftest import environment
from tests.data.files import png
from tests.shared_service import API_KEY
from tests.support import labels, normal

DOCS = Path(__file__).parents[2] / "docs"


def snippets(page, language, url):
    found = re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.S)
    assert {kind for kind, _ in found} <= {"sh", "python"}
    return "".join(text for kind, text in found if kind == language).replace("http://127.0.0.1:8000", url)


@pytest.fixture
def demo_output(tmp_path):
    onnx.save(small_cnn(side=8), tmp_path / "cnn.onnx")
    for name in ("digits", "faded"):
        np.savez(tmp_path / name, x=normal(100, 1, 8, 8), y=labels(100, 10))
    return tmp_path


def test_the_commands_run(url, demo_output):
    variables = environment(ONNXFIT_URL=url, ONNXFIT_API_KEY=API_KEY, PATH=str(Path(COMMAND).parent))
    script = snippets("cli.md", "sh", url)
    subprocess.run(["/bin/sh", "-ec", script], check=True, cwd=demo_output, env=variables, timeout=300)
    for model in (
        "model-trained/model.onnx",
        "model-recalibrated/model.onnx",
        "repaired.onnx",
        "two-epochs/model.onnx",
        "tuned-further/model.onnx",
    ):
        onnx.checker.check_model(demo_output / model)


def test_the_commands_that_evaluate_and_predict_run_on_a_temporary_service(tmp_path):
    (tmp_path / "trained").mkdir()
    (tmp_path / "photos").mkdir()
    for number in range(3):
        (tmp_path / f"photos/{number}.png").write_bytes(png(np.full((8, 8), 80 * number, np.uint8)))
    rows = np.column_stack([normal(20, 64), labels(20, 10)])
    header = ",".join([*(f"pixel{index}" for index in range(64)), "label"])
    np.savetxt(tmp_path / "test.csv", rows, "%g", ",", header=header, comments="")
    onnx.save(small_cnn(side=8), tmp_path / "trained/model.onnx")

    script = re.search(r"```sh\n(.*?)```", (DOCS / "evaluating.md").read_text(), re.S)[1]
    variables = environment(PATH=str(Path(COMMAND).parent))
    shown = subprocess.check_output(["/bin/sh", "-ec", script], cwd=tmp_path, env=variables, timeout=300, text=True)
    assert "On 20 rows" in shown
    lines = (tmp_path / "answers/predictions.csv").read_text().splitlines()
    assert [line.partition(",")[0] for line in lines] == ["file", "0.png", "1.png", "2.png"]


def test_the_python_runs(url, demo_output, monkeypatch, capsys):
    monkeypatch.setenv("ONNXFIT_API_KEY", API_KEY)
    with chdir(demo_output):
        exec(snippets("client.md", "python", url), names := {})
    names["client"].close()
    shown = capsys.readouterr().out
    assert "result/model.onnx\nLoss " in shown
    assert "answers/predictions.csv\n422 invalid_config" in shown


def test_the_sweeps_run(url, demo_output, monkeypatch):
    variables = environment(ONNXFIT_URL=url, ONNXFIT_API_KEY=API_KEY, PATH=str(Path(COMMAND).parent))
    script = snippets("sweeps.md", "sh", url)
    subprocess.run(["/bin/sh", "-ec", script], check=True, cwd=demo_output, env=variables, timeout=300)
    monkeypatch.setenv("ONNXFIT_API_KEY", API_KEY)
    with chdir(demo_output):
        exec(snippets("sweeps.md", "python", url), names := {})
    names["client"].close()
    for folder in ("best", "best-optimizer", "best-rate"):
        onnx.checker.check_model(demo_output / folder / "model.onnx")


def test_every_exit_code_is_listed():
    listed = re.findall(r"^\| (\d+) \|", (DOCS / "cli.md").read_text(), re.M)
    assert list(map(int, listed)) == [0, *ExitCode]
