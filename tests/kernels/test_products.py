"""Products that read a transposed factor in place, against the plain form."""

import pytest

from tests.kernels.test_nchwc import assert_same
from tests.support import normal

ATTENTION = """q = Transpose<perm = [0, 2, 1, 3]>(x) k = Transpose<perm = [0, 2, 3, 1]>(w) s = MatMul(q, k)
    p = Softmax(s) v = Transpose<perm = [0, 1, 3, 2]>(k) y = MatMul(p, v)"""


@pytest.mark.parametrize(
    ("nodes", "x", "w", "transposes"),
    [
        ("t = Transpose<perm = [1, 0]>(w) y = MatMul(x, t)", (2, 3, 4), (5, 4), 1),
        ("t = Transpose<perm = [1, 0]>(w) y = Gemm<transB = 1, alpha = 0.5>(x, t)", (3, 4), (4, 5), 1),
        ("t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(t, w)", (2, 4, 3), (6, 1, 4, 5), 1),
        ("y = MatMul(x, w)", (2, 3, 4), (2, 4, 5), 0),
        (ATTENTION, (2, 5, 3, 4), (2, 6, 3, 4), 5),
    ],
)
def test_only_gradients_and_other_axes_are_transposed(nodes, x, w, transposes):
    assert assert_same(nodes, normal(*x), {"w": w})["Transpose"] == transposes
