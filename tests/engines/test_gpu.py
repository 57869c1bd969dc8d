"""The GPU against the CPU. Without a GPU these are deselected."""

import numpy as np
import pytest

from onnxfit.compiler.backend import PLAIN
from onnxfit.engines.factory import backend_of
from onnxfit.jobs.example import small_cnn
from onnxfit.runtime.sessions import Device
from tests.compiler.gradients.cases import CASES
from tests.kernels.cuda_graphs import assert_same, case_feeds, case_graph
from tests.kernels.test_cuda_forms import UNEVEN
from tests.support import fit, labels, make_model, mlp, mlp_data, normal
from workers.doctor import diagnose

pytestmark = pytest.mark.gpu
GPU = Device("cuda")
ATAN = "m (float[n, 6] x) => (float[n, 3] y) { a = Atan(w) y = MatMul(x, a) }"
JOBS = {
    "dropout": (mlp(), mlp_data()),
    "convolutions": (small_cnn(8, (4, 6)), {"image": normal(24, 1, 8, 8), "y": labels(24, 10)}),
    "a weight that the CPU reads": (make_model(ATAN, {"w": (6, 3)}), mlp_data()),
}


def test_the_doctor_finds_no_fault():
    diagnosis = diagnose()
    assert diagnosis.faults == []
    assert "cuda:0" in {trial.device for trial in diagnosis.trials}


@pytest.mark.parametrize("case", CASES + UNEVEN, ids=str)
def test_outputs_and_gradients(case, engine):
    assert_same(case_graph(case, backend_of(engine, GPU)), case_graph(case, PLAIN), case_feeds(case), GPU, atol=2e-4)


@pytest.mark.parametrize(("model", "data"), JOBS.values(), ids=JOBS)
def test_a_job(model, data, engine):
    optimizer = {"name": "sgd", "lr": 0.02, "momentum": 0.9}
    config = {"epochs": 3, "batch_size": 6, "shuffle": True, "validation_split": 0.25, "optimizer": optimizer}
    found = fit(model, data, engine, on=GPU, **config)
    expected = fit(model, data, **config)
    curves = [[point["loss"] for point in outcome.points] for outcome in (found, expected)]
    np.testing.assert_allclose(*curves, atol=1e-3)
    for name, value in expected.tensors.items():
        np.testing.assert_allclose(found.tensors[name], value, atol=1e-3, err_msg=name)
