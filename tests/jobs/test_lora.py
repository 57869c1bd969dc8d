"""LoRA jobs, against finite differences on the model with its weights changed by hand."""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from safetensors import safe_open

from onnxfit.engines.portable import PortableEngine
from tests.support import (
    LR,
    changed,
    compiled,
    fit,
    make_model,
    mlp,
    mlp_data,
    normal,
    numeric_gradient,
    predict,
    refused,
    spec_of,
    tensors_of,
)

CONTRIB = ', "com.microsoft": 1'
ONLY_W = {"rank": 2, "alpha": 3, "targets": ["w"]}
SCALE = 1.5
BRANCHES = """y = If(flag) <then_branch = a () => (float[n, 4] p) { p = MatMul(x, w) },
    else_branch = b () => (float[n, 4] q) { m = MatMul(x, w) q = Neg(m) }>"""
# The nodes, a row's shape, the stored weight's shape, and whether that is [in, out].
LAYERS = {
    "matmul": ("y = MatMul(x, w)", (2, 3), (3, 4), True),
    "gemm": ("y = Gemm<transB=1, alpha=0.5>(x, w)", (3,), (4, 3), False),
    "gemm_on_columns": ("t = Transpose(x) y = Gemm<transA=1>(t, w)", (3,), (3, 4), True),
    "weight_on_the_left": ("y = MatMul(w, x)", (3, 2), (4, 3), False),
    "transposed": ("t = Transpose(w) c = Identity(t) y = MatMul(x, c)", (3,), (4, 3), False),
    "called_twice": ("h = MatMul(x, w) t = Tanh(h) y = MatMul(t, w)", (3,), (3, 3), True),
    "both_branches": (f"flag = Constant<value=bool {{1}}>() {BRANCHES}", (3,), (3, 4), True),
    "conv": ("y = Conv<strides=[2, 1], dilations=[1, 2], pads=[1, 0, 1, 2]>(x, w)", (2, 5, 5), (3, 2, 3, 2), False),
    "grouped_conv": ("y = Conv<group=2>(x, w)", (4, 5), (6, 2, 3), False),
}


def adapter_of(outcome):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "adapter"
        path.write_bytes(outcome.files["adapter.safetensors"])
        with safe_open(path, "numpy") as file:
            names = file.keys()
            return {name.removeprefix("base_model.model."): file.get_tensor(name) for name in names}, file.metadata()


def factors_of(outcome, module="w"):
    tensors, _ = adapter_of(outcome)
    return tensors[f"{module}.lora_A.weight"], tensors[f"{module}.lora_B.weight"]


def update_of(a, b, is_transposed):
    product = SCALE * np.einsum("or,r...->o...", b.reshape(len(b), -1), a)
    return product.T if is_transposed else product


def layer_model(nodes, row, tensors, dtype="float", **options):
    """The output's shape is left to a run."""
    model = make_model(f"g ({dtype}[n, {', '.join(map(str, row))}] x) => ({dtype} y) {{ {nodes} }}", tensors, **options)
    x = normal(6, *row).astype(np.float32 if dtype == "float" else dtype)
    shape = predict(model, x=x).shape
    kind = model.graph.output[0].type.tensor_type.elem_type
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", kind, ["n", *shape[1:]]))
    return model, {"x": x, "y": normal(*shape, seed=1)}


def two_steps(loss, a, b):
    """Plain SGD. A moves only in the second step, once B has left zero."""
    for _ in range(2):
        da = numeric_gradient(lambda value, b=b: loss(value, b), a)
        db = numeric_gradient(lambda value, a=a: loss(a, value), b)
        a, b = a - LR * da, b - LR * db
    return a, b


