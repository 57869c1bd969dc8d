"""Fourier transforms as products with the transform's matrix. The last axis holds the real and imaginary parts."""

import numpy as np

from onnxfit.compiler.lowerings.registry import KeepAsIs, lowers
from onnxfit.compiler.tensor import Tensor
from onnxfit.compiler.versions import ModelNode

MAX_LENGTH = 4096  # the matrix grows with its square


def _transform(x: Tensor, length: int, inverse: bool, onesided: bool) -> Tensor:
    """Along the last axis but one. The matrix is NumPy's transform of each unit input."""
    points, parts = x.shape[-2:]
    if max(length, points) > MAX_LENGTH:
        raise KeepAsIs
    units = np.kron(np.eye(points), np.array([[1], [1j]])[:parts])
    if inverse and onesided:
        matrix = np.fft.irfft(units, length)[..., None]
    else:
        spectra = (np.fft.ifft if inverse else np.fft.fft)(units, length)[:, : length // 2 + 1 if onesided else None]
        matrix = np.stack([spectra.real, spectra.imag], axis=-1)
    y = x.reshape([-1, points * parts]) @ matrix.reshape(points * parts, -1)
    return y.reshape([*x.shape[:-2], *matrix.shape[1:]])


@lowers("DFT")
def dft(n: ModelNode) -> Tensor:
    axis, inverse, onesided = n.attrs["axis"], bool(n.attrs["inverse"]), bool(n.attrs["onesided"])
    points = n.x.shape[axis]
    length = n[1].ints()[0] if n.optional(1) else 2 * (points - 1) if inverse and onesided else points
    return _transform(n.x.swap(axis, -2), length, inverse, onesided).swap(axis, -2)


@lowers("STFT")
def stft(n: ModelNode) -> Tensor:
    signal, window = n.x.reshape([*n.x.shape[:2], -1]), n.optional(2)
    length = window.size if window else n[3].ints()[0]
    starts = np.arange(0, signal.shape[1] - length + 1, n[1].ints()[0])
    frames = signal.take(starts[:, None] + np.arange(length), 1)
    return _transform(frames * window.along(2, 4) if window else frames, length, False, bool(n.attrs["onesided"]))
