"""What is known about one BatchNormalization node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

Role = Literal["running", "stateless"]
DEFAULT_MOMENTUM = 0.9
DEFAULT_EPSILON = 1e-5


@dataclass(frozen=True)
class Layer:
    name: str
    role: Role
    channels: int | None
    momentum: float
    epsilon: float
    aliases: Sequence[str]
    """Every name that a glob may match to mean this layer."""
    repairs: Sequence[str] = ()
    mean: str = ""
    """The name of a running layer's mean."""
    variance: str = ""
    """The name of a running layer's variance."""
    restored: bool = False

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "role": self.role,
            "channels": self.channels,
            "momentum": self.momentum,
            "epsilon": self.epsilon,
            "repairs": list(self.repairs),
        }
