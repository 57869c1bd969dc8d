from dataclasses import dataclass, field

import numpy as np

from onnxfit.core.arrays import Array, Arrays


@dataclass
class State:
    """All that training changes, in float32. It is the same on either engine."""

    trained: Arrays
    untrained: Arrays
    """What gets no gradient: frozen parameters, running statistics, SGD's velocities and the noise counters."""
    moments: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    """AdamW's, by parameter."""
    step: int = 0
    learning_rate: float = 0.0

    @property
    def tensors(self) -> Arrays:
        return self.trained | self.untrained

    def arrays(self) -> list[Array]:
        return [*self.tensors.values(), *(moment for pair in self.moments.values() for moment in pair)]

    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.arrays())
