"""A request that provokes remedies."""

from dataclasses import dataclass

import onnx

from tests.objectives.test_advice import merged
from tests.support import ONE_STEP


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    data: dict | bytes
    config: dict
    labels: list[str]
    warning: str | None = None
    """The code of the warning that offers the remedies, if the request is not refused."""

    @property
    def full_config(self):
        return merged(ONE_STEP, self.config)
