"""The convolutions and pools that call loops of our own, against the plain form."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from onnxfit.core.errors import Refusal
from onnxfit.kernels.nchwc import correlation, pool, winograd
from onnxfit.runtime.sessions import run_once
from tests.kernels.test_nchwc import NCHWC, assert_same, assert_same_pool, geometries, spelled, step_graph
from tests.support import normal

pytestmark = [pytest.mark.skipif(not NCHWC.block, reason="needs an x86-64 CPU"), pytest.mark.usefixtures("compiler")]
SIDES = st.integers(1, 11)


@pytest.mark.parametrize("step", [2, 4])
@settings(max_examples=25)
@given(
    SIDES,
    SIDES,
    st.lists(st.integers(0, 3), min_size=4, max_size=4),
    st.sampled_from([(3, 5), (16, 72), (70, 8), (32, 80)]),
)
def test_winograd(step, height, width, pads, channels):
    assume(height + pads[0] + pads[2] > 2 and width + pads[1] + pads[3] > 2)
    inputs, outputs = channels
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "LEAST_GAIN", -float("inf"))
        patch.setattr(winograd, "_best", lambda s: winograd._Layer(s, step))
        weights = {"w": (outputs, inputs, 3, 3), "b": (outputs,)}
        ops = assert_same(f"y = Conv<pads = {pads}>(x, w, b)", normal(2, inputs, height, width), weights)
    assert ops["nchwc.Tiles"] == 8


@pytest.mark.parametrize(("channels", "side", "is_taken"), [(128, 14, True), (8, 14, False), (256, 2, False)])
def test_winograd_is_taken_where_it_gains(channels, side, is_taken):
    x = normal(8, channels, side, side)
    ops = assert_same("y = Conv<pads = [1, 1, 1, 1]>(x, w)", x, {"w": (channels, channels, 3, 3)})
    assert bool(ops["nchwc.FusedMatMul"]) == is_taken


def test_a_pointwise_layer_whose_planes_have_one_size_and_two_shapes(monkeypatch):
    monkeypatch.setattr(correlation, "LEAST_PRODUCTS", 0)
    nodes = "y = ConvTranspose<dilations = [2, 2], output_padding = [1, 0], pads = [0, 0, 0, 1]>(x, w)"
    x, dy = normal(2, 16, 3, 4), normal(2, 16, 4, 3, seed=9)
    found = run_once(*step_graph(nodes, x, {"w": (16, 16, 1, 1)}, NCHWC))["d/w"]
    np.testing.assert_allclose(found[..., 0, 0], np.einsum("nihw,nohw->io", x[..., :3], dy[:, :, :3]), atol=1e-5)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@settings(max_examples=25)
@given(
    st.sampled_from([1, 2, 2]).flatmap(geometries),
    st.sampled_from([(1, 35, 24), (1, 8, 5), (3, 16, 32), (2, 32, 16), (5, 8, 8), (7, 4, 4), (4, 24, 24), (8, 2, 4)]),
)
def test_dense_and_grouped(op, geometry, widths):
    sizes, kernel, attrs = geometry
    groups, inputs, outputs = widths
    if op == "ConvTranspose":
        attrs["pads"] = [0] * len(attrs["pads"])
    weight = (groups * outputs, inputs) if op == "Conv" else (groups * inputs, outputs)
    nodes = f"y = {op}<group = {groups}, {spelled(attrs)}>(x, w, b)"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(correlation, "LEAST_PRODUCTS", 0)
        try:
            ops = assert_same(
                nodes, normal(3, groups * inputs, *sizes), {"w": (*weight, *kernel), "b": (groups * outputs,)}
            )
        except Refusal:  # the window is larger than the image
            assume(False)
    assert ops["nchwc.Tiles"] == 1
    assert not ops["Conv"] + ops["ConvTranspose"]


@settings(max_examples=60)
@given(geometries(2), st.booleans(), st.sampled_from([16, 24]))
def test_max_pool_gives_a_tie_to_the_first(geometry, ceil_mode, channels):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "LEAST_READS", 0)
        ops = assert_same_pool(geometry, ceil_mode, channels)
    sizes, *_ = geometry
    assert ops["nchwc.Tiles"] == (sizes != [1, 1])  # a single pixel has no twin


@pytest.mark.parametrize(("passes", "loops"), [(3, 0), (1000, 1)])
def test_a_short_job_compiles_no_loop_for_a_small_layer(passes, loops):
    graph, _ = step_graph("y = Conv(x, w)", normal(8, 16, 34, 34), {"w": (16, 16, 3, 3)}, replace(NCHWC, passes=passes))
    assert [node.op_type for node in graph.graph.node].count("Tiles") == loops
