"""The form merges a remedy into its settings as the API's manual says."""

from onnxfit.config.job import parse_config
from tests.objectives.test_advice import merged

APPLY = """async ([config, change]) => {
    const { SettingsForm } = await import("/static/new/settings.js");
    const { configSchema } = await import("/static/new/schema.js");
    const form = new SettingsForm(await configSchema());
    form.restore({ config });
    form.applyRemedy({ config: change });
    return JSON.parse(form.json.value);
}"""
CHANGES = {
    "names with dots": (
        {"data": {"constants": {"past.0": 1}}},
        {"data": {"constants": {"past.1": 0}, "batch_axes": {"input.1": 1, "y.0": None}}},
    ),
    "another form of loss": ({"loss": "mse"}, {"loss": {"y.0": {"ignore_index": -1}, "value": "mse"}}),
    "layers": ({"batchnorm": {"layers": {"a.*": "train"}}}, {"batchnorm": {"layers": {"a.*": "frozen"}}}),
    "no validation": ({"early_stopping": {"patience": 2}}, {"validation_split": 0, "early_stopping": None}),
    "no augmenting": ({"data": {"augment": {"flip": True}}}, {"data": {"augment": False}}),
    "no scaling": ({"data": {"mean": [1, 2], "std": 3}}, {"data": {"divide_by": 1, "mean": None, "std": None}}),
    "classes that are numbers": ({"data": {"classes": ["a", "b"]}}, {"data": {"classes": [1, 2]}}),
    "globs": ({"freeze": ["a"], "train_only": ["b"]}, {"freeze": ["a", "x[0,1]"], "train_only": None}),
    "a column's position": ({"data": {"target": "label"}}, {"data": {"target": "0", "header": False, "decimal": ","}}),
}


def test_the_form_merges_as_the_api_does(page):
    page.goto("/")
    for name, (config, change) in CHANGES.items():
        assert parse_config(page.evaluate(APPLY, [config, change])) == parse_config(merged(config, change)), name
