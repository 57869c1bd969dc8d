"""Fits scikit-learn estimators to made-up rows of 5 features or columns, and exports them with skl2onnx."""

from typing import Any

import numpy as np
import onnx
import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from scripts.exports.saving import FOLDER, Source, save

ROWS = np.random.default_rng(0).normal(size=(60, 5)).astype(np.float32)


def learned_sizes(estimator: Any) -> dict[str, int]:
    if isinstance(estimator, Pipeline):
        return learned_sizes(estimator[-1])
    if isinstance(estimator, RandomForestClassifier):
        return {}
    if isinstance(estimator, LogisticRegression | Ridge):
        return {"coef_": estimator.coef_.size, "intercept_": estimator.intercept_.size}
    weights = {f"coefs_[{layer}]": array.size for layer, array in enumerate(estimator.coefs_)}
    biases = {f"intercepts_[{layer}]": array.size for layer, array in enumerate(estimator.intercepts_)}
    return weights | biases


def export(name: str, estimator: Any, rows: Any = ROWS, **options: Any) -> None:
    onnx.save(to_onnx(estimator, rows[:1], name=name, options=options or None), FOLDER / f"{name}.onnx")
    save(name, Source(learned_sizes(estimator)), ["scikit-learn", "skl2onnx"])


def export_pipelines() -> None:
    """Each column is an input of its own. Only `age` and `city` have an imputer."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": np.where(rng.random(len(ROWS)) < 0.2, np.nan, 40 + 10 * ROWS[:, 0]).astype(np.float32),
            "fare paid": 50 + 20 * ROWS[:, 1],
            "city": rng.choice(["Oslo", "Rome", "São Paulo", ""], len(ROWS)),
            "zone": rng.choice(["01", "02", "10"], len(ROWS)),
            "deck": rng.integers(1, 4, len(ROWS)),
        }
    ).astype({"city": object, "zone": object})
    amounts = ROWS[:, 1] + (table["city"] == "Rome") - (table["zone"] == "02")

    def front(zone_encoder: Any) -> ColumnTransformer:
        steps = {
            "age": make_pipeline(SimpleImputer(), StandardScaler()),
            "fare paid": StandardScaler(),
            "city": make_pipeline(SimpleImputer(missing_values="", strategy="most_frequent"), OneHotEncoder()),
            "zone": zone_encoder,
            "deck": OneHotEncoder(drop="first"),
        }
        return ColumnTransformer([(column, step, [column]) for column, step in steps.items()])

    classifier = make_pipeline(front(OneHotEncoder(handle_unknown="ignore")), LogisticRegression())
    export("sklearn_pipeline", classifier.fit(table, np.where(amounts > 0, "yes", "no")), table, zipmap=False)
    regressor = make_pipeline(front(OrdinalEncoder()), Ridge())
    export("sklearn_pipeline_regressor", regressor.fit(table, amounts), table)


def main() -> None:
    labels = np.array(["ash", "birch", "cedar"])[ROWS[:, :3].argmax(axis=1)]
    amounts = ROWS[:, 0] - ROWS[:, 1] * ROWS[:, 2]
    network = {"hidden_layer_sizes": (8,), "activation": "tanh", "max_iter": 20, "random_state": 0}

    classifiers = {
        "sklearn_mlp": MLPClassifier(**network),
        "sklearn_logistic": LogisticRegression(),
        "sklearn_forest": RandomForestClassifier(3, max_depth=3, random_state=0),
    }
    for name, classifier in classifiers.items():
        classifier.fit(ROWS, labels)
        export(name, classifier, zipmap=False)
        export(f"{name}_zipmap", classifier)
    export("sklearn_mlp_regressor", MLPRegressor(**network).fit(ROWS, amounts))
    export_pipelines()


if __name__ == "__main__":
    main()
