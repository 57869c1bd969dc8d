import json
import subprocess
import sys

import numpy as np
import pytest

from onnxfit.runtime.installed import installed_runtime
from onnxfit.runtime.native import compiler_fault
from tests.conftest import ENGINES, GPUS
from workers.doctor import Trial, judge


def doctor(*flags):
    return subprocess.run([sys.executable, "-m", "app.cli", "doctor", *flags], capture_output=True, text=True)


def test_every_engine_trains_on_every_device_as_on_the_cpu():
    result = doctor("--json")
    found, lacks_gpu = json.loads(result.stdout), installed_runtime().has_cuda and not GPUS
    assert result.returncode == len(found["faults"]) == lacks_gpu, found["faults"]
    assert (found["runtime"], found["engines"]) == (installed_runtime().package, ENGINES)
    assert found["without_loops"] == compiler_fault()
    tried = {(trial["device"], trial["engine"]) for trial in found["trials"]}
    assert tried == {(device, engine) for device in ["cpu", *GPUS] for engine in ENGINES}
    assert all(trial["difference"] < 1e-3 and trial["losses"][-1] < trial["losses"][0] for trial in found["trials"])


def test_it_reports_in_words(monkeypatch):
    monkeypatch.setenv("CC", "no-such-program")
    runtime, text = installed_runtime(), doctor().stdout
    assert f"Runtime: {runtime.package} {runtime.version}" in text
    assert "Compiled loops: no, as there is no C compiler" in text
    assert text.count(" -> ") == len(ENGINES) * (1 + len(GPUS))


@pytest.mark.parametrize(
    ("change", "on_cpu", "words"),
    [
        ({"w": np.array([1, 1.01])}, [], "'w' differ from the CPU's, by up to 0.01"),
        ({"w": np.array([1, np.nan])}, [], "'w' are not finite"),
        ({"losses": np.array([1, 1.0001])}, [], "did not fall"),
        ({}, ["head (Gemm)"], "ran on the CPU: head (Gemm)"),
    ],
)
def test_each_fault_is_named(change, on_cpu, words):
    reference = {"losses": np.array([1, 0.9999]), "w": np.ones(2)}
    (fault,) = judge(Trial("portable", "cuda:0", on_cpu=on_cpu), reference | change, reference)
    assert words in fault
