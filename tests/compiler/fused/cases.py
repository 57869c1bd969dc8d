"""ONNX Runtime's fused operators. The oracle is its own kernel, or standard operators where the CPU has none."""

from dataclasses import dataclass

import numpy as np
from onnx import helper

from tests.compiler.gradients.finite_differences import Case, Variable
from tests.support import normal


@dataclass
class Fused(Case):
    oracle: str = "runtime"
    domain: str = "com.microsoft"
    skipped_outputs: tuple = ()
    """The kernels leave these unwritten."""
    same_as: str | None = None
    """The oracle in standard operators, from x0, x1, … to y0, y1, …."""
    needs_current_runtime: bool = False
    """ONNX Runtime 1.19 lacks this form, or computes it wrongly."""

    def model(self, dtype):
        model = super().model(dtype)
        (node,) = model.graph.node
        node.domain = self.domain
        for index in self.skipped_outputs:
            node.output.insert(index, "")
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return model


_seeds = iter(range(10_000))


def v(*shape):
    return Variable(normal(*shape, seed=next(_seeds), scale=0.5))


def off_the_kink(*shape):
    """A bias that puts each channel well to one side of 0."""
    return Variable(np.resize(np.float32([4, -4]), shape))


def ints(values):
    return np.array(values, np.int32)


def current(case):
    case.needs_current_runtime = True
    return case


def conv(activation, *more, **attrs):
    return Fused("FusedConv", [v(2, 2, 4, 3), v(4, 2, 2, 2), *more], {"activation": activation, **attrs})


