import json
import re
from pathlib import Path

import pytest

from app.cli.failures import ExitCode, UsageError
from app.cli.grid import build_grid

SWEEP = ("sweep", "model.onnx", "data.npz")


@pytest.mark.parametrize(
    ("axis", "grid"),
    [
        ("lr=1e-3, 0.01", {"optimizer.lr": [0.001, 0.01]}),
        ("batch-size=[16,32]", {"batch_size": [16, 32]}),
        ("optimizer=sgd,adamw", {"optimizer": ["sgd", "adamw"]}),
        ("clip_grad_norm=null,1", {"clip_grad_norm": [None, 1]}),
        ('freeze=[],["a,b", "c*"]', {"freeze": [[], ["a,b", "c*"]]}),
        ('data.target=2nd,true_y,"a,b"', {"data.target": ["2nd", "true_y", "a,b"]}),
    ],
)
def test_a_grid_is_read_as_it_is_typed(axis, grid):
    assert build_grid([axis]) == grid


@pytest.mark.parametrize("axes", [[], ["lr"], ["lr=1,,2"], ["lr=1,"], ["freeze=[a],[b]"], ["lr=1", "optimizer.lr=2"]])
def test_a_grid_that_cannot_be_read_is_refused(axes):
    with pytest.raises(UsageError, match="--grid"):
        build_grid(axes)


def test_a_sweep_ranks_its_jobs_and_saves_the_best(onnxfit):
    flags = ["--validation", "data.npz", "--epochs", 20, "-o", "best"]
    shown = onnxfit(*SWEEP, "--grid", "lr=0,1e9,0.05", *flags).stdout
    rows = re.findall(r"^  ([12 ])  (\S+) .* (job_\w+) *(\w*)$", shown, re.M)
    assert [(rank, rate, remark) for rank, rate, _, remark in rows] == [
        ("1", "0.05", ""),
        ("2", "0", ""),
        (" ", "1e+09", "failed"),
    ]
    assert f"The best is {rows[0][2]}" in shown
    assert json.loads(Path("best/report.json").read_text())["config"]["optimizer"]["lr"] == 0.05

    sweep_id = shown.split()[0]
    assert re.search(rf"{sweep_id} +succeeded +2 succeeded, 1 failed", onnxfit("sweeps", "list").stdout)
    watched = json.loads(onnxfit("sweeps", "watch", sweep_id, "-o", "again", "--json").stdout)
    assert [job["id"] for job in watched["jobs"]] == [row[2] for row in rows]
    assert Path(watched["files"]["model.onnx"]).read_bytes() == Path("best/model.onnx").read_bytes()

    assert "trained longer" not in shown
    onnxfit("jobs", "resume", rows[1][2], "--epochs", 21)
    longer = f"{rows[1][2]} was trained longer: its model is from epoch 21, not 20."
    assert longer in onnxfit("sweeps", "watch", sweep_id).stdout

    onnxfit("jobs", "delete", rows[1][2])
    assert re.search(r"1 +optimizer.lr=0.05 ", onnxfit("sweeps", "show", sweep_id).stdout)
    onnxfit("sweeps", "delete", sweep_id)
    onnxfit("jobs", "show", rows[0][2], code=ExitCode.REFUSED)


def test_a_cancelled_sweep_has_its_exit_code(onnxfit):
    sweep_id = onnxfit(*SWEEP, "--grid", "seed=1,2", "--epochs", 1_000_000, "--detach").stdout.strip()
    assert "cancelled (2 cancelled)" in onnxfit("sweeps", "cancel", sweep_id).stdout
    assert "No job is named the best" in onnxfit("sweeps", "watch", sweep_id, code=ExitCode.JOB_CANCELLED).stdout
