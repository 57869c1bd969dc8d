"""Which node of the model keeps a gradient from passing a tape entry, and why."""

from collections.abc import Sequence

from onnxfit.compiler.lowerings import LOWERINGS
from onnxfit.compiler.opaque import REASON, is_opaque
from onnxfit.compiler.tape import Origin, TapeEntry
from onnxfit.compiler.tensor import Tensor

DATA_SHAPED = "the shape of its output depends on the data"
NO_RULE = "onnxfit has no gradient for this operator"


def is_data_shaped(x: Tensor) -> bool:
    return x.static_shape is None and x.type.HasField("tensor_type")


def why_no_rule(entry: TapeEntry) -> str:
    if entry.op in LOWERINGS:  # the lowering declined
        return "onnxfit has no gradient for this form of the operator"
    return NO_RULE


class Blame:
    def __init__(self, tape: Sequence[TapeEntry]) -> None:
        self._sources: dict[Tensor, TapeEntry] = {}
        """For each tensor whose shape depends on the data, the entry that began it."""
        for entry in tape:
            source = self._source(entry.given) or entry
            self._sources.update((y, source) for y in entry.outputs if is_data_shaped(y))

    def __call__(self, entry: TapeEntry, reason: str) -> tuple[Origin, str]:
        """No rule works without shapes, so all that follows a NonZero fails, through no fault of its own."""
        culprit = entry if is_opaque(entry) else self._source([*entry.given, *entry.outputs])
        if culprit is None:
            return entry.origin, reason
        return culprit.origin, culprit.attrs.get(REASON, DATA_SHAPED)

    def _source(self, tensors: Sequence[Tensor]) -> TapeEntry | None:
        return next((self._sources[x] for x in tensors if x in self._sources), None)
