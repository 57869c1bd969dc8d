"""The report's `trainable` says what a job does, and a refusal advises only what works."""

import numpy as np
import onnx
import pytest

from onnxfit.core.errors import Refusal
from onnxfit.jobs import trainability
from onnxfit.jobs.kinds import plan_job
from onnxfit.model.inference import open_model
from onnxfit.model.network import Network
from tests.exports.files import NAMES, loadable
from tests.support import ONE_STEP, ONE_THREAD, labels, make_model, norm_tensors, normal, refused, report_of, spec_of

DATA = {"x": normal(8, 4), "y": labels(8, 3)}
TENSORS = {
    "w": (4, 4),
    "head": (4, 3),
    "bias": (3,),
    "zero": np.float32(0),
    "squares": [-1, 1, 2, 2],
    "names": [2, 0, 1],
}
IMPORTS = ', "ai.onnx.ml": 3, "acme": 1'
SCORES = "float[n, 3] y"
LAYERS = "h = Gemm(x, w) y = Gemm(h, head)"
DET = "square = Reshape(h, squares) [odd] d = Det(square) b = Mul(h, d)"
MASKED_MEAN = (
    "c = Greater(h, zero) [odd] at = NonZero(c) t = Transpose(at) picked = GatherND(h, t) m = ReduceMean(picked)"
)

TRAINING = {
    "a blocker before every weight": (SCORES, f"h = Identity(x) {DET} y = Gemm(b, head)"),
    "a blocker on a side output": (f"{SCORES}, int64[2, k] at", f"{LAYERS} at = NonZero(y)"),
    "detections beside the scores": (
        f"{SCORES}, float[k] kept",
        f"{LAYERS} c = Greater(y, zero) at = NonZero(c) t = Transpose(at) kept = GatherND(y, t)",
    ),
    "a label looked up behind the scores": (
        f"{SCORES}, int64[1, n] label",
        f"{LAYERS} best = ArgMax<axis = 1>(y) label = ai.onnx.ml.ArrayFeatureExtractor(names, best)",
    ),
    "only a chosen class": ("int64[n] y", "h = Gemm(x, w) z = Gemm(h, head) y = ArgMax<axis = 1, keepdims = 0>(z)"),
}
# Each with the refusal's code, and the nodes that block it.
REFUSED = {
    "a blocker between the layers": (SCORES, f"h = Gemm(x, w) {DET} y = Gemm(b, head)", "no_gradient", ["odd"]),
    "a data shape between the layers": (
        SCORES,
        f"h = Gemm(x, w) {MASKED_MEAN} b = Mul(h, m) y = Gemm(b, head)",
        "no_gradient",
        ["odd"],
    ),
    "rounded scores": (SCORES, "z = Gemm(x, head) [flat] y = Round(z)", "nothing_to_train", []),
    "no float output": ("bool[n, 3] y", "z = Gemm(x, head) y = IsNaN(z)", "unknown_output", []),
    "an unknown operator before every weight": (
        SCORES,
        "[odd] h = acme.Magic(x) y = Gemm(h, head)",
        "unsupported_operator",
        ["odd"],
    ),
    "layers that do not fit": (SCORES, "h = Gemm(x, head) y = Gemm(h, head)", "shape_mismatch", []),
}


def model_of(outputs, nodes, inputs="float[n, 4] x", **tensors):
    text = f"m ({inputs}) => ({outputs}) {{ {nodes} }}"
    used = {name: value for name, value in (TENSORS | tensors).items() if f" {name}" in nodes or f"({name}" in nodes}
    return make_model(text, used, imports=IMPORTS)


@pytest.fixture
def plan(tmp_path):
    return lambda model, data=DATA, **config: plan_job(spec_of(tmp_path, model, data, ONE_STEP | config))


@pytest.mark.parametrize(("outputs", "nodes"), TRAINING.values(), ids=TRAINING)
def test_what_a_job_trains_is_trainable(outputs, nodes, plan):
    model = model_of(outputs, nodes)
    assert "head" in plan(model).trained
    report = report_of(model)
    assert (report["trainable"], report["unsupported"]) == (True, [])


@pytest.mark.parametrize(("outputs", "nodes", "code", "blocking"), REFUSED.values(), ids=REFUSED)
def test_what_a_job_refuses_is_not_and_for_the_same_reason(outputs, nodes, code, blocking, plan):
    model = model_of(outputs, nodes)
    with refused(code, *map(repr, blocking)):
        plan(model)
    report = report_of(model)
    assert not report["trainable"]
    assert [node["name"] for node in report["unsupported"]] == blocking
    assert code in [warning["code"] for warning in report["warnings"]]


