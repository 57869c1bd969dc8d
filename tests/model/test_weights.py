"""Large tensors are mapped once, never copied, and written back exactly."""

import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnxfit.core.errors import Fault
from onnxfit.core.uploads import ModelFiles
from onnxfit.jobs.model_report import describe_model
from onnxfit.model.export import read_tensors, stored_tensors, write_model
from onnxfit.model.network import Network
from onnxfit.model.reference import confirm
from tests.support import make_model, normal, refused, tensors_of

FORMS = ["single", "typed", "constants", "sidecar", "zip"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def chain(layers, width, dtype=np.float32):
    """Its Dropout makes the report run a probe."""
    kind = "float16" if dtype == np.float16 else "float"
    nodes = " ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(layers))
    text = f"m ({kind}[n, {width}] h0) => ({kind}[n, {width}] y) {{ {nodes} y = Dropout(h{layers}) }}"
    weight = normal(width, width, scale=width**-0.5).astype(dtype)
    return make_model(text, {f"w{i}": np.roll(weight, i, axis=0) for i in range(layers)})


def upload(model, folder, form="single"):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    path = folder / "m.onnx"
    scratch = folder / "scratch"
    scratch.mkdir()
    if form == "typed":
        for tensor in model.graph.initializer:
            array = onnx.numpy_helper.to_array(tensor)
            tensor.CopyFrom(onnx.helper.make_tensor(tensor.name, tensor.data_type, array.shape, array))
    if form == "constants":
        for tensor in model.graph.initializer:
            model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
        del model.graph.initializer[:]
    onnx.save(model, path, save_as_external_data=form in ("sidecar", "zip"), location="m.data", size_threshold=0)
    if form == "zip":
        with zipfile.ZipFile(folder / "m.zip", "w") as archive:
            archive.write(path, "m.onnx")
            archive.write(folder / "m.data", "m.data")
        return ModelFiles(folder / "m.zip", scratch=scratch)
    return ModelFiles(path, folder / "m.data" if form == "sidecar" else None, scratch=scratch)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_weights_are_aligned_read_only_views_and_leave_no_file(tmp_path, form, dtype):
    model = chain(3, 33, dtype)
    files = upload(model, tmp_path, form)
    network = Network.load(files)
    expected = tensors_of(model)
    in_upload = stored_tensors(network.upload, expected)
    for name, array in stored_tensors(network.inference_model, expected).items():
        np.testing.assert_array_equal(array, expected[name], strict=True)
        assert array.ctypes.data % 64 == 0
        assert not array.flags.writeable
        assert np.shares_memory(array, in_upload[name])
        assert np.shares_memory(array, read_tensors(network.model, [name])[name]) == (dtype == np.float32)
    assert describe_model(network)["warnings"] == []
    assert list(files.scratch.iterdir()) == []


@on_linux
def test_all_tensors_share_one_file_descriptor(tmp_path):
    files = upload(chain(40, 33), tmp_path)
    before = len(list(Path("/proc/self/fd").iterdir()))
    arrays = read_tensors(Network.load(files).model, [f"w{i}" for i in range(40)])
    assert all(array.any() for array in arrays.values())
    assert len(list(Path("/proc/self/fd").iterdir())) <= before + 1


@pytest.mark.parametrize("form", FORMS)
def test_the_written_file_is_whole_and_canonical(tmp_path, form):
    model = chain(3, 33)
    network = Network.load(upload(model, tmp_path, form))
    new = normal(33, 33, seed=5).T
    assert write_model(network.inference_model, {"w1": new, "absent": new}, tmp_path / "out.onnx") == []
    data = (tmp_path / "out.onnx").read_bytes()
    written = onnx.ModelProto.FromString(data)
    assert written.SerializeToString() == data
    onnx.checker.check_model(written, full_check=True)
    np.testing.assert_equal(tensors_of(written), tensors_of(model) | {"w1": new})
    assert len(written.graph.initializer) == (0 if form == "constants" else 3)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.int4, np.int8, np.bool_, np.float64])
