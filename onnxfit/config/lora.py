"""The `lora` part of a job's config."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from onnxfit.config.settings import Settings


class LoraConfig(Settings):
    rank: int = Field(default=8, ge=1, le=1024)
    """The rank of each layer's update."""
    alpha: float = Field(default=16, gt=0, le=1e6)
    """The update is scaled by `alpha` / `rank`."""
    targets: list[str] | None = Field(default=None, min_length=1)
    """Globs as for `freeze`, which choose the layers. By default all but the head."""


def _from_switch(given: object) -> object:
    if isinstance(given, bool):
        return {} if given else None
    return given


AnyLora = Annotated[LoraConfig | None, BeforeValidator(_from_switch)]
