"""Jobs give the results that a release gave. Later releases may say more, but nothing else."""

import json

import numpy as np
import onnx
import pytest

from scripts.local_service import local_service
from tests.comparison import differences
from tests.conftest import ENGINES
from tests.exports.files import export_files
from tests.golden.jobs import JOBS
from tests.golden.observe import RESULTS, float_tensors, observe

DEFAULT_ENGINE, *OTHER_ENGINES = ENGINES
TOLERANCE = 1e-4
"""Relative. The engines and the runtimes differ by up to 3e-6."""


@pytest.fixture(scope="module")
def client():
    with local_service() as client:
        yield client


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize("engine", [DEFAULT_ENGINE, *(pytest.param(e, marks=pytest.mark.slow) for e in OTHER_ENGINES)])
def test_a_job_gives_its_recorded_results(name, engine, client, tmp_path):
    figures, tensors = observe(client, JOBS[name], tmp_path, engine=engine, device="cpu")

    recorded = json.loads((RESULTS / f"{name}.json").read_text())
    assert set(recorded.pop("warnings")) - set(figures["warnings"]) == set(JOBS[name].false_warnings)
    assert differences(figures, recorded, TOLERANCE) == []

    uploaded = float_tensors(onnx.load(export_files(JOBS[name].export)["model"]))
    recorded_tensors = dict(np.load(RESULTS / f"{name}.npz"))
    assert tensors.keys() == recorded_tensors.keys()
    for key, expected in recorded_tensors.items():
        was_left_alone = key in uploaded and np.array_equal(uploaded[key], expected)
        tolerance = 0 if was_left_alone else TOLERANCE
        np.testing.assert_allclose(tensors[key], expected, rtol=tolerance, atol=tolerance / 10, err_msg=key)
