"""The jobs whose results are recorded. Never change one; add another.

A job that trains names its learning rate. AdamW gets a large `eps` wherever a gradient is zero but for rounding, as it
is for a bias in front of a norm: with 1e-8 it would turn that noise into full steps, which differ from CPU to CPU.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.golden import datasets


@dataclass(frozen=True)
class GoldenJob:
    export: str
    write_dataset: Callable[[Path], Path]
    config: dict
    false_warnings: tuple = ()
    """The release gave these, and was wrong."""


JOBS = {
    "adamw_with_batchnorm": GoldenJob(
        "torch_cnn_unfolded",
        datasets.float_images,
        {"batch_size": 16, "optimizer": {"lr": 0.01}},
    ),
    "sgd_with_dropout_and_clipping": GoldenJob(
        "legacy_cnn_training_merged",
        datasets.byte_images,
        {
            "epochs": 4,
            "batch_size": 10,
            "seed": 7,
            "optimizer": {"name": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 0.01},
            "schedule": {"name": "linear", "warmup_steps": 3},
            "clip_grad_norm": 1.0,
            "batchnorm": {"variance": "sample"},
        },
    ),
    "restored_batchnorm_with_augmentation": GoldenJob(
        "torch_cnn_folded",
        datasets.four_folders,
        {
            "batch_size": 12,
            "optimizer": {"lr": 0.01, "eps": 1e-3},
            "data": {"augment": True, "mean": [0.3, 0.25, 0.2], "std": [0.5, 0.6, 0.7]},
        },
    ),
    "new_head_on_frozen_backbone": GoldenJob(
        "torch_cnn_sidecar",
        datasets.three_folders,
        {"epochs": 4, "batch_size": 16, "replace_head": True, "freeze": ["*"], "optimizer": {"lr": 0.05}},
    ),
    "fixed_batch_size_and_frozen_stem": GoldenJob(
        "legacy_cnn_batch_1",
        datasets.float_images,
        {
            "batch_size": 20,
            "shuffle": False,
            "validation_split": 0,
            "freeze": ["/conv/*"],
            "optimizer": {"name": "sgd", "lr": 0.1},
            "schedule": "constant",
            "batchnorm": {"restore_folded": False},
        },
    ),
    "recalibration": GoldenJob(
        "legacy_cnn_unfolded",
        datasets.four_folders,
        {"task": "recalibrate", "batch_size": 16, "optimizer": {"lr": 0.001}},
    ),
    "recalibration_after_training": GoldenJob(
        "legacy_cnn_unfolded",
        datasets.byte_images,
        {
            "epochs": 2,
            "batch_size": 16,
            "optimizer": {"name": "sgd", "lr": 0.1},
            "batchnorm": {"recalibrate_after": True, "momentum": 0.5, "layers": {"block.*": "frozen"}},
            "data": {"channel_order": "bgr"},
        },
    ),
    "transformer_with_label_smoothing": GoldenJob(
        "torch_transformer",
        datasets.tokens,
        {
            "batch_size": 16,
            "loss": {"label_smoothing": 0.1},
            "optimizer": {"lr": 0.01, "betas": [0.8, 0.95], "eps": 1e-3, "weight_decay": 0.2},
            "schedule": {"warmup_steps": 2},
        },
    ),
    "two_outputs": GoldenJob(
        "torch_two_heads",
        datasets.moves_and_values,
        {
            "batch_size": 16,
            "validation_split": 0.3,
            "loss": {"policy": "auto", "value": {"name": "huber", "target": "outcome", "delta": 0.5, "weight": 0.3}},
            "optimizer": {"lr": 0.02},
            "clip_grad_norm": 0.5,
        },
    ),
    "segmentation_with_ignored_pixels": GoldenJob(
        "legacy_segmenter",
        datasets.images_with_masks,
        {
            "batch_size": 8,
            "loss": {"ignore_index": 255, "class_weights": [0.5, 1, 2]},
            "optimizer": {"lr": 0.02, "eps": 1e-4},
            "data": {"augment": ["flip"]},
        },
    ),
    "keras_with_its_own_rescaling": GoldenJob(
        "keras_cnn",
        datasets.four_folders,
        {"batch_size": 16, "optimizer": {"lr": 0.01, "eps": 1e-3}},
    ),
    "balanced_classes_from_a_table": GoldenJob(
        "sklearn_mlp",
        datasets.table_with_text_labels,
        {"batch_size": 16, "validation_split": 0.25, "loss": {"class_weights": "balanced"}, "optimizer": {"lr": 0.03}},
        # The model's own table gives the order, and its `label` follows the scores that are trained.
        false_warnings=("class_order", "outputs_without_loss"),
    ),
    "regression_with_early_stopping": GoldenJob(
        "sklearn_mlp_regressor",
        datasets.noisy_amounts,
        {
            "epochs": 30,
            "batch_size": 8,
            "validation_split": 0.4,
            "early_stopping": {"patience": 2},
            "optimizer": {"name": "sgd", "lr": 0.03, "momentum": 0.5},
            "data": {"target": "price", "mean": 10, "std": 4},
        },
    ),
}
