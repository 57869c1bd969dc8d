"""Requests that together provoke every remedy that is offered at submit."""

import numpy as np

from onnxfit.jobs.example import small_cnn
from tests.app import text_remedy_cases
from tests.app.remedy_case import Case
from tests.data import test_colour_masks as masks
from tests.data import test_remedies as about_data
from tests.data.files import zipped
from tests.jobs.test_feature_scales import DATA as WILD_FEATURES
from tests.jobs.test_feature_scales import MODEL as DENSE
from tests.jobs.test_quantised import with_codes_as_output
from tests.jobs.test_trainability import DET, REFUSED, SCORES, model_of
from tests.model.test_doubtful import DATA as SEQUENCES
from tests.model.test_doubtful import NOISE, model_with
from tests.model.test_image_preprocessing import IMAGES
from tests.model.test_image_preprocessing import classifier as image_classifier
from tests.objectives import test_advice as about_targets
from tests.objectives.detection.models import detector, detector_of_whole_strides, scenes, yolo_zip
from tests.objectives.feeding.models import DATA as STEPS
from tests.objectives.feeding.models import gru, with_state
from tests.objectives.feeding.test_constants import STATES, by_rate
from tests.objectives.test_class_outputs import classifier
from tests.objectives.test_losses import two_heads
from tests.objectives.test_own_loss import with_loss
from tests.support import labels, linear, make_model, mlp, mlp_data, norm_tensors, normal

X, Y = about_targets.X, about_targets.Y
ROWS = {"x": X, "y": Y}
FIVE_CLASSES = {"x": X, "y": labels(12, 5)}
PICTURES = {"x": about_data.PIXELS, "y": about_data.Y}
HEAD = about_targets.HEAD
NORM = "BatchNormalization(g, bn_scale, bn_bias, bn_mean, bn_var)"
BLOCKED = model_of(*REFUSED["a blocker between the layers"][:2])
BLOCKED_BEHIND_NORM = model_of(SCORES, f"g = Gemm(x, w) h = {NORM} {DET} y = Gemm(b, head)", **norm_tensors("bn", 4))
BLOCKED_WITH_BIAS = model_of(SCORES, f"h = Gemm(x, w) {DET} y = Gemm(b, head, bias)")
BY_IDS = make_model("m (int64[n, 1] x) => (float[n, 3] y) { e = Gather(w, x) y = Flatten(e) }", {"w": (3, 3)})
IDS = {"x": Y[:, None], "y": Y}
NORM_OVER_PAIRS = make_model(
    f"""m (float[2, 3, 4] x) => (float[2, 3] y) {{
        g = Reshape(x, steps) h = {NORM} f = Reshape(h, rows) y = MatMul(f, w) }}""",
    {"steps": [6, 4], "rows": [2, 12], "w": (12, 3)} | norm_tensors("bn", 4),
)
FIVE_ROWS = {"x": normal(5, 3, 4), "y": labels(5, 3)}
WITH_FREQUENCIES = model_with("freqs", NOISE[0], "Mul")
POLICY = {"x": X, "policy": about_targets.UNLABELLED, "value": X[:, 0]}
FREEZE_STATISTICS = ["Freeze the statistics"]
TIME_FIRST = gru("float[s0, s1, 3] x", "float[s0, s1, 4] y")


def renamed(model, old, new):
    """Exporters put dots in names, which a dotted path must not cut."""
    for value in [*model.graph.input, *model.graph.output]:
        value.name = new if value.name == old else value.name
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
    return model


