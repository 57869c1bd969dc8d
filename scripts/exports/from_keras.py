"""Exports a Keras network through TensorFlow and tf2onnx."""

import keras
import numpy as np

from scripts.exports.saving import FOLDER, Source, save


def classifier() -> keras.Model:
    """Return a network for 12 × 12 colour images, which takes pixels from 0 to 255."""
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((12, 12, 3), name="image"),
            layers.Rescaling(1 / 255),
            layers.Conv2D(6, 3, strides=2, padding="same", use_bias=False),
            layers.BatchNormalization(),
            layers.Activation("swish"),
            layers.SeparableConv2D(8, 3, padding="same", activation="tanh"),
            layers.BatchNormalization(),
            layers.AveragePooling2D(3),
            layers.Flatten(),
            layers.Dropout(0.2),
            layers.Dense(4, activation="softmax"),
        ],
        name="cnn",
    )
    # Every tensor moves from its first value, as after training.
    random = np.random.default_rng(0)
    model.set_weights([weight + random.normal(0, 0.1, weight.shape) for weight in model.get_weights()])
    return model


def main() -> None:
    keras.utils.set_random_seed(0)
    model = classifier()
    model(np.zeros((1, 12, 12, 3), np.float32))
    model.export(FOLDER / "keras_cnn.onnx", format="onnx", verbose=False)

    # A layer directly behind a convolution is folded into it, and leaves a bias. The other stays a scale and a bias.
    parameters = {weight.path: int(np.prod(weight.shape)) for weight in model.trainable_weights}
    del parameters["cnn/batch_normalization/gamma"]
    save("keras_cnn", Source(parameters), ["keras", "tensorflow-cpu", "tf2onnx"])


if __name__ == "__main__":
    main()
