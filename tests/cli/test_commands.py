import json
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from app.cli.failures import ExitCode
from onnxfit.jobs.text_example import word_tokenizer
from tests.processes import free_port
from tests.shared_service import API_KEY
from tests.support import mlp

TRAIN = ("train", "model.onnx", "data.npz")


def test_training_shows_the_change_and_saves_to_a_new_folder(onnxfit):
    Path("model-trained").mkdir()
    shown = onnxfit(*TRAIN).stdout
    assert re.search(r"On 4 validation rows +Before +After\n +loss .*\n +accuracy +[\d.]+% +[\d.]+%", shown)
    assert "1 BatchNormalization layer." in shown and "model-trained-2/model.onnx" in shown
    onnx.checker.check_model("model-trained-2/model.onnx")


def test_json_is_all_there_is_on_stdout_and_flags_reach_the_job(onnxfit):
    flags = ["--epochs", 2, "--batch-size", 4, "--lr", 0.5, "--freeze", "body*", "--replace-head", "--target", "y"]
    flags += ["--head-lr", 0.25]
    flags += ["--micro-batch-size", 2]
    job = json.loads(onnxfit(*TRAIN, "-o", "out", "--json", "--set", "optimizer=sgd", *flags).stdout)
    config = job["config"]
    assert (config["epochs"], config["batch_size"], config["freeze"], config["replace_head"]) == (2, 4, ["body*"], True)
    assert (config["optimizer"]["name"], config["optimizer"]["lr"], config["data"]["target"]) == ("sgd", 0.5, "y")
    assert config["optimizer"]["head_lr"] == 0.25
    assert config["micro_batch_size"] == 2
    assert (job["status"], job["files"]["model.onnx"]) == ("succeeded", "out/model.onnx")


def test_results_are_replaced_only_by_force_and_inputs_never(onnxfit, client):
    original, jobs = Path("model.onnx").read_bytes(), len(list(client.jobs()))
    Path("out").mkdir()
    Path("out/report.json").write_text("mine")
    Path("same").symlink_to(".")
    assert "--force" in onnxfit(*TRAIN, "-o", "out", code=ExitCode.USAGE).stderr
    for command in ([*TRAIN, "-o", "same"], ["repair", "model.onnx", "-o", "./model.onnx"]):
        assert "its own input" in onnxfit(*command, "--force", code=ExitCode.USAGE).stderr
    assert (Path("model.onnx").read_bytes(), len(list(client.jobs()))) == (original, jobs)
    Path("out/ondevice.zip").write_text("stale")
    stderr = onnxfit("recalibrate", "model.onnx", "data.npz", "-o", "out", "--force").stderr
    assert "'out/ondevice.zip' is left from an earlier job" in stderr
    assert json.loads(Path("out/report.json").read_text())["config"]["task"] == "recalibrate"


@pytest.mark.parametrize(
    ("arguments", "exit_code", "code"),
    [
        (["train", "absent.onnx", "data.npz"], ExitCode.USAGE, "file_error"),
        (["train", "..", "data.npz"], ExitCode.USAGE, "invalid_file"),
        ([*TRAIN, "-o", "data.npz/out"], ExitCode.USAGE, "file_error"),
        ([*TRAIN, "--set", "epochs"], ExitCode.USAGE, "invalid_config"),
        ([*TRAIN, "--url", "", "--detach"], ExitCode.USAGE, "invalid_usage"),
        ([*TRAIN, "--api-key", "schlüssel"], ExitCode.USAGE, "invalid_api_key"),
        ([*TRAIN, "--set", "epocs=2"], ExitCode.REFUSED, "invalid_config"),
        (["inspect", "data.npz"], ExitCode.REFUSED, "invalid_model"),
        (["jobs", "show", "job_none"], ExitCode.REFUSED, "job_not_found"),
        (["jobs", "list", "--url", f"127.0.0.1:{free_port()}"], ExitCode.UNAVAILABLE, "unreachable"),
        (["jobs", "list", "--api-key", API_KEY.upper()], ExitCode.UNAUTHORIZED, "unauthorized"),
    ],
)
def test_each_failure_has_its_exit_code_and_one_message(onnxfit, arguments, exit_code, code):
    result = onnxfit(*arguments, "--json", code=exit_code)
    assert json.loads(result.stdout)["error"]["code"] == code
    assert re.fullmatch(r"Error: .*\n", result.stderr)
    assert sorted(path.name for path in Path().iterdir()) == ["data.npz", "model.onnx"]


def test_a_failed_job_says_why(onnxfit):
    settings = ["--lr", 1e9, "--epochs", 50, "--set", "optimizer.weight_decay=1e9"]
    assert re.match(r"Failed.*\n.*nan", onnxfit(*TRAIN, *settings, code=ExitCode.JOB_FAILED).stdout)


def test_a_cancelled_job_says_how_to_continue_it(onnxfit):
    job = onnxfit(*TRAIN, "--epochs", 1_000_000, "--detach").stdout.strip()
    assert json.loads(onnxfit("jobs", "cancel", job, "--json").stdout)["status"] == "cancelled"
    assert f"onnxfit jobs resume {job}" in onnxfit("jobs", "watch", job, code=ExitCode.JOB_CANCELLED).stderr
    listed = json.loads(onnxfit("jobs", "list", "--status", "cancelled", "--limit", 1, "--json").stdout)
    assert [entry["id"] for entry in listed] == [job]


def test_names_stay_text(onnxfit):
    name, spelled = "[/red]\x1b[2J:smile:\u202e", r"[/red]\x1b[2J:smile:\u202e"
    model = mlp()
    model.graph.node[1].name = name
    onnx.save(model, "model.onnx")
    job = json.loads(onnxfit(*TRAIN, "--name", name, "--json").stdout)["id"]
    for arguments in (["inspect", "model.onnx"], ["jobs", "list"], ["jobs", "show", job]):
        shown = onnxfit(*arguments).stdout
        assert spelled in shown and "\x1b" not in shown


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "app.cli", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not re.findall(r"\| +(httpx|pydantic|numpy|fastapi|celery|sqlalchemy)$", imports, re.MULTILINE)


def test_a_models_folder_names_the_result_and_its_files_are_listed(onnxfit):
    Path("tiny-v1.5/onnx").mkdir(parents=True)
    Path("model.onnx").rename("tiny-v1.5/onnx/model.onnx")
    word_tokenizer().save("words.json")
    Path("tiny-v1.5/config.json").write_text('{"n_positions": 77}')
    result = onnxfit("repair", "tiny-v1.5", "--tokenizer", "words.json")
    assert "Taking model.onnx, with config.json, tokenizer.json." in result.stderr
    assert "plain text of up to 77 tokens" in onnxfit("inspect", "tiny-v1.5-repaired.onnx").stdout