# By the file or folder in `onnxfit` that words the remedies.
BY_SOURCE = {
    **text_remedy_cases.BY_SOURCE,
    "data": {
        **{
            name: Case(model, data, {"data": config}, offered)
            for name, (model, data, config, _, offered) in about_data.CASES.items()
        },
        "an ImageNet classifier": Case(
            image_classifier(classes=1000),
            IMAGES,
            {"replace_head": True},
            ["Scale as for ImageNet"],
            "imagenet_mean_missing",
        ),
        "void in masks": Case(
            masks.segmenter(),
            zipped(masks.pairs(masks=masks.WITH_VOID) | {"labelmap.txt": masks.LABELMAP + "void:224,224,192"}),
            {"replace_head": True},
            ["Learn void as a class"],
            "pixels_ignored",
        ),
        "scaled ids": Case(BY_IDS, IDS, {"data": {"divide_by": 2, "mean": 1, "std": 3}}, ["Do not scale"]),
        "a list of augmentations": Case(linear(), ROWS, {"data": {"augment": ["flip"]}}, ["Do not augment"]),
        "a mosaic for a classifier": Case(
            small_cnn(8, (4, 4)),
            {"image": normal(12, 1, 8, 8), "y": labels(12, 10)},
            {"data": {"augment": ["flip", "mosaic"]}},
            ["Augment without mosaic"],
        ),
        "more named classes": Case(
            linear(), {"x": X, "y": labels(12, 4)}, {"data": {"classes": [3, 2, 1, 0]}, "freeze": ["b"]}, [HEAD]
        ),
    },
    "objectives/supervised": {
        **{
            name: Case(model, {"x": X} | data, config, offered)
            for name, (model, data, config, offered) in about_targets.CASES.items()
            if offered
        },
        "labels that the table lacks": Case(classifier(), ROWS, {}, ["They are positions from 0", HEAD]),
        "two classes for one value": Case(
            linear(4, 1),
            {"x": X, "y": Y % 2},
            {"loss": {"name": "cross_entropy"}},
            ["The value is yes or no", HEAD, "The value is an amount"],
        ),
        "a void label for a new head": Case(
            linear(),
            {"x": X, "y": np.where(np.arange(12) == 5, 255, Y)},
            {"replace_head": True},
            ["255 means unlabelled", "They are amounts", "They are classes all the same"],
        ),
        "a loss's name for two outputs": Case(two_heads(), POLICY, {"loss": "auto"}, [about_targets.IGNORE]),
        "a target of its own": Case(
            linear(),
            {"x": X, "kind": Y},
            {"loss": {"y": {"name": "mse", "target": "kind"}}},
            ["They are classes", HEAD],
        ),
    },
    "objectives/feeding/constants.py": {
        "a misnamed state": Case(with_state(), STEPS | {"start": STATES}, {}, ["Start the states at zero"]),
        "an absent scalar": Case(renamed(by_rate(), "rate", "rate.1"), {"x": X[:, :3], "y": Y}, {}, ["Use 16000"]),
    },
    "objectives/feeding/axes.py": {
        "a name against the graph": Case(
            renamed(gru("float[batch, T, 3] x", "float[batch, T, 4] y"), "x", "input.1"),
            {"input.1": STEPS["x"], "y": STEPS["y"]},
            {},
            ["The rows lie on axis 1", "Run one row at a time"],
        ),
    },
    "objectives/detection": {
        "boxes of other classes": Case(
            detector("joined_free"),
            yolo_zip(scenes(), names=["bolt", "nut", "washer"]),
            {},
            [HEAD, "They are the model's classes, in this order"],
        ),
        "a size between the strides": Case(
            detector_of_whole_strides(),
            yolo_zip(scenes()),
            {"data": {"size": 70}},
            ["Resize to 96 \N{MULTIPLICATION SIGN} 96"],
        ),
    },
    "objectives/padding.py": {
        "less than a batch to validate": Case(
            with_loss(4),
            {"x": X},
            {"loss": "output", "validation_split": 0.2, "early_stopping": {"patience": 2}},
            ["Do not validate"],
        ),
    },
    "compiler/independence.py": {
        "an output's wrong axis": Case(
            renamed(TIME_FIRST, "y", "y.0"), STEPS, {"data": {"batch_axes": {"x": 1, "y.0": 0}}}, ["Use what was found"]
        ),
    },
    "compiler/batchnorm.py": {
        "batches of one": Case(mlp(), mlp_data(), {"batch_size": 1}, FREEZE_STATISTICS),
        "passes of one": Case(mlp(), mlp_data(), {"micro_batch_size": 1}, FREEZE_STATISTICS),
        "batches of one, by layer": Case(
            mlp(), mlp_data(), {"batch_size": 1, "batchnorm": {"layers": {"b*": "train"}}}, FREEZE_STATISTICS
        ),
        "batches of one, then recalibration": Case(
            mlp(), mlp_data(), {"batch_size": 1, "batchnorm": {"recalibrate_after": True}}, FREEZE_STATISTICS
        ),
    },
    "compiler/vmap.py": {
        "half a group": Case(NORM_OVER_PAIRS, FIVE_ROWS, {}, ["Use batches of 4"]),
        "half a group a pass": Case(NORM_OVER_PAIRS, FIVE_ROWS, {"micro_batch_size": 1}, ["Use batches of 2"]),
    },
    "core/ports.py": {
        "another size": Case(about_data.cnn(), PICTURES, {"data": {"size": 16}}, ["Resize to 6 x 8"]),
    },
    "model/selection.py": {
        "nothing to train": Case(linear(), ROWS, {"train_only": ["fc"]}, ["Train every parameter"]),
        "nothing to freeze": Case(linear(), ROWS, {"freeze": ["fc"]}, ["Remove 'fc'"]),
        "two slips": Case(linear(), ROWS, {"freeze": ["fc", "b", "head"]}, ["Remove 'fc', 'head'"]),
        "a slip in each list": Case(
            linear(), ROWS, {"train_only": ["w", "fc"], "freeze": ["head"]}, ["Remove 'fc', 'head'"]
        ),
    },
    "training/obstacles.py": {
        "a blocker": Case(BLOCKED, ROWS, {}, ["Freeze these"]),
        "a blocker and a frozen bias": Case(BLOCKED_WITH_BIAS, ROWS, {"freeze": ["bias"]}, ["Freeze these"]),
        "a blocker before a new head": Case(
            BLOCKED, ROWS, {"replace_head": True, "optimizer": {"head_lr": 0.5}}, ["Freeze these"]
        ),
        "a blocker behind statistics": Case(
            BLOCKED_BEHIND_NORM,
            ROWS,
            {"freeze": ["head"], "micro_batch_size": 4, "validation_split": 0.25, "early_stopping": {}},
            ["Only recalibrate"],
        ),
        "a blocker, and statistics to recalibrate": Case(
            BLOCKED_BEHIND_NORM, ROWS, {"batchnorm": {"recalibrate_after": True}}, ["Freeze these"]
        ),
    },
    "training/unmoved.py": {
        "doubtful constants": Case(
            WITH_FREQUENCIES, SEQUENCES, {"freeze": ["v"]}, ["Train them too"], "weights_not_trained"
        ),
    },
    "jobs/planning.py": {
        "more classes to evaluate": Case(linear(), FIVE_CLASSES, {"task": "evaluate", "replace_head": True}, []),
        "a new head in evaluation": Case(linear(), ROWS, {"task": "evaluate", "replace_head": True}, ["Keep the head"]),
    },
    "jobs/quantised.py": {
        "packed weights": Case(*text_remedy_cases.PACKED, {"loss": "mse"}, ["Train with LoRA"]),
        "packed weights before a head": Case(
            *text_remedy_cases.PACKED_BODY, {"loss": "mse"}, ["Train with LoRA"], "quantised_form"
        ),
        "more classes for codes": Case(with_codes_as_output(), FIVE_CLASSES, {"replace_head": True}, []),
        "a new head for codes": Case(with_codes_as_output(), ROWS, {"replace_head": True}, ["Keep the head"]),
    },
    "jobs/feature_scales.py": {
        "no features": Case(BY_IDS, IDS, {"standardize_features": True}, ["Leave the inputs as they are"]),
        "wild scales": Case(DENSE, WILD_FEATURES, {"freeze": ["w", "b"]}, ["Standardise them"], "feature_scales"),
        "wild scales for a new head": Case(
            DENSE, WILD_FEATURES, {"replace_head": True, "data": {"mean": 1}}, ["Standardise them"], "feature_scales"
        ),
    },
}
CASES = {name: case for cases in BY_SOURCE.values() for name, case in cases.items()}
