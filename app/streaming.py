"""Long lists, sent piece by piece, so that a read needs little memory however much it asks for."""

from collections.abc import Callable, Iterator, Sequence

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from onnxfit.store.records import Json

_PIECE = 2000
_MEDIA_TYPE = "application/json"
ReadPiece = Callable[[int, int], Sequence[Json]]
"""Takes `after` and a limit."""


def whole_list(entries: Sequence[Json], limit: int) -> Response:
    return Response(to_json({"data": entries[:limit], "has_more": len(entries) > limit}), media_type=_MEDIA_TYPE)


def streamed_list(read: ReadPiece, key: str, after: int, limit: int) -> Response:
    """Answer with `data` and `has_more`. `key` is the field of an entry that `after` refers to."""
    first = read(after, min(limit, _PIECE) + 1)  # before the status is sent, so that an error can still set it
    if limit <= _PIECE or len(first) <= _PIECE:
        return whole_list(first, limit)
    return StreamingResponse(_pieces(read, key, first, limit), media_type=_MEDIA_TYPE)


def _pieces(read: ReadPiece, key: str, entries: Sequence[Json], limit: int) -> Iterator[bytes]:
    """Each read asks for one entry more than is sent, which shows whether there are others."""
    lead = b'{"data":['
    while True:
        sent = entries[: min(limit, _PIECE)]
        if sent:
            yield lead + to_json(sent)[1:-1]
        lead = b","
        limit -= len(sent)
        has_more = len(entries) > len(sent)
        if not (has_more and limit):
            break
        entries = read(sent[-1][key], min(limit, _PIECE) + 1)
    yield b'],"has_more":' + to_json(has_more) + b"}"
