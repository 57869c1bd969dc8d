"""Dice, focal, sums of terms and small logits, against the manual's formulas in NumPy and finite differences."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

from tests.data.files import png, zipped
from tests.support import LR, fit, labels, linear, make_model, normal, numeric_gradient, predict, refused, tensors_of

ROWS, HEIGHT, WIDTH, VOID = 5, 4, 6, 255
X = normal(ROWS, 2, HEIGHT, WIDTH, scale=2)
NOISE = normal(ROWS, 3, HEIGHT, WIDTH, seed=1)
CLASSES = NOISE.argmax(axis=1)
CLASSES[1] %= 2  # this image lacks a class
IS_VOID = normal(ROWS, HEIGHT, WIDTH) > 1
IS_VOID[2] = True
WITH_VOID = np.where(IS_VOID, VOID, CLASSES)
ONE_HOT = np.moveaxis(np.eye(3)[CLASSES], 3, 1)
BITS = (NOISE > 0.3).astype(np.uint8)
VOID_BITS = np.where(IS_VOID[:, None], VOID, BITS)
WEIGHTS = [0.5, 2, 1]


def segmenter(units=3, stride=1, then="y = Identity(z)", shape="n, c, a, b"):
    nodes = f"z = Conv<strides = [{stride}, {stride}]>(x, w) {then}"
    return make_model(f"m (float[n, 2, h, k] x) => (float[{shape}] y) {{ {nodes} }}", {"w": (units, 2, 1, 1)})


def logits(w, stride=1, x=X):
    z = np.einsum("oc,nchw->nohw", w[..., 0, 0].astype(float), x[..., ::stride, ::stride])
    return np.einsum("ah,nchw,bw->ncab", bilinear(z.shape[2], x.shape[2]), z, bilinear(z.shape[3], x.shape[3]))


def bilinear(old, new):
    """Pillow enlarges with half-pixel centres."""
    return np.asarray(Image.fromarray(np.eye(old, dtype="f")).resize((old, new), Image.Resampling.BILINEAR), float)


def chances_and_truth(z, y):
    """Return them as rows, classes and pixels, with what counts."""
    if y.ndim == 3:
        truth, counted = y[:, None] == np.arange(3)[:, None, None], (y != VOID)[:, None].repeat(3, axis=1)
        p = np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)
    else:
        p, truth, counted = 1 / (1 + np.exp(-z)), y == 1, y != VOID
    return (x.reshape(*z.shape[:2], -1) for x in (p, truth, counted))


def dice(z, y, weights=None):
    images = []
    for image in zip(*chances_and_truth(z, y), strict=True):
        if image[2].any():
            each = [(2 * p[c] @ t[c] + 1) / (p[c].sum() + t[c].sum() + 1) for p, t, c in zip(*image, strict=True)]
            images.append(1 - np.average(each, weights=weights))
    return np.mean(images)


def focal(z, y, gamma=2, weights=(1, 1, 1)):
    p, truth, counted = chances_and_truth(z, y)
    if y.ndim == 3:
        return np.average(-((1 - p[truth]) ** gamma) * np.log(p[truth]), weights=np.take(weights, truth.nonzero()[1]))
    right = np.where(truth, p, 1 - p)
    return (-np.take(weights, truth) * (1 - right) ** gamma * np.log(right))[counted].mean()


class Case(NamedTuple):
    loss: Any
    target: np.ndarray
    formula: Callable
    model: Any = segmenter()
    stride: int = 1
    on_cuda: bool = False

    @property
    def data(self):
        return {"x": X, "y": self.target}


IGNORING = {"ignore_index": VOID}
SOFTMAX, SIGMOID = "y = Softmax<axis = 1>(z)", "y = Sigmoid(z)"
LAST = "y = Transpose<perm = [0, 2, 3, 1]>(z)"
FLAT = "one = Constant<value_ints = [1]>() y = Squeeze(z, one)"
CASES = {
    "dice": Case("dice", CLASSES, lambda z: dice(z, CLASSES)),
    "dice, one-hot, behind Softmax": Case("dice", ONE_HOT, lambda z: dice(z, CLASSES), segmenter(then=SOFTMAX)),
    "dice, channels last": Case("dice", CLASSES, lambda z: dice(z, CLASSES), segmenter(then=LAST)),
    "dice by channel, last": Case("dice", np.moveaxis(BITS, 1, 3), lambda z: dice(z, BITS), segmenter(then=LAST)),
    "dice of one logit": Case("dice", BITS[:, 0], lambda z: dice(z, BITS[:, :1]), segmenter(1)),
    "dice without channels": Case("dice", BITS[:, 0], lambda z: dice(z, BITS[:, :1]), segmenter(1, 1, FLAT, "n, a, b")),
    "focal, one-hot": Case("focal", ONE_HOT, lambda z: focal(z, CLASSES)),
    "focal, told to use sigmoids": Case(
        {"name": "focal", "activation": "sigmoid"}, ONE_HOT, lambda z: focal(z, ONE_HOT)
    ),
    "terms with every option": Case(
        [
            {"name": "focal", "gamma": 0.5, "class_weights": WEIGHTS, "weight": 2},
            {"name": "dice", "class_weights": WEIGHTS, "weight": 0.3} | IGNORING,
        ],
        WITH_VOID,
        lambda z: 2 * focal(z, WITH_VOID, 0.5, WEIGHTS) + 0.3 * dice(z, WITH_VOID, WEIGHTS),
        on_cuda=True,
    ),
    "terms by channel, behind Sigmoid": Case(
        {"y": [{"name": "focal", "class_weights": [1, 3]} | IGNORING, {"name": "dice", "class_weights": WEIGHTS}]},
        VOID_BITS,
        lambda z: focal(z, VOID_BITS, 2, [1, 3]) + dice(z, VOID_BITS, WEIGHTS),
        segmenter(then=SIGMOID),
        on_cuda=True,
    ),
    "small logits": Case(
        ["cross_entropy", {"name": "dice"} | IGNORING],
        WITH_VOID,
        lambda z: focal(z, WITH_VOID, 0) + dice(z, WITH_VOID),
        segmenter(stride=2),
        stride=2,
        on_cuda=True,
    ),
    "small chances": Case(
        "auto", np.moveaxis(ONE_HOT, 1, 3), lambda z: focal(z, CLASSES, 0), segmenter(3, 2, SOFTMAX), 2
    ),
    "a small binary mask": Case(
        ["auto", "dice"],
        BITS[:, 0],
        lambda z: focal(z, BITS[:, :1], 0) + dice(z, BITS[:, :1]),
        segmenter(1, 2, FLAT, "n, a, b"),
        stride=2,
    ),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@each_case
@pytest.mark.parametrize("micro_batch_size", [pytest.param(None, marks=pytest.mark.slow), 2])
def test_value_and_gradient(case, micro_batch_size):
    """Neither the passes nor the validation batches divide the rows."""
    w = tensors_of(case.model)["w"]
    outcome = fit(case.model, case.data, validation=case.data, loss=case.loss, micro_batch_size=micro_batch_size)
    expected = case.formula(logits(w, case.stride))
    assert (outcome.metrics["loss"], outcome.baseline["val_loss"]) == pytest.approx((expected, expected), rel=1e-5)
    gradient = numeric_gradient(lambda value: case.formula(logits(value, case.stride)), w)
    np.testing.assert_allclose((w - outcome.tensors["w"]) / LR, gradient, atol=1e-5)
    assert ("logits_resized" in outcome.warnings) == (case.stride > 1)
    assert "result_differs" not in outcome.warnings


@pytest.mark.slow
@pytest.mark.parametrize("name", ["focal, told to use sigmoids", "a small binary mask", "small chances"])
def test_evaluate_takes_the_loss_from_the_result(name, engine):
    case = CASES[name]
    trained = fit(case.model, case.data, engine, validation=case.data, loss=case.loss)
    measured = fit(trained.model, case.data, task="evaluate", batch_size=2).metrics
    assert measured == pytest.approx({key: trained.metrics[f"val_{key}"] for key in measured}, rel=1e-5)
    assert predict(trained.model, x=X).shape == predict(case.model, x=X).shape


def test_a_jobs_own_config_runs_again():
    case = CASES["terms with every option"]
    first = fit(case.model, case.data, loss=case.loss)
    assert fit(case.model, case.data, loss=first.report["config"]["loss"]).metrics == first.metrics
    terms = first.report["metrics"]["before"]["outputs"]["y"]["terms"]
    z = logits(tensors_of(case.model)["w"])
    expected = {"focal": focal(z, WITH_VOID, 0.5, WEIGHTS), "dice": dice(z, WITH_VOID, WEIGHTS)}
    assert {term["name"]: term["loss"] for term in terms} == pytest.approx(expected, rel=1e-5)


def test_balanced_dice_weighs_each_channel_by_its_pixels():
    outcome = fit(segmenter(), {"x": X, "y": BITS}, loss={"name": "dice", "class_weights": "balanced"})
    expected = dice(logits(tensors_of(segmenter())["w"]), BITS, 1 / BITS.sum(axis=(0, 2, 3)))
    assert outcome.metrics["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("target", [CLASSES, BITS], ids=["softmax", "sigmoid"])
def test_sure_scores_keep_the_gradient_finite(target):
    outcome = fit(segmenter(), {"x": X * 1e3, "y": target}, loss=[{"name": "focal", "gamma": 0.5}, "dice"])
    assert np.isfinite(outcome.tensors["w"]).all()


@pytest.mark.parametrize("task", [pytest.param("train", marks=pytest.mark.slow), "evaluate"])
@pytest.mark.parametrize("name", ["dice", "dice by channel, last", "dice without channels", "small logits"])
def test_overlaps_by_class(name, task):
    case = CASES[name]
    z = logits(tensors_of(case.model)["w"], case.stride)
    if name == "dice by channel, last":
        true, predicted = case.target.reshape(-1, 3), np.moveaxis(z > 0, 1, 3).reshape(-1, 3)
    else:
        counted = case.target != VOID
        true, predicted = case.target[counted], (z.argmax(axis=1) if z.shape[1] > 1 else z[:, 0] > 0)[counted]
    report = fit(case.model, case.data, loss=case.loss, task=task).report
    figures = report["metrics"]["before" if task == "train" else "after"]
    expected = metrics.jaccard_score(true, predicted, average=None)
    assert [item["iou"] for item in figures["outputs"]["y"]["classes"]] == pytest.approx(expected)
    assert figures["mean_iou"] == pytest.approx(expected.mean())
    assert figures["mean_dice"] == pytest.approx(metrics.f1_score(true, predicted, average="macro"))


def test_a_new_head_on_small_logits_learns_image_masks():
    """It has as many old classes as its output has rows and columns."""
    masks = np.kron(labels(36, 5).reshape(9, 2, 2) % 3, np.ones((8, 8), int)).astype(np.uint8)
    files = {f"images/{i}.png": png(np.eye(3, dtype=np.uint8)[mask] * 255) for i, mask in enumerate(masks)}
    files |= {f"masks/{i}.png": png(mask) for i, mask in enumerate(masks)}
    nodes = "p = AveragePool<kernel_shape = [4, 4], strides = [4, 4]>(x) y = Conv(p, w)"
    model = make_model(f"m (float[n, 3, 16, 16] x) => (float[n, 4, 4, 4] y) {{ {nodes} }}", {"w": (4, 3, 1, 1)})
    settings = {"loss": ["auto", "dice"], "epochs": 30, "optimizer": {"lr": 0.2}, "data": {"augment": "flip"}}
    outcome = fit(model, zipped(files), replace_head=True, **settings)
    assert outcome.report["metrics"]["after"]["mean_iou"] > 0.95
    assert predict(outcome.model, x=normal(1, 3, 16, 16)).shape == (1, 3, 4, 4)


@pytest.mark.parametrize(
    ("model", "target", "shape"),
    [
        (segmenter(5), CLASSES[..., None], (3, 4, 6)),
        (segmenter(5), np.moveaxis(BITS, 1, 3), (3, 4, 6)),
        (segmenter(2, 2), ONE_HOT[:, [0, 1, 2, 2]], (4, 2, 3)),
        (segmenter(5, 2, LAST), CLASSES[:, None], (2, 3, 3)),
    ],
)
def test_a_new_head_has_the_masks_classes_wherever_their_channels_are(model, target, shape):
    assert predict(fit(model, {"x": X, "y": target}, replace_head=True).model, x=X).shape[1:] == shape


def test_void_pixels_do_not_become_a_class():
    with refused("label_out_of_range", "255 means unlabelled"):
        fit(segmenter(), {"x": X, "y": WITH_VOID}, loss=["cross_entropy", "dice"], replace_head=True)
    with refused("invalid_value", "255 means unlabelled"):
        fit(segmenter(), {"x": X, "y": VOID_BITS}, loss="dice")
    with refused("invalid_value") as caught:
        fit(segmenter(), {"x": X, "y": BITS * 255}, loss="dice")
    assert not caught.value.remedies


def test_a_mask_that_may_be_cropped_is_not_resized():
    model = make_model("m (float[n, 2, 4, 6] x) => (float[n, 3, 2, 4] y) { y = Conv(x, w) }", {"w": (3, 2, 3, 3)})
    with refused("shape_mismatch", "[5, 3, 2, 4]"):
        fit(model, {"x": X, "y": CLASSES})
    with refused("shape_mismatch", "only scores for a mask"):
        fit(segmenter(stride=2), {"x": X, "y": NOISE})


@pytest.mark.parametrize(("target", "several"), [(labels(ROWS, 3), False), (np.ones((ROWS, 3)), True)])
def test_a_prediction_knows_what_focal_trained(target, several):
    x = {"x": normal(ROWS, 4)}
    model = fit(linear(), x | {"y": target}, loss="focal", epochs=50).model
    (recorded,) = json.loads({item.key: item.value for item in model.metadata_props}["onnxfit.losses"])["y"]
    assert recorded == {"name": "focal", "weight": 1, "gamma": 2, "activation": "sigmoid" if several else "softmax"}
    lines = fit(model, x, task="predict").files["predictions.csv"].decode().split()[1:]
    scores = predict(model, **x)
    expected = [";".join(map(str, np.flatnonzero(row > 0 if several else row == row.max()))) for row in scores]
    assert [line.split(",")[1] for line in lines] == expected


@pytest.mark.parametrize(
    ("loss", "target", "code", "words"),
    [
        ([], CLASSES, "invalid_config", "at least 1"),
        (["dice", "crossentropy"], CLASSES, "invalid_config", "`loss[1].name`"),
        ({"y": [{"gama": 1}]}, CLASSES, "invalid_config", "`loss.y[0]`, there is no key 'gama'"),
        (["dice", "mse"], CLASSES, "invalid_config", "different kinds"),
        (["cross_entropy", "binary_cross_entropy"], ONE_HOT, "invalid_config", "different kinds"),
        (["output", "auto"], CLASSES, "invalid_config", "several terms"),
        ([{"ignore_index": 0}, {"ignore_index": 1}], CLASSES, "invalid_config", "share one `ignore_index`"),
        ({"name": "dice", "label_smoothing": 0.1}, CLASSES, "invalid_config", "smoothing"),
        ({"name": "mse", "activation": "sigmoid"}, NOISE, "invalid_config", "`activation`"),
        ("dice", NOISE, "invalid_value", "0 to 1"),
        (["dice", "focal"], WITH_VOID, "label_out_of_range", '"name": "dice", "ignore_index": 255'),
        ({"name": "dice", "class_weights": [1, 2]}, BITS, "invalid_loss", "each channel"),
        (["mse", {"name": "l1", "class_weights": [1, 2, 3]}], NOISE, "invalid_loss", "no class weights"),
        ("detection", CLASSES, "invalid_loss", "needs a detector"),
    ],
)
def test_losses_that_do_not_fit(loss, target, code, words):
    with refused(code, words):
        fit(segmenter(), {"x": X, "y": target}, loss=loss)
