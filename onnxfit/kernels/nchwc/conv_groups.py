"""A grouped convolution in the NCHWc layout, whose kernel wants whole blocks in each group.

Narrower groups are merged until they fill blocks, with zeros where one's outputs meet another's inputs.
"""

import math
from dataclasses import dataclass

import numpy as np

from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import Tensor
from onnxfit.kernels.nchwc.correlation import is_worth_a_loop
from onnxfit.kernels.nchwc.layout import pad_to_blocks, round_up


@dataclass(frozen=True)
class Groups:
    s: TapeEntry

    @classmethod
    def suit(cls, s: TapeEntry) -> bool:
        """Tell whether the image and the response both fall into whole merged groups."""
        groups = cls(s)
        weight, block = s[1], s.g.backend.block
        image, response = (s.x, s.y) if s.op == "Conv" else (s.y, s.x)
        if image.static_shape is None or response.static_shape is None:
            return False
        sides = (image.shape[1], weight.shape[1]), (response.shape[1], groups._outputs)
        if any(round_up(channels, block) != groups.count * groups._merged * width for channels, width in sides):
            return False
        return is_worth_a_loop(weight, response)

    @property
    def count(self) -> int:
        return math.ceil(int(self.s.attrs["group"]) / self._merged)

    @property
    def _outputs(self) -> int:
        return self.s[1].shape[0] // int(self.s.attrs["group"])

    @property
    def _merged(self) -> int:
        """How many of the model's groups become one."""
        block = self.s.g.backend.block
        return block // math.gcd(block, self._outputs, self.s[1].shape[1])

    def merged_weight(self) -> Tensor:
        if self._merged == 1:
            return self.s[1]
        weight = pad_to_blocks(self.s[1], 0)
        spread = weight.reshape([weight.shape[0], 1, -1]) * self._mask(weight.shape[0])
        return spread.reshape([weight.shape[0], -1, *weight.shape[2:]])

    def own_gradient(self, of_merged: Tensor) -> Tensor:
        """Take the merged weight's gradient."""
        if self._merged == 1:
            return of_merged
        outputs = of_merged.shape[0]
        own = (of_merged.reshape([outputs, self._merged, -1]) * self._mask(outputs)).sum([1])
        return own.narrow(0, 0, self.s[1].shape[0]).reshape(self.s[1].shape)

    def _mask(self, outputs: int) -> np.ndarray:
        """For each output, 1 at its own group among the merged ones."""
        own = np.arange(outputs) // self._outputs % self._merged
        return np.eye(self._merged, dtype=np.float32)[own, :, None]
