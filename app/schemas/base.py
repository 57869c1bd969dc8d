"""What every route shares: ids, query parameters and lists."""

from typing import Annotated, Generic, TypeVar

from fastapi import Path, Query
from pydantic import BaseModel, ConfigDict, Field

T = TypeVar("T")
Id = Annotated[str, Field(max_length=100)]
PathId = Annotated[str, Path(description="The `id` that it was given.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most entries to return.")]
Cursor = Annotated[int | None, Query(ge=0, lt=2**63, description="The `next_cursor` of the page before.")]
Checksum = Annotated[str | None, Query(pattern="^[0-9a-fA-F]{64}$", description="Only those whose main file has it.")]


class Body(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class Items(Body, Generic[T]):
    data: list[T]
    """The entries."""


class Page(Items[T], Generic[T]):
    next_cursor: str | None
    """Pass it as `cursor` for the next page; null on the last."""