def test_a_large_tensor_of_any_type_is_written_as_it_came(tmp_path, dtype):
    table = np.random.default_rng(0).integers(0, 7, (33, 35)).astype(dtype)
    text = "m (float[35] x) => (float[33, 35] y) { c = Cast<to = 1>(table) y = Add(x, c) }"
    model = make_model(text, {"table": table}, opset=21, ir_version=10)
    write_model(Network.load(upload(model, tmp_path)).model, {}, tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.initializer == model.graph.initializer


def test_a_report_does_not_change_what_is_written(tmp_path):
    model = chain(1, 33)
    model.graph.initializer[0].ClearField("name")
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w0"], value=model.graph.initializer.pop()))
    network = Network.load(upload(model, tmp_path))
    write_model(network.inference_model, {}, tmp_path / "before.onnx")
    describe_model(network)
    write_model(network.inference_model, {}, tmp_path / "after.onnx")
    assert (tmp_path / "before.onnx").read_bytes() == (tmp_path / "after.onnx").read_bytes()


def test_weights_in_subgraphs_and_functions_are_probed_and_written(tmp_path):
    text = """m (float[n, 40] x, bool switch) => (float[n, 40] y) {
        y = If(switch)<
            then_branch = a () => (float[n, 40] p) { p = MatMul(x, inner) },
            else_branch = b () => (float[n, 40] q) { q = local.Dense(x) }
        >
    }
    <domain: "local", opset_import: ["": 17]>
    Dense (a) => (z) { w = Constant<value = float[1] {0}>() z = MatMul(a, w) }"""
    model = make_model(text, imports=', "local": 1')
    weights = {True: normal(40, 40), False: normal(40, 40, seed=1)}
    model.graph.node[0].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(weights[True], "inner"))
    model.functions[0].node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(weights[False]))
    network = Network.load(upload(model, tmp_path))
    write_model(network.model, {}, tmp_path / "out.onnx")
    written = onnx.reference.ReferenceEvaluator(str(tmp_path / "out.onnx"))
    for switch, weight in weights.items():
        feeds = {"x": np.eye(40, dtype=np.float32), "switch": np.array(switch)}
        np.testing.assert_array_equal(written.run(None, feeds)[0], weight)
        assert confirm(network.model, feeds, {"y": weight}, "It") == []
        with pytest.raises(Fault):
            confirm(network.model, feeds, {"y": -weight}, "It")


def test_a_location_in_a_functions_default_is_never_opened(tmp_path, monkeypatch):
    text = """m (float[1] x) => (float[1] y) { y = local.Shift(x) }
    <domain: "local", opset_import: ["": 17]>
    Shift <by: tensor = float[1] {0}> (a) => (z) { c = Constant<value: tensor = @by>() z = Add(a, c) }"""
    model = make_model(text, imports=', "local": 1')
    default = model.functions[0].attribute_proto[0].t
    default.ClearField("float_data")
    default.data_location = onnx.TensorProto.EXTERNAL
    default.external_data.add(key="location", value="nearby")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nearby").write_bytes(bytes(4))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with refused("missing_model_data", "nearby"):
        Network.load(ModelFiles(tmp_path / "m.onnx"))


@pytest.mark.parametrize("data", [b"", bytes(33 * 33 * 4 - 4), None])
def test_a_large_tensor_without_its_data_is_refused(tmp_path, data):
    model = chain(1, 33)
    model.graph.initializer[0].ClearField("raw_data")
    if data is not None:
        model.graph.initializer[0].raw_data = data
    with refused("invalid_model", "'w0'") as caught:
        Network.load(upload(model, tmp_path))
    assert caught.value.upload == "model"


def test_trained_tensors_are_converted_one_at_a_time(tmp_path):
    network = Network.load(upload(chain(8, 1024, np.float16), tmp_path))
    trained = {f"w{i}": np.full((1024, 1024), 1e6 * i, np.float32) for i in range(8)}
    tracemalloc.start()
    (notice,) = write_model(network.model, trained, tmp_path / "out.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * 1024 * 1024 * 2
    assert notice.code == "values_clipped"
    written = tensors_of(onnx.load(tmp_path / "out.onnx"))
    assert (written["w0"] == 0).all()
    assert (written["w7"] == 65504).all()


MEASURE = """
import re, sys
from pathlib import Path
from onnxfit.core.uploads import ModelFiles
from onnxfit.jobs.model_report import describe_model
from onnxfit.model.export import write_model
from onnxfit.model.network import Network

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024

path = Path(sys.argv[1])
start = peak()
network = Network.load(ModelFiles(path))
assert describe_model(network)["warnings"] == []
write_model(network.inference_model, {}, path.with_name("out.onnx"))
print((peak() - start) / path.stat().st_size)
"""


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize(("layers", "width", "form"), [(1, 3072, "single"), (144, 256, "constants")])
def test_loading_reporting_and_writing_peak_at_twice_the_model(tmp_path, layers, width, form):
    files = upload(chain(layers, width), tmp_path, form)
    output = subprocess.run([sys.executable, "-c", MEASURE, files.model], capture_output=True, text=True, check=True)
    assert float(output.stdout) < 2.3
