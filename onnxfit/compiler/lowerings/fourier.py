"""Fourier transforms as products with the transform's matrix. The last axis holds the real and imaginary parts."""

import numpy as np

from onnxfit.compiler.lowerings.registry import KeepAsIs, lowers
from onnxfit.compiler.tensor import Mismatch, Tensor
from onnxfit.compiler.versions import ModelNode, training_type

MAX_LENGTH = 4096  # the matrix grows with its square


def _transform(x: Tensor, length: int, inverse: bool, onesided: bool) -> Tensor:
    """Transform along the last axis but one. The matrix is NumPy's transform of each unit input."""
    points, parts = x.shape[-2:]
    if length < 1 or points < 1 or parts not in (1, 2):
        raise Mismatch(f"a tensor of shape {list(x.shape)} has no transform of length {length}")
    if max(length, points) > MAX_LENGTH:
        raise KeepAsIs
    units = np.kron(np.eye(points), np.array([[1], [1j]])[:parts])
    if inverse and onesided:
        matrix = np.fft.irfft(units, length)[..., None]
    else:
        spectra = np.fft.ifft(units, length) if inverse else np.fft.fft(units, length)
        if onesided:
            spectra = spectra[:, : length // 2 + 1]
        matrix = np.stack([spectra.real, spectra.imag], axis=-1)
    y = x.reshape([-1, points * parts]) @ matrix.reshape(points * parts, -1)
    return y.reshape([*x.shape[:-2], *matrix.shape[1:]])


@lowers("DFT")
def dft(n: ModelNode) -> Tensor:
    axis = n.x.axis(n.attrs["axis"])
    inverse = bool(n.attrs["inverse"])
    onesided = bool(n.attrs["onesided"])
    if given := n.optional(1):
        length = given.first_int()
    elif inverse and onesided:
        length = 2 * (n.x.shape[axis] - 1)
    else:
        length = n.x.shape[axis]
    return _transform(n.x.swap(axis, -2), length, inverse, onesided).swap(axis, -2)


@lowers("STFT")
def stft(n: ModelNode) -> Tensor:
    signal = n.x.reshape([*n.x.shape[:2], -1])
    window = n.optional(2)
    length = window.size if window else n[3].first_int()
    starts = np.arange(0, signal.shape[1] - length + 1, n[1].first_int())
    frames = signal.take(starts[:, None] + np.arange(length), 1)
    if window:
        frames *= window.along(2, 4)
    return _transform(frames, length, inverse=False, onesided=bool(n.attrs["onesided"]))


@lowers("HammingWindow")
def hamming_window(n: ModelNode) -> Tensor:
    """Opset 29 changed the coefficients, and ONNX's evaluator, which folds constants, knows only the new ones."""
    size = n.x.first_int()
    angles = 2 * np.pi * np.arange(size) / max(1, size if n.attrs["periodic"] else size - 1)
    window = n.attrs.get("alpha", 25 / 46) - n.attrs.get("beta", 21 / 46) * np.cos(angles)
    return n.g.constant(window.astype(np.float32)).cast(training_type(n.attrs["output_datatype"]))