def data_for(model):
    """Return rows that fit an export, with its own outputs as targets."""
    network = Network.from_proto(onnx.ModelProto.FromString(model.SerializeToString()))
    report = report_of(model)
    feeds = {}
    for port in report["inputs"]:
        shape = [dim if isinstance(dim, int) else 16 for dim in port["shape"][1:]]
        rows = port["shape"][0] if isinstance(port["shape"][0], int) else 2
        feeds[port["name"]] = normal(rows, *shape) if port["dtype"] == "float32" else np.ones([rows, *shape], int)
        if port["dtype"] == "object":
            feeds[port["name"]] = np.full([rows, *shape], "Rome")  # one of the pipelines' categories
    floats = [port["name"] for port in report["outputs"] if port["dtype"] == "float32"]
    if not floats:
        return {name: np.concatenate([x] * 3) for name, x in feeds.items()} | {"y": labels(6, 3)}, "auto"
    results = open_model(network.inference_model, floats, ONE_THREAD)(feeds)
    return {name: np.concatenate([x] * 4) for name, x in (feeds | results).items()}, "mse"


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_report_and_job_agree_on_a_real_export(name, plan):
    model = loadable(name)
    data, loss = data_for(model)
    try:
        plan(model, data, loss=loss)
        refusal = None
    except Refusal as error:
        refusal = error
    assert (refusal is None) == report_of(model)["trainable"] == ("forest" not in name), refusal


def test_a_model_that_fits_no_guessed_length_is_judged_by_its_nodes():
    def report(middle):
        nodes = f"f = Reshape(x, hundred) h = Gemm(f, front) {middle} y = Gemm(b, head)"
        return report_of(model_of(SCORES, nodes, "float[n, t] x", hundred=[0, 100], front=(100, 4)))

    assert report("b = Relu(h)")["trainable"]
    assert [node["name"] for node in report(DET)["unsupported"]] == ["odd"]


def test_a_model_that_unrolls_too_far_is_judged_by_its_nodes(monkeypatch):
    monkeypatch.setattr(trainability, "_MAX_TENSORS", 1)
    assert report_of(model_of(SCORES, LAYERS))["trainable"]
    assert not report_of(model_of(SCORES, f"h = Gemm(x, w) {DET} y = Gemm(b, head)"))["trainable"]


def test_a_data_shape_is_blamed_on_the_node_that_makes_it(plan):
    model = model_of(*REFUSED["a data shape between the layers"][:2])
    with refused("no_gradient", "node 'odd' (NonZero: the shape of its output depends on the data).") as refusal:
        plan(model)
    (remedy,) = refusal.value.remedies
    assert plan(model, **remedy.config).trained == ["head"]


def test_a_zero_gradient_is_blamed_on_its_node(plan):
    with refused("nothing_to_train", "'flat' (Round)") as refusal:
        plan(model_of(*REFUSED["rounded scores"][:2]))
    assert "freeze" not in refusal.value.detail


IMAGES = {"x": normal(8, 2, 8, 8), "y": labels(8, 3)}
FOLDED = "c = Conv(x, kernel, shift) r = Relu(c) p = GlobalAveragePool(r) h = Flatten(p)"
DEAD_ENDS = {
    "nothing after it": (model_of(SCORES, f"h = Gemm(x, w) {DET} y = Gemm(b, head)"), DATA, {"freeze": ["head"]}),
    "only a bias after it": (
        model_of(SCORES, f"h = Gemm(x, w) {DET} s = Gemm(b, head) y = Add(s, bias)"),
        DATA,
        {"freeze": ["head"]},
    ),
    "only a restored BatchNormalization": (
        model_of(SCORES, f"{FOLDED} {DET} y = Gemm(b, head)", "float[n, 2, 8, 8] x", kernel=(4, 2, 3, 3), shift=(4,)),
        IMAGES,
        {"freeze": ["head"], "batchnorm": {"restore_folded": True}},
    ),
}


@pytest.mark.parametrize(("model", "data", "config"), DEAD_ENDS.values(), ids=DEAD_ENDS)
def test_a_dead_end_advises_only_tasks_that_work(model, data, config, plan):
    with refused("no_gradient", "'odd'", "`evaluate` and `predict`") as refusal:
        plan(model, data, **config)
    assert refusal.value.remedies == []
    assert "recalibrate" not in refusal.value.detail
    assert "to `freeze`" not in refusal.value.detail
    for task in ("evaluate", "predict"):
        assert plan(model, data, task=task).config.task == task


def test_recalibration_is_offered_where_there_are_statistics(plan):
    nodes = f"g = Gemm(x, w) h = BatchNormalization(g, bn_scale, bn_bias, bn_mean, bn_var) {DET} y = Gemm(b, head)"
    model = model_of(SCORES, nodes, **norm_tensors("bn", 4))
    with refused("no_gradient", "`task: recalibrate`") as refusal:
        plan(model, freeze=["head"])
    (remedy,) = refusal.value.remedies
    assert plan(model, freeze=["head"], **remedy.config).updating


def test_a_larger_batch_is_not_advised_to_a_model_that_takes_none(plan):
    loop = """b (int64 i, bool go, float[1, 4] v) => (bool more, float[1, 4] t) {
        t = Tanh(v) top = ReduceMax<keepdims = 0>(t) more = IsNaN(top) }"""
    nodes = f"""row = Reshape(x, one_row) g = Loop<body = {loop}>("", yes, row)
        h = BatchNormalization(g, bn_scale, bn_bias, bn_mean, bn_var) y = Gemm(h, head)"""
    model = model_of("float[1, 3] y", nodes, "float[1, 4] x", yes=True, one_row=[1, 4], **norm_tensors("bn", 4))
    with refused("batch_too_small", "no larger batch") as refusal:
        plan(model)
    (remedy,) = refusal.value.remedies
    assert "head" in plan(model, **remedy.config).trained
