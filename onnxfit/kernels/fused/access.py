"""How a loop over the elements of one shape walks through a tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from onnxfit.core.arrays import Shape


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@dataclass(frozen=True)
class Access:
    tensor: str
    runs: tuple[tuple[int, int], ...]
    """The size and the stride of each axis, from the innermost on. Axes that continue each other are one."""
    offset: int = 0
    lookup: "Access | None" = None
    """Of a constant whose numbers are added to the positions."""

    @classmethod
    def strided(cls, tensor: str, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "Access":
        runs: list[tuple[int, int]] = []
        for size, stride in zip(reversed(shape), reversed(strides), strict=True):
            if runs and stride == math.prod(runs[-1]):
                runs[-1] = runs[-1][0] * size, runs[-1][1]
            elif size != 1:
                runs.append((size, stride))
        return cls(tensor, tuple(runs), offset)

    @classmethod
    def broadcast(cls, tensor: str, own: Shape, shape: Shape) -> "Access":
        own = (1,) * (len(shape) - len(own)) + own
        strides = [0 if size == 1 else stride for size, stride in zip(own, strides_of(own), strict=True)]
        return cls.strided(tensor, shape, strides)

    @property
    def is_contiguous(self) -> bool:
        return not (self.offset or self.lookup) and [stride for _, stride in self.runs] in ([], [1])

    @cached_property
    def repeats(self) -> bool:
        """Whether it reads each element several times, so that most reads hit the cache."""
        return not self.lookup and any(stride == 0 for _, stride in self.runs)

    @cached_property
    def cuts(self) -> frozenset[int]:
        """The numbers of elements after which its stride changes."""
        own = frozenset(math.prod(size for size, _ in self.runs[:count]) for count in range(1, len(self.runs)))
        return own | self.lookup.cuts if self.lookup else own

    def stride_after(self, elements: int) -> int:
        """Return the stride of an axis that has this many elements inside it."""
        for size, stride in self.runs:
            if elements < size:
                return stride * elements
            elements //= size
        return 0
