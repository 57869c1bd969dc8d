import io
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer

from app.cli.commands import cli
from onnxfit.config.job import Config
from onnxfit.config.loss import LossConfig
from scripts import demo, operators_page
from scripts.local_service import COMMAND, local_service
from tests.conftest import require_program
from tests.support import fit, mlp, mlp_data

ROOT = Path(__file__).parents[2]


def test_the_operators_page_is_current():
    assert operators_page.PAGE.read_text() == operators_page.render(), "run `make docs`"


def test_every_setting_is_in_the_manual():
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("training", "batchnorm", "datasets"))
    nested = [getattr(field.annotation, "model_fields", {}) for field in Config.model_fields.values()]
    keys = {*Config.model_fields, *LossConfig.model_fields, *(key for fields in nested for key in fields)}
    assert {key for key in keys if not re.search(rf"[`.]{key}[`.]", text)} == set()


def test_every_flag_of_the_service_is_in_the_manual():
    commands = typer.main.get_command(cli).commands
    text = (ROOT / "docs/deployment.md").read_text()
    flags = {flag.opts[0] for name in ("serve", "api", "worker") for flag in commands[name].params}
    assert {flag for flag in flags if f"`{flag}`" not in text} == set()


@pytest.mark.slow
def test_the_demo_learns_and_the_readmes_examples_work_on_its_files(tmp_path, capsys):
    require_program("curl")
    demo.main(tmp_path / "demo-output")
    accuracies = [float(after) for after in re.findall(r"-> (\d\.\d+)", capsys.readouterr().out)]
    assert len(accuracies) == 2
    assert min(accuracies) > 0.95

    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    with local_service() as client:
        script = "".join(block for block in blocks if not block.startswith("make"))
        script = script.replace("http://127.0.0.1:8000", str(client.base_url).rstrip("/"))
        subprocess.run(
            ["sh", "-ec", script.replace(".venv/bin/onnxfit", COMMAND)], check=True, cwd=tmp_path, timeout=120
        )
    for name in ("trained.onnx", "trained/model.onnx", "trained-text/model.onnx"):
        onnx.checker.check_model(tmp_path / name)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_link_leads_to_a_page_and_a_heading():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                assert anchor in anchors_of(target), page


@pytest.mark.ondevice
def test_the_snippet_trains_on_from_the_bundle(tmp_path):
    """The package's own `__init__` would import PyTorch, so its `api` is imported without it."""
    data = mlp_data()
    zipfile.ZipFile(io.BytesIO(fit(mlp(), data, dropout=False).files["ondevice.zip"])).extractall(tmp_path)
    np.savez(tmp_path / "batch.npz", **data)
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.S)
    before = """import sys, types, numpy, onnxruntime
sys.modules["onnxruntime.training"] = package = types.ModuleType("training")
package.__path__ = [onnxruntime.__path__[0] + "/training"]
batches = [tuple(numpy.load("batch.npz").values())] * 3
"""
    loss = subprocess.check_output([sys.executable, "-c", f"{before}{snippet}print(loss)"], cwd=tmp_path)
    assert float(loss) == pytest.approx(fit(mlp(), data, dropout=False, epochs=4).points[-1]["loss"], rel=1e-5)
