"""JSON columns that take and give only valid text.

JSON can escape half of a surrogate pair, which no answer can hold. Earlier releases stored such text.
"""

import json
from typing import Any

from onnxfit.core.unicode import with_valid_text

_MAY_BE_SURROGATE = "\\ud"  # looking for it is far quicker than walking each value


def dumps(value: Any) -> str:
    text = json.dumps(value)
    return json.dumps(loads(text)) if _MAY_BE_SURROGATE in text else text


def loads(stored: str | bytes) -> Any:
    """Give a damaged value as its text. To raise would fail the whole query, and with it each list and the deletion."""
    text = stored.decode() if isinstance(stored, bytes) else stored
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return with_valid_text(value) if _MAY_BE_SURROGATE in text else value


ENGINE_OPTIONS = {"json_serializer": dumps, "json_deserializer": loads}
