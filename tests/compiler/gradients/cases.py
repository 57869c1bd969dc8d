"""Every operator that trains, across its attributes and with broadcasting."""

import itertools

import numpy as np

from onnxfit.compiler.versions import REDUCTIONS
from tests.compiler.gradients.finite_differences import Case, Variable

rng = np.random.default_rng(7)


def x(*shape):
    return Variable(rng.normal(size=shape))


def between(low, high, *shape):
    return Variable(rng.uniform(low, high, shape))


def apart(*shape):
    """Values far enough from each other that a coarse step changes no maximum."""
    return Variable(rng.permutation(np.prod(shape)).reshape(shape) / 16 - 2)


def ints(*values):
    return np.array(values, np.int64)


def f32(*values):
    return np.array(values, np.float32)


def case(op, *inputs, opset=18, outputs=1, oracle="reference", body=None, **attrs):
    return Case(op, list(inputs), attrs, opset, outputs, oracle, body)


def on_runtime(op, *inputs, **settings):
    return case(op, *inputs, oracle="runtime", **settings)


def elementwise():
    anywhere = "Neg Abs Exp Sin Cos Atan Sinh Cosh Tanh Asinh Sigmoid Relu Softplus Softsign HardSwish Mish Identity"
    yield from (case(op, x(3, 4)) for op in anywhere.split())
    yield from (case(op, between(1.2, 3, 3, 4)) for op in ("Log", "Sqrt", "Reciprocal", "Acosh"))
    yield from (case(op, between(-0.9, 0.9, 3, 4)) for op in ("Tan", "Asin", "Acos", "Atanh"))
    yield from (case(op, between(-0.9, 0.9, 3, 4), opset=29) for op in ("Expm1", "Log1p"))
    yield on_runtime("Erf", x(3, 4))
    for op in ("LeakyRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "HardSigmoid"):
        yield from (case(op, x(4, 5)), case(op, x(4, 5), alpha=0.7))
    yield case("Selu", x(4, 5), alpha=1.2, gamma=0.8)
    yield case("HardSigmoid", x(4, 5), alpha=0.6, beta=0.3)
    yield case("Shrink", x(4, 5), lambd=0.4, bias=0.2)
    yield case("Gelu", x(3, 4), opset=20, approximate="tanh")
    yield on_runtime("Gelu", x(3, 4), opset=20)
    yield case("Swish", x(3, 4), opset=24, alpha=1.5)
    yield case("SwiGLU", x(3, 4), x(3, 4), opset=28)
    yield case("GeGLU", x(3, 4), x(3, 4), opset=29, approximate="tanh")
    yield case("Cast", x(3, 4), to=11)
    yield case("CastLike", x(3, 4), np.ones(1))
    for shapes in [((2, 3, 4), (2, 3, 4)), ((2, 1, 4), (3, 1)), ((), (2, 3)), ((4,), (1,))]:
        yield from (case(op, x(*shapes[0]), x(*shapes[1])) for op in ("Add", "Sub", "Mul", "Max", "Min", "Sum"))
        yield from (case(op, between(1, 5, *shapes[0]), between(0.5, 2, *shapes[1])) for op in ("Div", "Pow"))
    yield from (case(op, x(2, 3), x(3), x(2, 1)) for op in ("Max", "Min", "Sum", "Mean"))
    yield from (case("Pow", x(3, 4), exponent) for exponent in (np.array(2.0), np.array(3.0), np.array(3)))
    yield case("Mod", x(3, 4), between(0.3, 1, 4), fmod=1)
    yield case("Mod", x(3, 4), between(0.3, 1, 4), opset=28)
    yield case("Clip", x(4, 5), between(-0.6, -0.4), between(0.4, 0.6))
    yield from (case("Clip", x(4, 5), None, np.array(0.3)), case("Clip", x(4, 5), np.array(0.3)))
    yield case("Clip", x(4, 5), opset=7, min=-0.5, max=0.25)
    yield from (case("PRelu", x(2, 3, 4), x(*shape)) for shape in [(1,), (3, 1), (4,)])
    yield case("Where", rng.random((2, 1, 4)) > 0.5, x(3, 4), x(2, 1, 1))


def products():
    shapes = [
        ((3, 4), (4, 5)), ((2, 3, 4), (4, 5)), ((3, 4), (2, 4, 5)), ((2, 1, 3, 4), (5, 4, 2)),
        ((4,), (4, 5)), ((2, 3, 4), (4,)), ((4,), (4,)), ((4,), (2, 4, 3)),
    ]  # fmt: skip
    yield from (case("MatMul", x(*a), x(*b)) for a, b in shapes)
    for (a, b), bias in zip(itertools.product((0, 1), repeat=2), [(5,), (3, 1), (), (3, 5)], strict=True):
        left = x(4, 3) if a else x(3, 4)
        right = x(5, 4) if b else x(4, 5)
        yield case("Gemm", left, right, x(*bias), transA=a, transB=b, alpha=0.5, beta=2.0)
    yield case("Gemm", x(3, 4), x(4, 5))
    yield case("Gemm", x(2, 4, 3), x(5, 4), x(2, 1, 5), opset=29, transA=1, transB=1, alpha=0.5, beta=2.0)
    equations = {
        "bhqd,bhkd->bhqk": [(2, 2, 3, 4), (2, 2, 5, 4)],
        "...ij, ...jk -> ...ik": [(2, 3, 3, 4), (1, 3, 4, 2)],
        "ij,jk": [(2, 3), (3, 4)],
        "iJ->J": [(2, 3)],
        "ij,k->i": [(2, 3), (4,)],
        "i,i->": [(3,), (3,)],
        "bii->bi": [(2, 3, 3)],
        "ij,jk,kl->il": [(2, 3), (3, 4), (4, 2)],
    }
    yield from (case("Einsum", *(x(*s) for s in shapes), equation=text) for text, shapes in equations.items())
    yield case("GroupedMatMul", x(4, 3), x(2, 3, 5), rng.integers(2, size=(4, 2)), x(2, 5), opset=29)


def reductions():
    for op in REDUCTIONS:
        yield case(op, between(0.5, 1.5, 2, 3, 4), ints(0, -1))
        yield case(op, between(0.5, 1.5, 2, 1, 3, 2), ints(0, 2), keepdims=0)
        yield case(op, between(0.5, 1.5, 2, 3))
        yield case(op, between(0.5, 1.5, 2, 3, 4), opset=11, axes=[1], keepdims=0)
    yield case("ReduceSum", x(2, 3), noop_with_empty_axes=1)
    yield case("ReduceL1", x(2, 3), ints(1))
    yield case("ReduceProd", Variable(np.array([[2.0, 0, 3], [0, 0, 1], [1, 2, -3]])), ints(1))
    for op, axis in itertools.product(("Softmax", "LogSoftmax"), (0, 1, -1)):
        yield from (case(op, x(2, 3, 4), axis=axis), on_runtime(op, x(2, 3, 4), axis=axis, opset=11))
    for exclusive, reverse in itertools.product((0, 1), repeat=2):
        yield case("CumSum", x(3, 4), np.array(1), exclusive=exclusive, reverse=reverse)
        yield case("CumProd", x(3, 4), np.array(1), exclusive=exclusive, reverse=reverse, opset=26)
    yield case("LogCumSumExp", x(3, 4), axis=1, opset=29)
    yield from (case("TopK", x(4, 5), ints(2), outputs=2, axis=axis, largest=axis) for axis in (0, 1))
    yield case("TopK", x(4, 5), outputs=2, k=2, opset=9)
    for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        yield from (case(op, x(4, 3), ints(0, 2, 1, 2), reduction=kind) for kind in ("mean", "none"))
        yield case(op, x(4, 3), ints(0, 2, 1, 2), np.array([1.0, 2, 3]), ignore_index=1)


def shapes():
    yield case("Reshape", x(2, 3, 4), ints(0, -1))
    yield from (case("Flatten", x(2, 3, 4), axis=axis) for axis in (0, 2, -1))
    yield from (case("Squeeze", x(2, 1, 3, 1), ints(-1)), case("Squeeze", x(2, 1, 3, 1)))
    yield from (case("Squeeze", x(2, 1, 3), axes=[1], opset=11), case("Unsqueeze", x(2, 3), axes=[0, 3], opset=11))
    yield case("Unsqueeze", x(2, 3), ints(-1, 0))
    yield from (case("Transpose", x(2, 3, 4), perm=[1, 2, 0]), case("Transpose", x(2, 3, 4)))
    yield from (case("Expand", x(3, 1), ints(2, 1, 4)), case("Tile", x(2, 3), ints(2, 3)))
    yield case("Concat", x(2, 1), x(2, 3), np.ones((2, 2)), axis=-1)
    yield case("Split", x(2, 7), ints(2, 5), outputs=2, axis=1)
    yield case("Split", x(7, 2), outputs=3, num_outputs=3)
    yield from (case("Split", x(6, 2), outputs=2, opset=13), case("Split", x(6), outputs=2, split=[1, 5], opset=11))
    yield case("Slice", x(5, 6), ints(1, -4), ints(4, 100))
    yield case("Slice", x(5, 6), ints(-1, 1), ints(-(2**62), 6), ints(-1, 0), ints(-2, 3))
    yield case("Slice", x(5, 6), starts=[1], ends=[-1], axes=[1], opset=9)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case("Pad", x(2, 4, 5), ints(0, 1, 3, 0, 2, 0), mode=mode, opset=19)
        yield case("Pad", x(2, 4, 5), ints(1, 2), None, ints(-1), mode=mode, opset=19)
    yield case("Pad", x(3, 4), ints(1, 0, 0, 2), x())
    yield on_runtime("Pad", x(3, 4), ints(1, -1, -1, 2))
    yield on_runtime("Pad", x(3, 4), pads=[1, 0, 0, 2], value=1.5, opset=9)
    for mode in ("DCR", "CRD"):
        yield case("DepthToSpace", x(2, 8, 2, 3), blocksize=2, mode=mode)
        yield case("SpaceToDepth", x(2, 3, 4, 6), blocksize=2, mode=mode, opset=28)
    yield from (case("Trilu", x(2, 3, 4), np.array(1), upper=upper) for upper in (0, 1))
    yield case("TensorScatter", x(2, 2, 4, 3), x(2, 2, 2, 3), ints(1, 3), opset=24, mode="circular")
    yield on_runtime("ReverseSequence", x(2, 4, 3), ints(2, 4), batch_axis=0, time_axis=1)
    yield case("CenterCropPad", x(6, 3, 2), ints(3, 6), axes=[0, 1])


def indexing():
    yield case("Gather", x(5, 3), ints([0, 4], [-1, 0]))
    yield from (case("Gather", x(2, 5, 3), index, axis=1) for index in (np.array(-2), ints(3), ints(1, 1, 2)))
    yield case("GatherElements", x(3, 4), ints([0, 0], [3, -1], [1, 2]), axis=1)
    yield case("GatherND", x(3, 4, 2), ints([0, 1], [2, -1], [0, 1]))
    yield case("GatherND", x(2, 4, 3), ints([[1], [1]], [[0], [3]]), batch_dims=1)
    yield case("Compress", x(3, 4), np.array([True, False, True]), axis=0)
    yield case("Compress", x(2, 2), np.array([True, False, True]))
    yield on_runtime("Scatter", x(3, 3), ints([1, 0, 2], [0, 2, 1]), x(2, 3), opset=9)
    yield case("ScatterElements", x(2, 4), ints([1, 3], [0, -1]), x(2, 2), axis=1)
    yield case("ScatterND", x(4, 3), ints([2], [0]), x(2, 3))
    for reduction in ("add", "mul", "max", "min", "mean"):
        settings = {"reduction": reduction, "opset": 29 if reduction == "mean" else 18}
        yield case("ScatterElements", x(2, 4), ints([1, 1, 2], [0, 3, 3]), x(2, 3), axis=1, **settings)
        yield case("ScatterND", x(3, 2, 2), ints([2, 1], [0, 0], [2, 1]), x(3, 2), **settings)


def convolutions():
    yield case("Conv", x(2, 3, 7), x(4, 3, 3), x(4), strides=[2], pads=[2, 0])
    yield case("Conv", x(2, 2, 4, 5, 4), x(3, 2, 2, 3, 1), strides=[1, 2, 2], pads=[1, 0, 0, 0, 1, 0])
    yield case("Conv", x(2, 4, 5, 5), x(4, 1, 3, 3), group=4, pads=[1, 1, 1, 1], strides=[2, 2])
    yield case("Conv", x(2, 3, 4, 5), x(4, 3, 1, 1), x(4))
    yield case("Conv", x(2, 3, 4, 5), x(4, 3, 1, 1), strides=[2, 3])
    yield case("Conv", x(2, 3, 4, 5), x(4, 3, 1, 1), pads=[1, 0, 0, 2])
    yield case("Conv", x(3, 4, 9, 8), x(6, 2, 3, 2), x(6), group=2, dilations=[2, 3], strides=[3, 2], pads=[0, 1, 2, 3])
    for auto_pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        yield on_runtime("Conv", x(2, 2, 7, 6), x(3, 2, 2, 3), strides=[2, 2], auto_pad=auto_pad)
        yield on_runtime("ConvTranspose", x(2, 2, 3, 4), x(2, 3, 3, 4), strides=[2, 2], auto_pad=auto_pad)
    yield on_runtime("ConvTranspose", x(2, 3, 5), x(3, 2, 4), x(2), strides=[2], pads=[1, 1])
    yield on_runtime("ConvTranspose", x(1, 2, 2, 3, 2), x(2, 2, 2, 2, 2), strides=[2, 2, 2])
    yield on_runtime("ConvTranspose", x(2, 3, 3, 3), x(3, 2, 1, 1))
    yield on_runtime("ConvTranspose", x(1, 2, 3, 3), x(2, 2, 3, 3), strides=[2, 3], output_shape=[6, 10])
    uneven = {"strides": [2, 3], "dilations": [2, 1], "pads": [1, 0, 2, 1], "output_padding": [1, 2]}
    yield on_runtime("ConvTranspose", x(2, 4, 3, 4), x(4, 3, 3, 2), x(6), group=2, **uneven)
    yield case("Col2Im", x(2, 8, 9), ints(5, 5), ints(2, 2), strides=[2, 2], pads=[1, 0, 1, 1])
    yield case("Col2Im", x(1, 4, 12), ints(5, 5), ints(2, 2), dilations=[2, 1])
    yield case(
        "CausalConvWithState",
        x(2, 3, 5),
        x(3, 1, 3),
        x(3),
        x(2, 3, 2),
        outputs=2,
        opset=27,
        activation="silu",
        oracle="reference32",
    )


def pools():
    geometries = [
        ((2, 2, 7), {"kernel_shape": [3], "strides": [2]}),
        ((1, 2, 6, 5), {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}),
        ((1, 2, 6, 7), {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
        ((1, 1, 7, 6), {"kernel_shape": [2, 2], "dilations": [2, 2], "pads": [1, 1, 1, 1]}),
        ((1, 1, 5, 6), {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 1, 5, 6), {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 2, 4, 3, 4), {"kernel_shape": [2, 2, 2], "strides": [2, 1, 2]}),
    ]
    for shape, geometry in geometries:
        yield on_runtime("MaxPool", apart(*shape), opset=19, **geometry)
        yield on_runtime("AveragePool", x(*shape), opset=19, **geometry)
        yield on_runtime("LpPool", between(0.5, 2, *shape), opset=19, **geometry)
    padded = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "count_include_pad": 1}
    yield case("AveragePool", x(1, 2, 6, 6), opset=22, **padded)
    starts_in_padding = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}
    yield from (case(op, x(1, 1, 5, 5), opset=22, **starts_in_padding) for op in ("MaxPool", "AveragePool"))
    yield on_runtime("AveragePool", x(1, 1, 2100), kernel_shape=[3], strides=[2])
    yield on_runtime("LpPool", between(0.5, 2, 1, 2, 6), kernel_shape=[2], p=3)
    for order in (0, 1):
        yield on_runtime("MaxPool", apart(2, 2, 4, 3), outputs=2, kernel_shape=[2, 2], storage_order=order)
    yield from (case("GlobalAveragePool", x(*shape)) for shape in [(2, 3, 4), (2, 3, 2, 2, 3)])
    yield case("GlobalMaxPool", x(2, 3, 4, 5))
    yield on_runtime("GlobalLpPool", between(0.5, 2, 2, 3, 4), p=3)
    yield on_runtime("MaxUnpool", x(1, 1, 2, 2), ints([[[5, 7], [13, 14]]]), kernel_shape=[2, 2], strides=[2, 2])


def grid_points(shape, sizes, corners):
    """Inside and outside the image, and away from the kinks at whole and half pixels."""
    pixels = np.stack(
        [rng.integers(-2, size + 1, shape) + rng.choice([0.2, 0.3, 0.7, 0.8], shape) for size in sizes], -1
    )
    return Variable(2 * pixels / (np.array(sizes) - 1) - 1 if corners else (2 * pixels + 1) / np.array(sizes) - 1)


def resampling():
    transforms = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    for mode, transform in itertools.product(("nearest", "linear", "cubic"), transforms):
        settings = {"mode": mode, "coordinate_transformation_mode": transform, "opset": 19}
        yield on_runtime("Resize", x(1, 2, 4, 6), None, f32(1, 1, 1.7, 0.6), **settings)
        yield case("Resize", x(1, 1, 4, 5), None, None, ints(1, 1, 8, 3), **settings)
    for rounding in ("floor", "ceil", "round_prefer_ceil"):
        yield case("Resize", x(1, 1, 3, 4), None, f32(1, 1, 2, 3), nearest_mode=rounding)
    yield case("Resize", x(1, 2, 5), None, f32(1, 1, 2), mode="linear")
    yield on_runtime("Resize", x(1, 1, 1100), None, f32(1, 1, 2), mode="linear")
    yield on_runtime("Resize", x(1, 1, 1100), None, f32(1, 1, 2))
    yield case("Resize", x(1, 1, 2, 3, 2), None, f32(1, 1, 2, 2, 2), mode="linear")
    yield case("Resize", x(1, 3, 2, 2), None, f32(1, 2, 2, 1), mode="linear")
    yield case("Resize", x(1, 1, 6, 8), None, f32(0.5, 0.5), mode="linear", antialias=1, axes=[2, 3])
    yield case("Resize", x(1, 1, 4, 4), None, f32(1, 1, 2, 2), mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5)
    yield case("Resize", x(1, 1, 2, 4), None, None, ints(6, 8), axes=[2, 3], keep_aspect_ratio_policy="not_larger")
    crop = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 2.0}
    yield case("Resize", x(1, 1, 4, 4), np.array([0, 0, 0.4, 0.6, 1, 1, 1.2, 1.7]), None, ints(1, 1, 3, 3), **crop)
    for mode in ("nearest", "linear"):
        yield on_runtime("Resize", x(1, 2, 3, 4), f32(1, 1, 2, 1.5), mode=mode, opset=10)
        yield on_runtime("Upsample", x(1, 2, 3, 4), f32(1, 1, 2, 3), mode=mode, opset=9)
    yield on_runtime("Resize", x(1, 1, 5, 7), f32(1, 1, 0.6, 0.6), opset=10)
    yield on_runtime("Upsample", x(1, 2, 3, 4), scales=[1.0, 1.0, 2.0, 2.0], opset=7)
    for mode, padding, corners in itertools.product(("linear", "cubic"), ("zeros", "border", "reflection"), (0, 1)):
        grid = grid_points((2, 2, 2), (5, 4), corners)
        yield on_runtime(
            "GridSample", x(2, 2, 4, 5), grid, mode=mode, padding_mode=padding, align_corners=corners, opset=20
        )
    yield on_runtime("GridSample", x(1, 2, 4, 5), rng.uniform(-1.2, 1.2, (1, 3, 2, 2)), mode="nearest")
    yield on_runtime("GridSample", x(1, 1, 3, 3, 4), grid_points((1, 2, 1, 2), (4, 3, 3), 0), opset=20)
    yield on_runtime("AffineGrid", x(2, 2, 3), ints(2, 1, 3, 4), opset=20)
    yield on_runtime("AffineGrid", x(1, 3, 4), ints(1, 1, 2, 3, 2), align_corners=1, opset=20)


