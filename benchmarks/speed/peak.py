"""The most floating-point operations a second that the processor gives in a large matrix product."""

import timeit

import numpy as np
import onnx

from onnxfit.runtime.sessions import Device, open_session

SIDE = 2048


def matrix_product_peak(threads: int) -> float:
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18]>
        square (float[{SIDE}, {SIDE}] x) => (float[{SIDE}, {SIDE}] y) {{ y = MatMul(x, x) }}"""
    )
    session = open_session(model, Device(threads=threads))
    feeds = {"x": np.ones((SIDE, SIDE), np.float32)}
    seconds = min(timeit.repeat(lambda: session.run(None, feeds), number=1, repeat=20))
    return 2 * SIDE**3 / seconds