LAYERS = [
    conv("Relu", off_the_kink(4), pads=[1, 0, 0, 1]),
    conv("Tanh", v(4), v(2, 4, 3, 2)),
    conv("Sigmoid", strides=[2, 1], auto_pad="SAME_UPPER"),
    conv("LeakyRelu", off_the_kink(4), activation_params=[0.2]),
    conv("Clip", off_the_kink(4), activation_params=[0.0, 9.0]),
    current(conv("HardSwish")),
    conv("HardSigmoid", v(4), activation_params=[0.1, 0.4]),
    Fused("FusedConv", [v(2, 2, 5), v(2, 1, 2), None, v(2, 2, 3)], {"group": 2, "dilations": [2]}),
    Fused("FusedGemm", [v(3, 2), v(4, 2), off_the_kink(4)], {"activation": "Relu", "transB": 1}),
    Fused("FusedGemm", [v(2, 3), v(2, 4), v(4)], {"activation": "Tanh", "transA": 1, "alpha": 0.5, "beta": 2.0}),
    Fused("FusedGemm", [v(3, 2), v(2, 4), off_the_kink(4)], {"activation": "LeakyRelu", "activation_alpha": 0.3}),
    Fused(
        "FusedGemm",
        [v(3, 2), v(2, 4), off_the_kink(4)],
        {"activation": "Selu", "activation_alpha": 1.2, "activation_gamma": 0.7},
    ),
    Fused("FusedMatMul", [v(2, 3, 4), v(2, 5, 4)], {"alpha": 0.3, "transB": 1}),
    Fused("FusedMatMul", [v(2, 3, 4), v(4)], {"transB": 1}),
    Fused("FusedMatMul", [v(3, 2, 2, 4), v(5, 2, 2, 4)], {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    Fused("TransposeMatMul", [v(4, 3), v(4, 2)], {"transA": 1}),
    Fused("BiasAdd", [v(2, 3, 4), v(4), v(2, 3, 4)], same_as="y0 = Sum(x0, x1, x2)"),
    Fused(
        "NhwcConv",
        [v(2, 4, 3, 2), v(3, 2, 1, 2), v(3)],
        same_as="""x = Transpose<perm = [0, 3, 1, 2]>(x0) w = Transpose<perm = [0, 3, 1, 2]>(x1)
            y = Conv(x, w, x2) y0 = Transpose<perm = [0, 2, 3, 1]>(y)""",
    ),
]

GELUS = [
    Fused("Gelu", [v(2, 5)]),
    Fused("BiasGelu", [v(2, 3, 4), v(4)]),
    Fused("FastGelu", [v(2, 5)]),
    Fused("FastGelu", [v(2, 3, 4), v(4)]),
    Fused("QuickGelu", [v(2, 5)]),
    Fused("QuickGelu", [v(2, 5)], {"alpha": 1.0}),
    Fused(
        "GemmFastGelu",
        [v(2, 3, 4), v(4, 2), v(2)],
        opset=20,
        same_as='p = MatMul(x0, x1) z = Add(p, x2) y0 = Gelu<approximate = "tanh">(z)',
    ),
    Fused(
        "BiasSplitGelu",
        [v(2, 3, 4), v(4)],
        opset=20,
        same_as="z = Add(x0, x1) a, b = Split<axis = 2, num_outputs = 2>(z) gate = Gelu(b) y0 = Mul(a, gate)",
    ),
]

IDS = ints([[0, 4, 2], [4, 1, 1]])
PADDING = ints([[1, 1, 1], [1, 1, 0]])
GROUPS = """shape = Shape(x) groups = Constant<value_ints = [0, 2, -1]>() r = Reshape(x, groups)
    m = ReduceMean<axes = [2]>(r) c = Sub(r, m) square = Mul(c, c) variance = ReduceMean<axes = [2]>(square)
    deviation = Sqrt(variance) normal = Div(c, deviation) back = Reshape(normal, shape)
    last = Transpose<perm = [0, 2, 3, 1]>(back) scaled = Mul(last, x1) z = Add(scaled, x2)"""
NORMALIZATIONS = [
    Fused("SimplifiedLayerNormalization", [v(2, 3, 6), v(6)], domain=""),
    Fused("SimplifiedLayerNormalization", [v(2, 3, 4), v(3, 4)], {"axis": 1, "epsilon": 0.1}, domain=""),
    Fused("SkipLayerNormalization", [v(2, 3, 6), v(2, 3, 6), v(6)]),
    Fused("SkipLayerNormalization", [v(2, 3, 6), v(1, 3, 6), v(6), v(6), v(6)], {"epsilon": 0.1}),
    Fused("SkipLayerNormalization", [v(2, 3, 6), v(2, 3, 6), v(6), v(6), v(6)], outputs=2, skipped_outputs=(1, 2)),
    Fused("SkipSimplifiedLayerNormalization", [v(2, 3, 6), v(3, 6), v(6)], {"epsilon": 0.1}),
    Fused("SkipSimplifiedLayerNormalization", [v(2, 3, 6), v(2, 3, 6), v(6)], outputs=2, skipped_outputs=(1, 2)),
    current(Fused("SkipSimplifiedLayerNormalization", [v(2, 3, 6), v(2, 3, 6), v(6), v(6)])),
    Fused("EmbedLayerNormalization", [IDS, None, v(5, 6), v(4, 6), None, v(6), v(6)], outputs=2),
    Fused("EmbedLayerNormalization", [IDS, IDS % 2, v(5, 6), v(3, 6), v(2, 6), v(6), v(6), PADDING], outputs=3),
    Fused("EmbedLayerNormalization", [IDS, None, v(5, 6), v(5, 6), None, v(6), v(6), None, IDS[1:]], outputs=2),
    Fused(
        "GroupNorm",
        [v(2, 2, 3, 4), v(4), v(4)],
        {"groups": 2, "activation": 1, "epsilon": 0.0},
        opset=17,
        same_as=f"x = Transpose<perm = [0, 3, 1, 2]>(x0) {GROUPS} gate = Sigmoid(z) y0 = Mul(z, gate)",
    ),
    Fused(
        "SkipGroupNorm",
        [v(2, 2, 3, 4), v(4), v(4), v(2, 4), v(4)],
        {"groups": 2, "activation": 0, "epsilon": 0.0},
        opset=17,
        outputs=2,
        same_as=f"""middle = Constant<value_ints = [1, 2]>() skip = Unsqueeze(x3, middle) y1 = Sum(x0, skip, x4)
            x = Transpose<perm = [0, 3, 1, 2]>(y1) {GROUPS} y0 = Identity(z)""",
    ),
]


def attention(*more, outputs=1, **attrs):
    return Fused("Attention", [v(2, 3, 4), v(4, 12), v(12), *more], {"num_heads": 2, **attrs}, outputs=outputs)


def multi_head(*inputs, outputs=1, **attrs):
    return Fused("MultiHeadAttention", list(inputs), {"num_heads": 2, **attrs}, outputs=outputs)


def group_query(*projections, last=(2, 2), tables=(), **attrs):
    inputs = [*projections, None, None, ints(last), ints(3), *tables]
    return Fused("GroupQueryAttention", inputs, {"num_heads": 4, "kv_num_heads": 2, **attrs}, outputs=3)


def tables(pairs):
    angles = np.arange(6)[:, None] * 0.7 ** np.arange(pairs)
    return [np.cos(angles), np.sin(angles)]


UNPACKED = """q, k, v = Split<axis = 3, num_outputs = 3>(x0) shape = Constant<value_ints = [2, 3, 4]>()
    query = Reshape(q, shape) key = Reshape(k, shape) value = Reshape(v, shape)
    y0 = Attention<q_num_heads = 2, kv_num_heads = 2>(query, key, value)"""
ATTENTIONS = [
    attention(),
    attention(PADDING, scale=0.9),
    attention(ints([3, 1])),
    attention(ints([3, 2, 1, 0])),
    attention(ints([[0], [1]])),
    attention(ints(np.tri(3)[None].repeat(2, 0)), mask_filter_value=-2.0),
    attention(ints([[0, 1, 1], [0, 0, 1]]), unidirectional=1, mask_filter_value=-3.0),
    attention(None, None, v(2, 2, 3, 3)),
    attention(None, v(2, 2, 2, 2, 2), unidirectional=1, outputs=2),
    attention(PADDING, np.zeros((2, 2, 2, 0, 2)), unidirectional=1, outputs=2),
    Fused("Attention", [v(2, 3, 5), v(5, 14), v(14)], {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 6]}),
    multi_head(v(2, 3, 4), v(2, 3, 4), v(2, 3, 4), unidirectional=1),
    multi_head(v(2, 2, 4), v(2, 3, 4), v(2, 3, 6), v(14)),
    multi_head(v(2, 3, 4), v(2, 3, 4), v(2, 3, 4), None, ints([3, 2]), v(2, 2, 3, 3), scale=1.0),
    current(multi_head(v(2, 2, 4), v(2, 3, 4), v(2, 3, 4), None, PADDING, v(1, 1, 2, 3))),
    multi_head(v(2, 2, 4), v(2, 2, 3, 2), v(2, 2, 3, 2), v(12)),
    multi_head(
        *(v(2, 2, 4), v(2, 2, 4), v(2, 2, 4), v(12), None, None, v(2, 2, 1, 2), v(2, 2, 1, 2)),
        unidirectional=1,
        outputs=3,
    ),
    Fused("MultiHeadAttention", [v(2, 3, 2, 3, 2)], {"num_heads": 2}, opset=23, same_as=UNPACKED, oracle="reference"),
    group_query(v(2, 3, 32), v(2, 3, 16), v(2, 3, 16), scale=0.5),
    current(group_query(v(2, 3, 32), v(2, 3, 16), v(2, 3, 16), last=(2, 0), softcap=0.5)),
    group_query(v(2, 3, 128), None, None, tables=tables(8), do_rotary=1),
    group_query(v(2, 3, 128), v(2, 3, 64), v(2, 3, 64), tables=tables(8), do_rotary=1, rotary_interleaved=1),
    Fused("RotaryEmbedding", [v(2, 3, 8), IDS.astype(np.int64), *tables(2)]),
    Fused("RotaryEmbedding", [v(2, 2, 3, 4), np.array([2]), *tables(2)], {"interleaved": 1}),
    Fused("RotaryEmbedding", [v(2, 3, 12), np.array([0]), *tables(2)], {"rotary_embedding_dim": 4, "num_heads": 2}),
]

CASES = [*LAYERS, *GELUS, *NORMALIZATIONS, *ATTENTIONS]