def deformations():
    def shifts(*shape):
        return Variable(rng.integers(-2, 2, shape) + rng.uniform(0.2, 0.8, shape))

    settings = {"opset": 19, "oracle": "reference32"}
    yield case("DeformConv", x(1, 2, 4, 4), x(2, 2, 2, 2), shifts(1, 8, 3, 3), **settings)
    settings |= {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
    yield case("DeformConv", x(2, 4, 3, 3), x(2, 2, 2, 2), shifts(2, 16, 2, 2), x(2), x(2, 8, 2, 2), **settings)


def fourier():
    yield from (case("DFT", x(2, 5, 3, parts), inverse=parts - 1) for parts in (1, 2))
    yield case("DFT", x(2, 3, 6, 1), np.array(8), np.array(-2), onesided=1, opset=20)
    yield case("DFT", x(2, 4, 2), np.array(3), axis=1)
    yield case("DFT", x(2, 4, 2), inverse=1, onesided=1, opset=20)
    yield on_runtime("STFT", x(2, 16, 1), np.array(3), x(6))
    yield on_runtime("STFT", x(1, 16, 1), np.array(4), None, np.array(8), onesided=0)


def normalizations():
    yield case("BatchNormalization", x(4, 3, 2), x(3), x(3), x(3), between(0.5, 2, 3), epsilon=0.1)
    yield from (case("InstanceNormalization", x(2, 3, *rest), x(3), x(3), epsilon=0.1) for rest in [(5,), (2, 3, 2)])
    yield on_runtime("LayerNormalization", x(2, 3, 4), x(4), x(4))
    yield on_runtime("LayerNormalization", x(2, 3, 4), x(3, 4), axis=1, epsilon=0.1, outputs=3)
    yield on_runtime("GroupNormalization", x(2, 4, 3, 3), x(4), x(4), num_groups=2, opset=21)
    yield case("RMSNormalization", x(2, 3, 4), x(4), opset=23, oracle="reference32")
    yield on_runtime("MeanVarianceNormalization", x(3, 2, 3, 3))
    yield case("LpNormalization", between(0.2, 1, 3, 4), p=1, axis=0)
    yield case("LpNormalization", x(3, 4))
    yield on_runtime("LRN", x(2, 6, 2, 2), size=3, alpha=0.5, beta=0.6, bias=2.0)


def recurrent():
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        states = 2 if op == "LSTM" else 1
        width = gates * 3
        for direction in ("forward", "reverse", "bidirectional"):
            d = 2 if direction == "bidirectional" else 1
            weights = [between(-0.6, 0.6, *shape) for shape in [(d, width, 4), (d, width, 3), (d, 2 * width)]]
            settings = {"hidden_size": 3, "direction": direction, "outputs": 1 + states}
            starts = [x(d, 2, 3) for _ in range(states)]
            yield on_runtime(op, x(4, 2, 4), *weights, None, *starts, **settings)
            yield on_runtime(op, x(4, 2, 4), *weights[:2], None, np.array([2, 4], np.int32), **settings)
        weights = [between(-0.6, 0.6, *shape) for shape in [(1, width, 4), (1, width, 3), (1, 2 * width)]]
        yield case(op, x(2, 4, 4), *weights, hidden_size=3, layout=1, outputs=2)
        if op == "GRU":
            yield on_runtime(op, x(4, 2, 4), *weights, hidden_size=3, linear_before_reset=1)
        if op == "RNN":
            scaled = {"activations": ["ScaledTanh"], "activation_alpha": [0.8], "activation_beta": [0.5]}
            yield on_runtime(op, x(4, 2, 4), *weights, hidden_size=3, **scaled)
            yield on_runtime(op, apart(1, 2, 4), *weights, hidden_size=3, clip=1.0)
        if op == "LSTM":
            yield on_runtime(op, x(4, 2, 4), *weights, None, None, None, x(1, 9), hidden_size=3)
            yield on_runtime(op, x(4, 2, 4), *weights, hidden_size=3, input_forget=1)
            yield on_runtime(op, x(4, 2, 4), *weights, hidden_size=3, activations=["Sigmoid", "Softsign", "Tanh"])


def attention():
    yield case("Attention", x(2, 2, 3, 4), x(2, 2, 5, 4), x(2, 2, 5, 3), x(3, 5), opset=23)
    yield case("Attention", x(1, 4, 3, 4), x(1, 2, 3, 4), x(1, 2, 3, 4), opset=24, is_causal=1, softcap=2.0)
    yield case("Attention", x(2, 3, 8), x(2, 3, 8), x(2, 3, 8), np.tri(3) > 0, opset=23, q_num_heads=2, kv_num_heads=2)
    yield case("RotaryEmbedding", x(2, 2, 3, 4), x(5, 2), x(5, 2), ints([0, 1, 2], [2, 3, 4]), opset=23)
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"}
    yield case(
        "LinearAttention", x(1, 3, 4), x(1, 3, 4), x(1, 3, 4), opset=27, outputs=2, oracle="reference32", **heads
    )


def control_flow():
    branches = "then_branch = a () => (p) { p = Mul(x0, x1) }, else_branch = b () => (q) { q = Sin(x0) }"
    for size in (2, 3):
        condition = "n = Size(x0) c = Equal(n, x2)"
        yield case(
            "If", x(3), x(3) if size == 3 else np.ones(3), np.array(size), body=f"{condition} y0 = If<{branches}>(c)"
        )
    on_the_data = "total = ReduceSum(x0) c = Greater(total, x2)"
    for limit in (-9.0, 9.0):
        body = f"{on_the_data} y0 = If<{branches.replace('Sin(x0)', 'Sub(x0, x1)')}>(c)"
        yield case("If", x(3), x(3), np.array(limit), body=body)
    loop = """b (int64 i, bool go, float[1, 3] h) => (bool more, float[1, 3] next, float[1, 3] seen) {
        more = Less(i, x3) m = Mul(h, x1) next = Tanh(m) seen = Neg(next) }"""
    yield on_runtime(
        "Loop",
        x(1, 3),
        x(3),
        np.array(5),
        np.array(2),
        np.array(True),
        outputs=2,
        body=f"y0, y1 = Loop<body = {loop}>(x2, x4, x0)",
    )
    scan = "b (float[3] h, float[3] item) => (float[3] next, float[3] seen) { next = Mul(h, item) seen = Sin(next) }"
    yield on_runtime(
        "Scan", x(3), x(4, 3), outputs=2, body=f"y0, y1 = Scan<num_scan_inputs = 1, body = {scan}>(x0, x1)"
    )
    backwards = (
        "scan_input_directions = [1], scan_input_axes = [1], scan_output_directions = [1], scan_output_axes = [1]"
    )
    yield on_runtime(
        "Scan", x(3), x(3, 4), outputs=2, body=f"y0, y1 = Scan<num_scan_inputs = 1, {backwards}, body = {scan}>(x0, x1)"
    )
    sequences = """
        parts = SplitToSequence<axis = 1>(x0, x2) fewer = SequenceErase(parts, x3) more = SequenceInsert(fewer, x1)
        y0 = ConcatFromSequence<axis = 1>(more)
        none = SequenceEmpty() n = SequenceLength(none) pair = SequenceConstruct(x0, x0) y1 = SequenceAt(pair, n)"""
    yield on_runtime("Sequences", x(2, 5), x(2, 1), np.array(2), np.array(1), outputs=2, body=sequences)


FAMILIES = [
    elementwise, products, reductions, shapes, indexing, convolutions, pools, resampling, normalizations, recurrent,
    attention, control_flow, deformations, fourier,
]  # fmt: skip
CASES = [item for family in FAMILIES for item in family()]
