"""The operators of ai.onnx.ml, against ONNX Runtime's own, behind a weight whose gradient must pass them."""

import numpy as np
import pytest

from onnxfit.compiler.forward import Forward
from onnxfit.compiler.gradients.walk import gradients
from onnxfit.model.network import Network
from onnxfit.runtime.sessions import run_once
from tests.model.ml.models import ml_model
from tests.support import numeric_gradient

X = np.float32([[1.5, -3.25, 2.25], [0, 0, 0], [-1.5, -2.5, -0.75], [7.5, 1.25, 0.5]])
SCALARS = {"one": np.float32(1), "thirty": np.float32(30)}
SMOOTH = [
    "y = ml.Scaler<offset = [1.0, 2.0, 3.0], scale = [0.5, 2.0, -1.0]>(h)",
    'y = ml.Normalizer<norm = "MAX">(h)',
    'y = ml.Normalizer<norm = "L1">(h)',
    'y = ml.Normalizer<norm = "L2">(h)',
    "y = ml.Imputer<imputed_value_floats = [4.0, 5.0, 6.0], replaced_value_float = 0.0>(h)",
    "y = ml.Imputer<imputed_value_floats = [4.0], replaced_value_float = 0.0>(h)",
    "i = Constant<value_ints = [2, 0, 2]>() y = ml.ArrayFeatureExtractor(h, i)",
    "y = ml.FeatureVectorizer<inputdimensions = [2, 4]>(h, h)",
    "u = Mul(h, thirty) e = Exp(u) s = Add(e, one) y = Reciprocal(s)",
]
STEPS = [
    "y = ml.Binarizer<threshold = 1.25>(h)",
    "y = ml.OneHotEncoder<cats_int64s = [1, -3, 7]>(h)",
    "y = ml.LabelEncoder<keys_floats = [1.5, 0.0], values_floats = [3.0, 4.0], default_float = 9.0>(h)",
    "i = Cast<to = 7>(h) j = ml.LabelEncoder<keys_int64s = [7, 1], values_int64s = [0, 5]>(i) y = Cast<to = 1>(j)",
]


@pytest.mark.parametrize("nodes", SMOOTH + STEPS)
def test_an_operator_gives_what_the_runtime_gives(nodes):
    def model(w):
        return ml_model(f"g (float[4, 3] x) => (float[] y) {{ h = Mul(x, w) {nodes} }}", {"w": np.float32(w)} | SCALARS)

    def loss(w):
        return np.sum(run_once(model(w), {"x": X})["y"] ** 2, dtype=float)

    w = np.ones(3, np.float32)
    forward = Forward(Network.from_proto(model(w)).model, ["y"], {"w": w})
    inputs = forward.inputs_like({"x": X}, len(X))
    y = forward(inputs)["y"]
    outputs = {"y": y}
    if nodes in SMOOTH:
        (outputs["gradient"],) = gradients((y * y).sum().reshape([]), [forward.weights["w"]]).values()
    results = forward.runner(inputs, outputs)({"x": X})

    np.testing.assert_allclose(results["y"], run_once(model(w), {"x": X})["y"], atol=1e-6)
    if nodes in SMOOTH:
        np.testing.assert_allclose(results["gradient"], numeric_gradient(loss, w, step=1e-2), rtol=1e-2, atol=1e-3)
