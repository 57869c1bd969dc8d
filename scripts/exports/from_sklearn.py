"""Fits scikit-learn estimators to made-up rows of 5 features, and exports them with skl2onnx."""

from typing import Any

import numpy as np
import onnx
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor

from scripts.exports.saving import FOLDER, Source, save

ROWS = np.random.default_rng(0).normal(size=(60, 5)).astype(np.float32)


def learned_sizes(estimator: Any) -> dict[str, int]:
    if isinstance(estimator, RandomForestClassifier):
        return {}
    if isinstance(estimator, LogisticRegression):
        return {"coef_": estimator.coef_.size, "intercept_": estimator.intercept_.size}
    weights = {f"coefs_[{layer}]": array.size for layer, array in enumerate(estimator.coefs_)}
    biases = {f"intercepts_[{layer}]": array.size for layer, array in enumerate(estimator.intercepts_)}
    return weights | biases


def export(name: str, estimator: Any, **options: Any) -> None:
    onnx.save(to_onnx(estimator, ROWS[:1], name=name, options=options or None), FOLDER / f"{name}.onnx")
    save(name, Source(learned_sizes(estimator)), ["scikit-learn", "skl2onnx"])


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


if __name__ == "__main__":
    main()
