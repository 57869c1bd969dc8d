"""What a person does on the form."""

import json
from functools import cache

import numpy as np

from tests.data.files import written
from tests.support import mlp, mlp_data
from tests.web.steps import field, press

JSON_BOX = "All settings, as JSON"
_DROP = """(zone, files) => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of Object.entries(files)) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def drop(zone, files):
    zone.evaluate(_DROP, {name: list(content) for name, content in files.items()})


def graded_table():
    """No name tells its target. The first column holds classes from 1, and the last those from 0."""
    rows = [",".join(map(str, [1 + i // 2 % 3, *x[:5], i % 3])) for i, x in enumerate(mlp_data(30)["x"])]
    return "\n".join(["kind,a,b,c,d,e,grade", *rows]).encode()


@cache
def _upload(client, name):
    kind, filename, content = {
        "mlp": ("models", "mlp.onnx", mlp().SerializeToString()),
        "arrays": ("datasets", "arrays.npz", written(lambda buffer: np.savez(buffer, **mlp_data(40)))),
        "table": ("datasets", "table.csv", graded_table()),
    }[name]
    return client.post(f"/v1/{kind}", files={"file": (filename, content)}).raise_for_status().json()["id"]


def open_form(page, client, dataset="arrays", more=""):
    """Opens it with uploads that all tests share."""
    page.goto(f"/#/?model={_upload(client, 'mlp')}&dataset={_upload(client, dataset)}{more}")


def shown_config(page):
    return json.loads(field(page, JSON_BOX).input_value() or "{}")


def started(page, button="Start the job"):
    """Presses the button, and returns the job or the sweep."""
    with page.expect_response(lambda response: response.status == 202, timeout=60_000) as answer:
        press(page, button)
    page.wait_for_url(f"**/{answer.value.json()['id']}")
    return answer.value.json()
