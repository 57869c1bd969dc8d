"""Exports Keras 3 models through TensorFlow and tf2onnx, untrained."""

import keras
import numpy as np

from benchmarks import MODELS

if __name__ == "__main__":
    MODELS.mkdir(exist_ok=True)
    keras.utils.set_random_seed(0)
    layers = keras.layers
    recurrent = [layers.Bidirectional(layers.LSTM(32, return_sequences=True)), layers.GRU(32)]
    models = {
        "keras_resnet50v2": keras.applications.ResNet50V2(weights=None, input_shape=(64, 64, 3), classes=10),
        "keras_cnn": keras.Sequential(
            [
                keras.Input((64, 64, 3)),
                layers.Conv2D(16, 3, padding="same"),
                layers.BatchNormalization(),
                layers.ReLU(),
                layers.MaxPooling2D(),
                layers.SeparableConv2D(32, 3, strides=2, padding="same"),
                layers.BatchNormalization(),
                layers.Activation("swish"),
                layers.AveragePooling2D(4),
                layers.Flatten(),
                layers.Dropout(0.2),
                layers.Dense(10, activation="softmax"),
            ]
        ),
        "keras_rnn": keras.Sequential([keras.Input((28, 28)), *recurrent, layers.Dense(10, activation="softmax")]),
    }
    for name, model in models.items():
        model(np.zeros((1, *model.input_shape[1:]), np.float32))
        model.export(MODELS / f"{name}.onnx", format="onnx", verbose=False)
