"""The base of everything that is decided when a job is submitted, stored as JSON, and replayed by a worker."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Decided(BaseModel):
    """What is stored outlives a release, so a new field needs a default that keeps the old meaning."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def by_kind(kinds: Sequence[type[Decided]]) -> BeforeValidator:
    """Return a validator that reads stored JSON as the class whose field `kind` it names."""

    def read(stored: Any) -> Any:
        if isinstance(stored, Decided):
            return stored
        classes = {kind.model_fields["kind"].default: kind for kind in kinds}
        return classes[stored["kind"]].model_validate(stored)

    return BeforeValidator(read)
