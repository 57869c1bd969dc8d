"""A job's curve: a row for each of its newest steps, and compressed blocks of all the steps before them."""

import json
import math
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from onnxfit.store.records import CurveBlock, Json, Point

BLOCK_STEPS = 256
_LOOSE_STEPS = 4 * BLOCK_STEPS
_CATCH_UP_STEPS = 16 * BLOCK_STEPS
"""A curve that an earlier release left in rows is packed by this much with each write."""
_BLOCKS_AT_ONCE = 32


def extend(session: Session, job_id: str, points: Sequence[Json]) -> None:
    """Add the steps, in place of any that are stored from the first of them on."""
    cut(session, job_id, points[0]["step"] - 1)
    _add_rows(session, job_id, points)
    _pack_oldest(session, job_id, len(points) + _CATCH_UP_STEPS)


def cut(session: Session, job_id: str, last_step: int) -> None:
    """Drop the steps after `last_step`."""
    session.execute(delete(Point).where(Point.job_id == job_id, Point.step > last_step))
    later = (CurveBlock.job_id == job_id, CurveBlock.last_step > last_step)
    if first := session.scalar(select(CurveBlock.packed).where(*later).order_by(CurveBlock.last_step).limit(1)):
        session.execute(delete(CurveBlock).where(*later))
        _add_rows(session, job_id, [point for point in _unpacked(first) if point["step"] <= last_step])


def _add_rows(session: Session, job_id: str, points: Sequence[Json]) -> None:
    if points:
        session.execute(insert(Point), [{"job_id": job_id, "step": p["step"], "figures": p} for p in points])


def _pack_oldest(session: Session, job_id: str, most_steps: int) -> None:
    mine = Point.job_id == job_id
    newest_first = select(Point.step).where(mine).order_by(Point.step.desc())
    last_to_pack = session.scalar(newest_first.offset(_LOOSE_STEPS).limit(1))
    if last_to_pack is None:
        return
    oldest = select(Point.figures).where(mine, Point.step <= last_to_pack).order_by(Point.step)
    points = session.scalars(oldest.limit(most_steps)).all()
    blocks = [points[end - BLOCK_STEPS : end] for end in range(BLOCK_STEPS, len(points) + 1, BLOCK_STEPS)]
    if blocks:
        session.execute(delete(Point).where(mine, Point.step <= blocks[-1][-1]["step"]))
        rows = [{"job_id": job_id, "last_step": block[-1]["step"], "packed": _packed(block)} for block in blocks]
        session.execute(insert(CurveBlock), rows)


def _packed(points: Sequence[Json]) -> bytes:
    """Return zlib of a JSON list of tables: one for the steps with each set of figures, as a list for each figure."""
    tables: dict[tuple[str, ...], dict[str, list[object]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        table = tables[tuple(point)]
        for name, value in point.items():
            table[name].append(value)
    return zlib.compress(json.dumps(list(tables.values()), separators=(",", ":")).encode())


def _unpacked(packed: bytes, steps: Collection[int] | None = None) -> list[Json]:
    points = [
        {name: values[index] for name, values in table.items()}
        for table in json.loads(zlib.decompress(packed))
        for index, step in enumerate(table["step"])
        if steps is None or step in steps
    ]
    return sorted(points, key=lambda point: point["step"])


def read(session: Session, job_id: str, after: int, limit: int) -> list[Json]:
    """Return the first `limit` steps after that one. The session must be a snapshot, since steps move into blocks."""
    blocks = select(CurveBlock.packed).where(CurveBlock.job_id == job_id, CurveBlock.last_step > after)
    needed = session.scalars(blocks.order_by(CurveBlock.last_step).limit(math.ceil(limit / BLOCK_STEPS) + 1))
    points = [point for packed in needed for point in _unpacked(packed) if point["step"] > after]
    if len(points) < limit:
        rows = select(Point.figures).where(Point.job_id == job_id, Point.step > after)
        points += session.scalars(rows.order_by(Point.step).limit(limit - len(points)))
    return points[:limit]


def read_steps(session: Session, job_id: str, steps: set[int]) -> list[Json]:
    """Return those of the steps that the curve has, in order. The session must be a snapshot."""
    mine = CurveBlock.job_id == job_id
    ends = select(CurveBlock.last_step).where(mine, CurveBlock.last_step >= min(steps))
    block_ends = session.scalars(ends.order_by(CurveBlock.last_step)).all()
    last_packed = block_ends[-1] if block_ends else 0
    needed = sorted({block_ends[bisect_left(block_ends, step)] for step in steps if step <= last_packed})
    points = []
    for start in range(0, len(needed), _BLOCKS_AT_ONCE):
        batch = needed[start : start + _BLOCKS_AT_ONCE]
        blocks = select(CurveBlock.packed).where(mine, CurveBlock.last_step.in_(batch))
        for packed in session.scalars(blocks.order_by(CurveBlock.last_step)):
            points += _unpacked(packed, steps)
    loose = [step for step in steps if step > last_packed]
    rows = select(Point.figures).where(Point.job_id == job_id, Point.step.in_(loose))
    return [*points, *session.scalars(rows.order_by(Point.step))]