def assert_trained_as(loss, model, data, engine):
    """Return the job of two steps."""
    start, first_b = factors_of(fit(model, data, engine, lora=ONLY_W, loss="mse"))
    outcome = fit(model, data, engine, lora=ONLY_W, loss="mse", epochs=2)
    for actual, expected in zip(factors_of(outcome), two_steps(loss, start, np.zeros_like(first_b)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=2e-6)
    return outcome


def operators(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("name", LAYERS)
def test_an_update_follows_its_gradient_and_is_merged(name, engine):
    nodes, row, shape, is_transposed = LAYERS[name]
    model, data = layer_model(nodes, row, {"w": shape})
    w = tensors_of(model)["w"]
    reference = ReferenceEvaluator(make_model(f"g (double x, double w) => (double y) {{ {nodes} }}"))

    def loss(a, b):
        (y,) = reference.run(
            None, {"x": data["x"].astype(float), "w": w + update_of(a, b.astype(float), is_transposed)}
        )
        return np.mean((y - data["y"]) ** 2)

    outcome = assert_trained_as(loss, model, data, engine)

    np.testing.assert_allclose(outcome.tensors["w"], w + update_of(*factors_of(outcome), is_transposed), atol=1e-6)
    assert outcome.tensors.keys() == tensors_of(model).keys()
    assert operators(outcome.model) == operators(model)
    assert b"lora" not in outcome.files["model.onnx"]


def packed_model(bits=4, zeros=None, inputs=40, outputs=5, **attributes):
    """Return a MatMulNBits with a last block that is not full, its data, and its weight as [out, in]."""
    rng = np.random.default_rng(0)
    blocks = -(-inputs // 16)
    codes = rng.integers(2**bits, size=(outputs, blocks, 16))
    points = rng.integers(2**bits, size=(outputs, blocks)) if zeros else np.full((outputs, blocks), 2 ** (bits - 1))
    scales = rng.uniform(0.5, 1, (outputs, blocks)).astype(np.float32) / 2**bits

    def pack(values):
        flags = (values[..., None] >> np.arange(bits)) & 1
        return np.packbits(flags.reshape(*values.shape[:-1], -1), axis=-1, bitorder="little")

    tensors = {"w": pack(codes), "scales": scales.ravel(), "v": (inputs, inputs)}
    if zeros:
        tensors["zeros"] = pack(points).ravel() if zeros == "packed" else points.astype(np.float32).ravel()
    settings = {"K": inputs, "N": outputs, "bits": bits, "block_size": 16} | attributes
    product = f"com.microsoft.MatMulNBits<{', '.join(f'{key}={value}' for key, value in settings.items())}>"
    nodes = f"h = MatMul(x, v) y = {product}(h, w, scales{', zeros' if zeros else ''})"
    weight = ((codes - points[..., None]) * scales[..., None]).reshape(outputs, -1)[:, :inputs]
    return *layer_model(nodes, (inputs,), tensors, imports=CONTRIB), weight


@pytest.mark.parametrize("zeros", [None, "packed", "float"])
def test_a_packed_weight_passes_the_gradient_and_keeps_its_branch(zeros, engine):
    model, data, weight = packed_model(zeros=zeros)
    x, v = data["x"].astype(float), tensors_of(model)["v"]

    outcome = fit(model, data, engine, lora=ONLY_W | {"targets": ["v", "w"]}, loss="mse")

    (front_a, front_b), (a, b) = factors_of(outcome, "v"), factors_of(outcome)

    def outputs(front_b, b):
        return x @ (v + update_of(front_a, front_b, True)) @ (weight + update_of(a, b, False)).T

    gradient = numeric_gradient(lambda value: np.mean((outputs(value, 0 * b) - data["y"]) ** 2), 0 * front_b)
    np.testing.assert_allclose(front_b, -LR * gradient, rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(predict(outcome.model, x=data["x"]), outputs(front_b, b), rtol=1e-3, atol=1e-3)
    assert changed(model, outcome) == {"v"}
    assert "'w', as their weights are quantised" in outcome.warnings["lora_not_merged"]


def test_a_packed_product_that_rounds_its_input_passes_the_probe():
    model, data, _ = packed_model(accuracy_level=4)
    assert factors_of(fit(model, data, lora=ONLY_W, loss="mse"))[1].any()


def deep_model(kind, depth=4, width=128):
    nodes, tensors = [], {}
    for i in range(depth):
        if kind == "float16":
            tensors[f"w{i}"] = normal(width, width, seed=i, scale=0.1).astype(np.float16)
            nodes.append(f"c{i} = Cast<to=1>(w{i}) m{i} = MatMul(h{i}, c{i})")
        elif kind == "int8":
            tensors |= {f"w{i}": normal(width, width, seed=i, scale=20).astype(np.int8), f"s{i}": np.float32(0.005)}
            nodes.append(f"c{i} = DequantizeLinear(w{i}, s{i}) m{i} = MatMul(h{i}, c{i})")
        else:
            codes = np.random.default_rng(i).integers(256, size=(width, width // 32, 16), dtype=np.uint8)
            tensors |= {f"w{i}": codes, f"s{i}": np.full(width * width // 32, 0.02, np.float32)}
            settings = f"K={width}, N={width}, bits=4, block_size=32"
            nodes.append(f"m{i} = com.microsoft.MatMulNBits<{settings}>(h{i}, w{i}, s{i})")
        nodes.append(f"h{i + 1} = Tanh(m{i})")
    return layer_model(f"h0 = Identity(x) {' '.join(nodes)} y = Neg(h{depth})", (width,), tensors, imports=CONTRIB)


@pytest.mark.parametrize("kind", ["float16", "int8", "packed"])
def test_the_base_stays_in_its_type_and_is_widened_a_layer_at_a_time(kind, tmp_path):
    model, data = deep_model(kind)
    config = {"lora": {"targets": ["w*"]}, "loss": "mse", "optimizer": {"lr": 1e-3}, "validation_split": 0}
    setup, program = compiled(spec_of(tmp_path, model, data, config))

    graph = onnx.shape_inference.infer_shapes(PortableEngine.pass_graph(program)).graph
    sizes = {x.name: np.prod([dim.dim_value for dim in x.type.tensor_type.shape.dim]) for x in graph.value_info}
    last_read = {name: position for position, node in enumerate(graph.node) for name in node.input}
    lives = [(i, last_read[y]) for i, node in enumerate(graph.node) for y in node.output if sizes.get(y, 0) >= 128**2]
    assert max(sum(start <= i <= end for start, end in lives) for i in range(len(graph.node))) <= 2
    assert max(np.prod(constant.dims) for constant in graph.initializer) < 1000
    assert setup.tensors["w0"].dtype == tensors_of(model)["w0"].dtype


@pytest.mark.parametrize(("rate", "is_merged"), [(0.1, True), (1e-4, False)])
def test_a_float16_weight_takes_an_update_unless_rounding_loses_it(rate, is_merged, engine):
    w = normal(8, 4).astype(np.float16)
    model, data = layer_model("y = MatMul(x, w)", (8,), {"w": w}, "float16")

    outcome = fit(model, data, engine, lora=ONLY_W, loss="mse", optimizer={"name": "sgd", "lr": rate})

    a, b = factors_of(outcome)
    exact = w + update_of(a, b, True)
    np.testing.assert_allclose(predict(outcome.model, x=data["x"]), data["x"] @ exact, atol=1e-2)
    np.testing.assert_array_equal(outcome.tensors["w"], exact.astype(np.float16) if is_merged else w)
    assert ("lora_not_merged" in outcome.warnings) == ("w.lora_B.weight" in outcome.tensors) == (not is_merged)


def test_a_quantised_weight_keeps_its_codes_and_the_result_takes_another_update():
    codes = normal(3, 4, scale=30).astype(np.int8)
    tensors = {"w": codes, "scale": np.float32(0.02)}
    model, data = layer_model("d = DequantizeLinear(w, scale) y = MatMul(x, d)", (3,), tensors)

    first = fit(model, data, lora=ONLY_W, loss="mse")
    second = fit(first.model, data, lora=ONLY_W, loss="mse")

    weight = codes * 0.02 + update_of(*factors_of(first), True) + update_of(*factors_of(second, "w_2"), True)
    np.testing.assert_allclose(predict(second.model, x=data["x"]), data["x"] @ weight, atol=2e-2)
    assert changed(first.model, second) == changed(model, first) == set()
    assert second.metrics["loss"] < first.metrics["loss"]


def test_a_fused_attention_gets_an_update(engine):
    nodes = "y = com.microsoft.Attention<num_heads=1>(x, w, bias)"
    model, data = layer_model(nodes, (3, 2), {"w": (2, 6), "bias": (6,)}, imports=CONTRIB)
    w, bias = tensors_of(model)["w"], tensors_of(model)["bias"]

    def loss(a, b):
        q, k, v = np.split(data["x"] @ (w + update_of(a, b.astype(float), True)) + bias, 3, axis=-1)
        scores = np.exp(q @ k.swapaxes(1, 2) / np.sqrt(2))
        return np.mean((scores / scores.sum(-1, keepdims=True) @ v - data["y"]) ** 2)

    outcome = assert_trained_as(loss, model, data, engine)
    np.testing.assert_allclose(outcome.tensors["w"], w + update_of(*factors_of(outcome), True), atol=1e-6)


def test_by_default_a_classifier_trains_its_head_and_keeps_its_statistics():
    outcome = fit(mlp(), mlp_data(), lora=True)

    tensors, metadata = adapter_of(outcome)
    assert changed(mlp(), outcome) == {"body_w", "head_w", "head_b"}
    shapes = {"body_w.lora_A.weight": (8, 6), "body_w.lora_B.weight": (5, 8), "head_w": (5, 3), "head_b": (3,)}
    assert {name: array.shape for name, array in tensors.items()} == shapes
    assert (metadata["rank"], metadata["alpha"], json.loads(metadata["weights"])) == ("8", "16", {"body_w": "body_w"})
    assert 0.9 < np.abs(tensors["body_w.lora_A.weight"]).max() * np.sqrt(6) <= 1


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"lora": {"targets": ["head"]}}, {"head_w"}),
        ({"lora": True, "freeze": ["head"]}, {"body_w"}),
        ({"lora": True, "train_only": ["body_b"]}, {"body_w", "body_b"}),
        ({"lora": {"targets": ["*_w"]}, "freeze": ["body"]}, {"head_w"}),
        ({"lora": {"targets": ["body"]}, "batchnorm": {"mode": "train"}}, {"body_w", "bn_mean", "bn_var"}),
    ],
)
def test_the_globs_choose_what_changes(config, expected):
    assert changed(mlp(), fit(mlp(), mlp_data(), **config)) == expected


def language_model(head, tokens=20):
    text = f"""g (int64[n, 4] x) => (float[n, 4, {tokens}] y) {{
        e = Gather(table, x)
        ["/block/fc/MatMul"] m = MatMul(e, val_3)
        p = Gather(positions, x)
        h = Sum(e, m, p)
        {head}
    }}"""
    tensors = {"table": (tokens, 5), "positions": (30, 5), "val_3": (5, 5)}
    model = make_model(text, tensors | ({"out": (5, tokens)} if "out" in head else {}))
    return model, {"x": np.arange(24).reshape(6, 4) % tokens, "y": normal(6, 4, tokens)}


TIED_HEAD = "t = Transpose(table) [head] y = MatMul(h, t)"


@pytest.mark.parametrize("head", [TIED_HEAD, "y = MatMul(h, out)"])
def test_the_layer_that_gives_tokens_stays_frozen(head):
    model, data = language_model(head)
    outcome = fit(model, data, lora=True, loss="mse")
    assert changed(model, outcome) == {"val_3"}
    assert set(adapter_of(outcome)[0]) == {"block.fc.lora_A.weight", "block.fc.lora_B.weight"}


def test_an_update_of_a_tied_head_leaves_the_embedding_alone():
    model, data = language_model(TIED_HEAD)
    table, inner = tensors_of(model)["table"], tensors_of(model)["val_3"]

    outcome = fit(model, data, lora=ONLY_W | {"targets": ["head"]}, loss="mse")

    hidden = table[data["x"]] @ (np.eye(5) + inner) + tensors_of(model)["positions"][data["x"]]
    expected = hidden @ (table + update_of(*factors_of(outcome, "table"), False)).T
    np.testing.assert_allclose(predict(outcome.model, x=data["x"]), expected, atol=1e-5)
    assert "other nodes read" in outcome.warnings["lora_not_merged"]


def test_the_last_layer_of_a_bare_encoder_is_no_head():
    model, data = layer_model("m = MatMul(x, w) y = Add(x, m)", (3,), {"w": (3, 3)})
    assert set(adapter_of(fit(model, data, lora=True, loss="mse"))[0]) == {"w.lora_A.weight", "w.lora_B.weight"}


def test_a_layer_without_a_name_goes_by_that_of_its_bias():
    model, data = layer_model("m = MatMul(x, w) y = Add(m, b)", (3,), {"w": (3, 4), "b": (4,)})
    model.graph.initializer[1].name = model.graph.node[1].input[1] = "encoder.fc.bias"
    assert factors_of(fit(model, data, lora=ONLY_W, loss="mse"), "encoder.fc")[0].shape == (2, 3)


def test_a_layer_that_takes_no_update_is_named():
    nodes = "h = Conv(x, w) u = ConvTranspose(h, up) y = Conv(u, last)"
    model, data = layer_model(nodes, (2, 5), {"w": (3, 2, 2), "up": (3, 3, 2), "last": (2, 3, 1)})
    outcome = fit(model, data, lora=True, loss="mse")
    assert changed(model, outcome) == {"w", "last"}
    assert "'up' get no LoRA update" in outcome.warnings["weights_not_trained"]


def test_a_new_head_has_its_own_rate_and_the_seed_decides_the_start():
    config = {"lora": True, "replace_head": True, "optimizer": {"lr": 1e-3, "head_lr": 0.05}}
    outcomes = [fit(mlp(), mlp_data(), seed=seed, **config) for seed in (0, 0, 1)]

    tensors, _ = adapter_of(outcomes[0])
    # AdamW's first step moves each value by its rate.
    np.testing.assert_allclose(np.abs(tensors["body_w.lora_B.weight"]), 1e-3, rtol=1e-2)
    (bias,) = (array for array in tensors.values() if array.ndim == 1)
    np.testing.assert_allclose(np.abs(bias), 0.05, rtol=1e-2)
    same, again, other = (factors_of(outcome, "body_w")[0] for outcome in outcomes)
    assert np.array_equal(same, again) and not np.allclose(same, other)


def test_the_default_rate_falls_with_alpha_and_a_new_head_does_not_follow_it(monkeypatch):
    monkeypatch.setattr("onnxfit.training.rates.choice.affordable_steps", lambda *_: 0)  # as for a large job
    config = {"replace_head": True, "optimizer": "adamw", "batch_size": 32}
    usual, strong = (
        fit(mlp(), mlp_data(32), lora={"alpha": alpha}, **config).report["config"]["optimizer"] for alpha in (16, 144)
    )
    assert (usual["lr"], strong["lr"]) == (3e-3, 1e-3)
    assert usual["head_lr"] == strong["head_lr"] > usual["lr"]


def test_a_resumed_job_ends_where_an_unbroken_one_does(engine):
    config = {"lora": True, "optimizer": {"lr": 0.01}}
    first = fit(mlp(), mlp_data(), engine, epochs=1, **config)
    resumed = fit(mlp(), mlp_data(), engine, resume=first, epochs=3, **config)
    assert len(resumed.points) == 2
    assert resumed.files["model.onnx"] == fit(mlp(), mlp_data(), engine, epochs=3, **config).files["model.onnx"]


def test_the_freeze_that_is_offered_gets_past_a_node_without_a_gradient():
    nodes = "h = MatMul(x, front) d = Det(h) u = Unsqueeze(d, axes) m = MatMul(u, w) y = MatMul(m, last)"
    tensors = {"front": (2, 2), "axes": np.array([1]), "w": (1, 3), "last": (3, 2)}
    model, data = layer_model(nodes, (2, 2), tensors)
    with refused("no_gradient", "Det") as caught:
        fit(model, data, lora=True, loss="mse")
    assert changed(model, fit(model, data, lora=True, loss="mse", **caught.value.remedies[0].config)) == {"w", "last"}


@pytest.mark.parametrize(
    ("config", "code", "words"),
    [
        ({"lora": {"targets": ["body", "q_proj"]}}, "unmatched_glob", ["`lora.targets`", "'q_proj'", "'body_w'"]),
        ({"lora": {"targets": ["bn"]}}, "unmatched_glob", ["no dense layer"]),
        ({"lora": True, "freeze": ["nothing"]}, "unmatched_glob", ["`freeze`"]),
        ({"lora": True, "freeze": ["body"]}, "nothing_to_train", ["`lora` finds no layer"]),
        ({"lora": True, "batchnorm": {"restore_folded": True}}, "invalid_config", ["restore_folded"]),
        ({"lora": {"rank": 0}}, "invalid_config", ["lora.rank"]),
    ],
)
def test_a_config_that_cannot_work_is_refused(config, code, words):
    with refused(code, *words):
        fit(mlp(), mlp_data(), **config)
