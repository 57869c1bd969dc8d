import pytest

from app.cli.failures import UsageError
from app.cli.job_config import build_config, read_config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_a_config_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "c.json").write_bytes('{\r\n  "data": {"target": "Größe"}\r\n}\r\n'.encode(encoding))
    assert read_config(tmp_path / "c.json") == {"data": {"target": "Größe"}}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("[1]", "must hold an object"),
        ('{\r"epochs": 1,\r}', "line 2, column 12: .*comma"),
        ('{\n// why\n"epochs": 1}', "no comments"),
        ("```json\n{}\n```", "Markdown"),
        ('{"shuffle": False}', "true, false and null"),
        ("{“epochs”: 1}", "straight double quotes"),
        ('{"epochs": 1, "epochs": 2}', "appears twice"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_config_is_explained(tmp_path, text, words):
    (tmp_path / "c.json").write_bytes(text.encode())
    with pytest.raises(UsageError, match=words):
        read_config(tmp_path / "c.json")


def test_flags_override_set_and_set_overrides_the_file(tmp_path):
    (tmp_path / "c.json").write_text('{"epochs": 1, "seed": 1, "optimizer": {"lr": 1}, "schedule": "linear"}')
    assignments = [
        "epochs=2",
        "seed=2",
        "optimizer=sgd",
        "schedule.warmup_steps=5",
        "data.size=[8, 8]",
        "data.target=a=b",
    ]
    assert build_config(tmp_path / "c.json", assignments, {"epochs": 3, "seed": None}) == {
        "epochs": 3,
        "seed": 2,
        "optimizer": {"name": "sgd", "lr": 1},
        "schedule": {"name": "linear", "warmup_steps": 5},
        "data": {"size": [8, 8], "target": "a=b"},
    }


@pytest.mark.parametrize("assignments", [["=1"], ["a..b=1"], ["freeze=[a]"], ["epochs=1", "epochs.more=1"]])
def test_a_wrong_assignment_is_refused(assignments):
    with pytest.raises(UsageError):
        build_config(None, assignments, {})


@pytest.mark.parametrize(
    ("earlier", "flags", "expected"),
    [
        ([], {"lora": {}}, {}),
        (["lora.rank=4"], {"lora": {}, "lora.alpha": 2}, {"rank": 4, "alpha": 2}),
        (["lora=true"], {"lora.rank": 4}, {"rank": 4}),
    ],
)
def test_the_lora_flags_add_to_what_is_set(earlier, flags, expected):
    assert build_config(None, earlier, flags) == {"lora": expected}
