import pytest

from tests.support import mlp, mlp_data


@pytest.fixture(scope="module")
def preview(client):
    """The model has three classes, and the table's last column holds 1, 2 and 3."""
    rows = [",".join(map(str, [*x, 1 + index % 3])) for index, x in enumerate(mlp_data(30)["x"])]
    files = {"model": mlp().SerializeToString(), "dataset": "\n".join(["a,b,c,d,e,f,grade", *rows]).encode()}
    ids = {f"{kind}_id": client.post(f"/v1/{kind}s", files={"file": file}).json()["id"] for kind, file in files.items()}
    return lambda **config: client.post("/v1/jobs/preview", json=ids | {"config": config}).raise_for_status().json()


def test_a_preview_names_the_target_and_a_class_without_rows_and_makes_no_job(client, preview):
    jobs = [job["id"] for job in client.get("/v1/jobs").json()["data"]]
    found = preview(replace_head=True)
    assert (found["targets"], found["refusal"]) == ({"y": "grade"}, None)
    assert found["numbered_classes"] == {"count": 4, "absent": [0]}
    assert "target_guessed" in [warning["code"] for warning in found["warnings"]]
    assert [job["id"] for job in client.get("/v1/jobs").json()["data"]] == jobs


def test_an_evaluations_preview_has_the_classes_in_their_order(preview):
    found = preview(task="evaluate", data={"classes": [3, 1, 2]})
    assert (found["class_names"], found["numbered_classes"]) == (["3", "1", "2"], None)


def test_a_preview_holds_the_refusal_with_its_remedies(preview):
    refusal = preview()["refusal"]
    assert refusal["code"] == "label_out_of_range"
    assert refusal["remedies"]
