"""Random numbers as a function of (seed, step, node, element), in standard integer operators.

The runtimes' own generators differ from each other and cannot be resumed. Here the state is two counters,
each stepped by `k ← a·k mod p` with p < 2²⁴, so that float32, the only type that on-device state has, holds them.
A draw for element (i, j) of a tensor seen as a matrix is `hash(i)·hash(j) mod P`: one product and one remainder.
"""

import math

import numpy as np

from onnxfit.compiler.tensor import INT64, Tensor
from onnxfit.core.arrays import Array, Shape

STATE_NAME = "onnxfit/noise"
_MODULI = np.array([16_777_213, 16_777_199])
_MULTIPLIERS = np.array([6_423_135, 4_408_741])
_PRIME = 2**31 - 1


def initial_state(seed: int) -> Array:
    return np.asarray(np.random.default_rng(seed).integers(1, _MODULI), np.float32)


class Noise:
    def __init__(self, state: Tensor) -> None:
        counters = state.cast(INT64) * _MULTIPLIERS % _MODULI
        self.next_state = counters.cast()
        self._keys = counters.split([1, 1], axis=0)
        self._salts = np.random.default_rng(0)

    def uniform(self, shape: Shape) -> Tensor:
        """Draw from the open interval (0, 1)."""
        size = math.prod(shape)
        rows = max(d for d in range(1, math.isqrt(size) + 1) if size % d == 0)
        draws = self._hashes(rows).reshape([rows, 1]) * self._hashes(size // rows) % _PRIME
        return (draws.cast() * ((1 - 2.0**-23) / _PRIME)).reshape(shape)

    def normal(self, shape: Shape) -> Tensor:
        """Box and Muller's transform."""
        radius = (-2 * self.uniform(shape).apply("Log")).apply("Sqrt")
        return radius * (2 * math.pi * self.uniform(shape)).apply("Cos")

    def _hashes(self, count: int) -> Tensor:
        """Return `count` numbers in [1, P) that change with the step and with each call."""
        first, second = self._keys
        x = (first * 1_103_515_245 + self._salts.integers(_PRIME, size=count)) % _PRIME
        x = (x * x + second) % _PRIME
        return x * x % (_PRIME - 1) + 1
