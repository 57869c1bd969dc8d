"""The node tests that onnxfit does not pass, by kind. Each must go on failing in the way that is given."""

import re
from dataclasses import dataclass

REFUSED = "refused as unsupported_operator"
BLOCKED = "right outputs, and blocked"
OTHER_OUTPUTS = "other outputs"
NOT_FINITE = "right outputs, and a gradient that is not finite"


@dataclass(frozen=True)
class Kind:
    reason: str
    outcomes: list[str]
    names: str
    """A regular expression for the start of a test's name."""

    def covers(self, name):
        return re.match(self.names, name.removeprefix("test_")) is not None


EXCEPTIONS = [
    Kind(
        "opset 18, which jobs are compiled to, has no 8-bit floats and no types of under 8 bits",
        [REFUSED],
        r"cast.*(FLOAT[468]|INT[24])|quantizelinear_(e[45]m|float[468])",
    ),
    Kind(
        "opset 18 lacks these operators on text, files and bits, or their signed and string forms",
        [REFUSED],
        r"string_(concat|split)|regex|equal_string|image_decoder|bitcast|bitshift_\w+_int|dequantizepacked"
        r"|(un)?pack_(?!.*expanded)",
    ),
    Kind(
        "ONNX Runtime lacks the preview domains",
        [REFUSED],
        r"adagrad|adam|(nesterov_)?momentum|flexattention(?!.*expanded)",
    ),
    Kind(
        "trees pass no gradient, and not every runtime has this form", [REFUSED, BLOCKED], r"ai_onnx_ml_tree_ensemble"
    ),
    Kind("the aspect ratio rounds a size up", [REFUSED], r"resize_downsample_sizes_nearest_not_smaller"),
    Kind(
        "these operators pass no gradient",
        [BLOCKED],
        r"det_|roialign|optional_get_element_(optional_)?tensor|dynamicquantizelinear(?!.*expanded)",
    ),
    Kind(
        "at inference, draws become their mean and BatchNormalization uses its running statistics",
        [OTHER_OUTPUTS],
        r"bernoulli|training_dropout(?!_zero_ratio)|batchnorm_\w+_training_mode",
    ),
    Kind("integers of under 8 bits are held in a wider type", [OTHER_OUTPUTS], r"quantizelinear_u?int[24]"),
    Kind(
        "the answer is lost in float32's rounding",
        [OTHER_OUTPUTS],
        r"log1p_near_negative_one_float64|sce_small_loss_float(32|64)",
    ),
    Kind(
        "the test counts what `ceil_mode` adds as padding, and PyTorch and current ONNX Runtime do not",
        [OTHER_OUTPUTS],
        r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    ),
    Kind("the true slope is infinite or NaN there", [NOT_FINITE], r"acosh_example|(expm1|log1p)_special_values"),
]
