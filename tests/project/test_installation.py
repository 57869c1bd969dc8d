"""The package as someone else installs it: in a new environment, away from the checkout."""

import subprocess
import sys
from pathlib import Path

from onnxfit.runtime.installed import PACKAGES, installed_runtime
from scripts.local_service import local_service, train
from tests.conftest import require_program

ROOT = Path(__file__).parents[2]


def test_a_wheel_and_a_git_url_both_serve_and_train(files, tmp_path):
    git = require_program("git")
    python = tmp_path / "env/bin/python"
    command = str(tmp_path / "env/bin/onnxfit")

    def pip(*arguments):
        subprocess.run([sys.executable, "-m", "pip", "--python", python, "-q", *arguments], check=True, cwd=tmp_path)

    def serve_and_train():
        with local_service(command=command) as client:
            assert train(client, {}, **files)["metrics"]["loss"] > 0

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    pip("wheel", "--no-deps", ROOT)
    wheel = next(tmp_path.glob("onnxfit-*.whl"))
    flags = ["--no-compile", "--constraint", ROOT / "requirements/constraints.txt"]
    pip("install", *flags, wheel)
    without = subprocess.run([command, "serve"], capture_output=True, text=True, cwd=tmp_path)
    assert without.returncode == 1
    assert 'pip install ".[ondevice]"' in without.stderr

    pip("install", *flags, f"{wheel}[{PACKAGES[installed_runtime().package]}]")
    serve_and_train()

    repository = [
        git,
        "--git-dir",
        tmp_path / "copy.git",
        "--work-tree",
        ROOT,
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@t",
    ]
    for arguments in (
        ["init", "-q"],
        ["add", "-A"],
        ["commit", "-qm", "The working tree"],
        ["config", "core.bare", "true"],
    ):
        subprocess.run([*repository, *arguments], check=True, cwd=ROOT)
    pip("uninstall", "-y", "onnxfit")
    pip("install", *flags, f"git+file://{tmp_path}/copy.git")
    serve_and_train()
