"""A small pretrained detector on new classes, against PyTorch, and one of YOLOv8n's size at 640 pixels."""

from benchmarks import MODELS

FOLDER = MODELS / "detection"
EPOCHS = 5
BATCH = 16
