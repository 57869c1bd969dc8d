"""A last row with a word such as `average` is a total only if it holds one."""

import numpy as np
import pytest

from onnxfit.config.data import DataConfig
from onnxfit.data.formats import describe_dataset
from tests.data.test_tables import saved
from tests.support import dataset_file, normal

X = (normal(40, 3).astype(float) * 3 + 10).round(2)
BODY = [["good" if index % 2 else "poor", *row] for index, row in enumerate(X.tolist())]
ROW = [4.5, 12.25, 15.5]
DATA = {
    **{f"{word}, once": [*BODY, [word, *ROW]] for word in ("average", "min", "max", "count", "mean", "total")},
    "far above, with a gap in its cells": [["average", *ROW], *BODY, ["average", 1, "", 2]],
    "two such classes": [*BODY, ["min", *ROW], ["max", *ROW]],
}
FOOTERS = {
    "sums": [["Total", *X.sum(axis=0).round(2)]],
    "rounded means": [["average", *X.mean(axis=0).round(1)]],
    "whole means": [["Average:", *X.mean(axis=0).round()]],
    "several": [["min", *X.min(axis=0)], ["max", *X.max(axis=0)], ["count", 40, 40, 40]],
    "after a blank row": [[], ["Mean", *ROW]],
    "with blank cells": [["Total", "", "", 99]],
}


def rows_in(rows, folder):
    return describe_dataset(dataset_file(folder, saved([["grade", "a", "b", "c"], *rows])), DataConfig())["rows"]


@pytest.mark.parametrize("rows", DATA.values(), ids=DATA)
def test_a_class_with_such_a_name_is_kept(rows, tmp_path):
    assert rows_in(rows, tmp_path) == len(rows)


@pytest.mark.parametrize("footer", FOOTERS.values(), ids=FOOTERS)
def test_totals_are_left_out(footer, tmp_path):
    assert rows_in([*BODY, *footer], tmp_path) == len(BODY)


def test_totals_below_such_a_class_are_left_out_alone(tmp_path):
    sums = np.vstack([X, ROW]).sum(axis=0)
    assert rows_in([*BODY, ["average", *ROW], ["Total", *sums]], tmp_path) == len(BODY) + 1
