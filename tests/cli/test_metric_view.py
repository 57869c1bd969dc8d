import re
import subprocess
from pathlib import Path

import pytest

from app.cli.job_view import show_job, show_jobs
from app.cli.metric_view import Metrics
from onnxfit.client import Job
from onnxfit.objectives import scores
from onnxfit.objectives.metrics import Metric
from scripts.local_service import COMMAND
from tests.cli.conftest import environment
from tests.shared_service import API_KEY
from tests.stored_metrics import invent_metrics
from tests.support import mlp, mlp_data, save

RED = r"\x1b\[1;31m"
GREEN = r"\x1b\[1;32m"


@pytest.fixture(scope="module")
def invented(client, data_dir, tmp_path_factory):
    job = client.wait(client.submit(**save(tmp_path_factory.mktemp("invented"), mlp(), mlp_data(40))))
    invent_metrics(data_dir, job.id)
    return client.job(job)


def test_an_invented_metric_has_its_label_and_format(onnxfit, invented):
    shown = onnxfit("jobs", "show", invented.id).stdout
    assert re.search(r"validation wobble rate +12.5% +37.5%\n +validation ZQ score +0.25 +0.75\n", shown)
    assert "measured" not in shown
    assert re.search(rf"{invented.id} +succeeded +wobble rate 37.5%", onnxfit("jobs", "list").stdout)


def test_a_change_is_coloured_by_the_metrics_direction(invented, url):
    command = [COMMAND, "jobs", "show", invented.id, "--url", url, "--api-key", API_KEY]
    shown = subprocess.check_output(command, env=environment(FORCE_COLOR="1", NO_COLOR="", TERM="xterm"), text=True)
    assert re.search(rf"{RED} *37.5%", shown)
    assert re.search(rf"{GREEN} *0.75", shown)


def test_a_table_of_classes_takes_any_metric(invented, capsys):
    Metrics(invented).show_classes({"y": {"classes": [{"index": 0, "name": "cat", "support": 7, "wobble": 0.5}]}})
    assert capsys.readouterr().out.split() == ["Class", "Wobble", "Support", "cat", "50.0%", "7"]


def test_an_older_services_figures_are_plain_numbers(invented, capsys):
    older = Job.model_validate(invented.model_dump(exclude={"metric_definitions"}))
    show_jobs([older])
    assert "wobble 0.375" in capsys.readouterr().out
    show_job(older, [], None)
    assert re.search(r"validation wobble +0.125 +0.375", capsys.readouterr().out)


def test_no_front_end_names_a_metric():
    names = [metric.name for metric in vars(scores).values() if isinstance(metric, Metric)]
    pattern = re.compile(rf"\b(?:val_)?(?:{'|'.join(names)})\b")
    root = Path(__file__).parents[2]
    sources = [*root.glob("app/cli/*.py"), *root.glob("app/web/**/*.js"), *root.glob("onnxfit/client/*.py")]
    found = {(path.name, name) for path in sources for name in pattern.findall(path.read_text())}
    assert found == {("results.py", name) for name in ("val_accuracy", "val_mean_iou", "val_mean_absolute_error")}
