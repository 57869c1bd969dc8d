"""The base of every part of a job's config. An unknown key is refused with the nearest known one."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from onnxfit.config.wording import KeyAtFault
from onnxfit.core.errors import listing
from onnxfit.core.unicode import with_valid_text

Share = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0, le=1e9)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _explain_unknown_keys(cls, given: Any) -> Any:
        given = with_valid_text(given)
        if isinstance(given, str) and "name" in cls.model_fields:
            return {"name": given}
        if not isinstance(given, Mapping | cls):
            raise ValueError(f"must be an object. Its keys are {listing(cls.model_fields, 30)}.")
        if not isinstance(given, Mapping):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise KeyAtFault(str(key), f"there is no key {key!r}. {cls._suggestion(str(key))}")
        return given

    @classmethod
    def _suggestion(cls, key: str) -> str:
        known = {name: name for name in cls.model_fields}
        for name, field in cls.model_fields.items():
            kinds = (field.annotation, *get_args(field.annotation))
            nested = [inner for kind in kinds for inner in getattr(kind, "model_fields", ())]
            known |= {inner: f"{name}.{inner}" for inner in nested if inner not in known}
        if "lr" in known:
            known["learning_rate"] = known["lr"]
        nearest = difflib.get_close_matches(key.lower(), known, n=1)
        return f"Did you mean {known[nearest[0]]!r}?" if nearest else f"The keys are {listing(cls.model_fields, 30)}."
