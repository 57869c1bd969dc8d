from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["running", "stateless"]
DEFAULT_MOMENTUM = 0.9
DEFAULT_EPSILON = 1e-5


@dataclass
class Layer:
    """One BatchNormalization node."""

    name: str
    role: Role
    channels: int | None
    momentum: float
    epsilon: float
    aliases: list[str]
    """Everything that a glob may match to mean this layer."""
    repairs: list[str] = field(default_factory=list)
    mean: str = ""
    variance: str = ""
    """The names of a running layer's statistics."""
    restored: bool = False

    def describe(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("name", "role", "channels", "momentum", "epsilon", "repairs")}
