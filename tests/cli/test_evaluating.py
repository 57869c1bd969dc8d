"""`onnxfit evaluate` and `onnxfit predict`."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import onnx

from app.cli.failures import ExitCode
from tests.support import linear, make_model, mlp, mlp_data, normal, predict, save

FILES = ("model.onnx", "data.npz")


def own_answers():
    return predict(mlp(), x=mlp_data(40)["x"]).argmax(axis=1)


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_evaluating_prints_the_figures_by_class_and_saves_nothing(onnxfit):
    truth = mlp_data(40)["y"]
    is_right = own_answers() == truth
    result = onnxfit("evaluate", *FILES)
    assert re.search(rf"On 40 rows\n +loss +[\d.]+\n +accuracy +{is_right.mean():.1%}", result.stdout)
    assert re.search(r"Class +Precision +Recall +F1 +Support", result.stdout)
    for label in range(3):
        of_class = is_right[truth == label]
        assert re.search(rf"\n +{label} +[\d.]+% +{of_class.mean():.1%} +[\d.]+% +{len(of_class)}\n", result.stdout)
    assert names_in(".") == ["data.npz", "model.onnx"]

    job = re.search(r"To get the report: onnxfit jobs download (\w+)", result.stderr)[1]
    assert re.search(r"evaluate, batches of 32.*Support", onnxfit("jobs", "show", job).stdout, re.S)
    assert re.search(rf"{job} +succeeded +accuracy {is_right.mean():.1%}", onnxfit("jobs", "list").stdout)


def test_a_report_may_be_saved_beside_its_model(onnxfit):
    result = onnxfit("evaluate", *FILES, "-o", ".", "--json")
    job = json.loads(result.stdout)
    assert job["files"] == {"report.json": "report.json"}
    assert json.loads(Path("report.json").read_text())["metrics"]["after"]["loss"] == job["metrics"]["loss"]
    assert "earlier job" not in result.stderr
    assert "--force" in onnxfit("evaluate", *FILES, "-o", ".", code=ExitCode.USAGE).stderr


def test_a_long_table_of_classes_is_cut(onnxfit):
    save(Path(), linear(4, 35), {"x": normal(35, 4), "y": np.arange(35)})
    shown = onnxfit("evaluate", *FILES).stdout
    assert re.search(r"\n +29 .*\n +report.json has all 35 classes", shown)


def test_predictions_go_to_a_new_folder(onnxfit):
    shown = onnxfit("predict", *FILES).stdout
    assert "Predicted 40 rows." in shown
    assert names_in("model-predictions") == ["predictions.csv", "report.json"]
    with Path("model-predictions/predictions.csv").open() as file:
        assert [int(row["prediction"]) for row in csv.DictReader(file)] == own_answers().tolist()
    assert "40 predictions" in onnxfit("jobs", "list", "--limit", 1).stdout


def test_predictions_of_an_earlier_job_are_in_the_way_or_pointed_out(onnxfit):
    onnx.save(make_model("m (float[n, 2, 3] x) => (float[n, 2, 3] y) { y = Neg(x) }", {}), "model.onnx")
    np.savez("data", x=normal(5, 2, 3))
    Path("out").mkdir()
    Path("out/predictions.csv").write_text("stale")
    assert "--force" in onnxfit("predict", *FILES, "-o", "out", code=ExitCode.USAGE).stderr
    assert "'out/predictions.csv' is left from" in onnxfit("predict", *FILES, "-o", "out", "--force").stderr
    np.testing.assert_array_equal(np.load("out/predictions.npz")["y"], -np.load("data.npz")["x"])
