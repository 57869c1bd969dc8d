import itertools
import json
import zipfile
from io import BytesIO

import numpy as np
import pytest

from onnxfit.engines.checkpoint import read_checkpoint, write_checkpoint
from tests.conftest import ENGINES
from tests.support import compiled, fit, mlp, mlp_data, spec_of, stepped, tensors_of

OPTIMIZERS = {"adamw": {"name": "adamw", "lr": 0.01}, "sgd": {"name": "sgd", "lr": 0.05, "momentum": 0.9}}
# The bias in front of a norm has no true gradient, and AdamW would blow its rounding noise up to a full step.
JOB = {"freeze": ["body_b"], "clip_grad_norm": 1.0}
each_optimizer = pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)


@pytest.mark.ondevice
@each_optimizer
def test_both_engines_give_the_same_numbers(optimizer):
    config = JOB | {"optimizer": optimizer, "epochs": 4, "batch_size": 8, "shuffle": True, "validation_split": 0.2}
    first, second = (fit(mlp(), mlp_data(), name, **config) for name in ("ondevice", "portable"))
    assert first.metrics == pytest.approx(second.metrics, abs=1e-5)
    assert first.state.tensors.keys() == second.state.tensors.keys()
    for name, value in first.state.tensors.items():
        np.testing.assert_allclose(value, second.state.tensors[name], atol=1e-5)


@each_optimizer
@pytest.mark.parametrize(("first", "second"), list(itertools.product(ENGINES, repeat=2)))
def test_a_checkpoint_carries_on_where_it_was_saved(first, second, optimizer, tmp_path):
    setup, program = compiled(spec_of(tmp_path, mlp(), mlp_data(), JOB | {"optimizer": optimizer}))
    write_checkpoint(stepped(first, setup, program, tmp_path, 3, rate=0.01), tmp_path / "checkpoint")
    resumed = stepped(second, setup, program, tmp_path, 3, read_checkpoint(tmp_path / "checkpoint"), rate=0.01)
    straight = stepped(first, setup, program, tmp_path, 6, rate=0.01)
    assert resumed.step == 6
    for name, value in straight.tensors.items():
        np.testing.assert_allclose(resumed.tensors[name], value, rtol=0, atol=0 if first == second else 1e-5)


@pytest.mark.ondevice
@each_optimizer
def test_onnxruntime_training_opens_the_checkpoint_and_trains_on(engine, optimizer, tmp_path):
    """Through the runtime alone: the next step from the bundle is the one that a longer job takes."""
    from onnxruntime.capi import _pybind_state as ort

    data, config = mlp_data(), JOB | {"optimizer": optimizer}
    outcome, longer = fit(mlp(), data, engine, epochs=3, **config), fit(mlp(), data, engine, epochs=4, **config)
    zipfile.ZipFile(BytesIO(outcome.files["ondevice.zip"])).extractall(tmp_path)
    assert (tmp_path / "checkpoint").read_bytes() == outcome.files["checkpoint"]

    state = ort.load_checkpoint(str(tmp_path / "checkpoint"))
    assert state.get_property("step") == 3
    for name in ("bn_mean", "bn_var"):
        statistic = state.get_parameter(name)
        assert not statistic.requires_grad
        np.testing.assert_array_equal(statistic.data.numpy(), outcome.tensors[name])
        assert not np.allclose(statistic.data.numpy(), tensors_of(mlp())[name])

    manifest = json.loads((tmp_path / "manifest.json").read_text())
    device, options = ort.OrtDevice(ort.OrtDevice.cpu(), ort.OrtDevice.default_memory(), 0), ort.SessionOptions()
    training, evaluation, update = (str(tmp_path / f"{name}_model.onnx") for name in ("training", "eval", "optimizer"))
    module, stepper = (
        ort.Module(training, state, evaluation, device, options),
        ort.Optimizer(update, state, device, options),
    )
    batch = [data[entry["name"].removeprefix("target/")].astype(entry["dtype"]) for entry in manifest["inputs"]]
    losses, evaluated = ort.OrtValueVector(), ort.OrtValueVector()
    stepper.set_learning_rate(manifest["learning_rate"])
    module.train_step(batch, losses)
    stepper.optimizer_step()
    module.eval_step(batch, evaluated)

    assert len(losses) == 1
    assert losses[0].numpy() == pytest.approx(longer.points[-1]["loss"], rel=1e-5)
    assert evaluated[0].numpy() == pytest.approx(longer.report["metrics"]["after"]["loss"], rel=1e-5)
    for name, value in longer.tensors.items():
        np.testing.assert_allclose(state.get_parameter(name).data.numpy(), value, atol=1e-5)
