"""Finds a good rate in few runs, on a ladder whose rungs are √10 apart."""

import math
from collections.abc import Callable

_STRIDES = (2, 1)
_LOWEST, _HIGHEST = -30, 14
_TIE = 0.01
"""Losses within this share of each other are equally good."""


def best_factor(loss_at: Callable[[float], float]) -> float | None:
    """Return the factor on a first guess that gives the least loss. Of equally good ones, it is the nearest to 1.

    `loss_at` is infinite where a run blows up. None means that the losses cannot guide a choice.
    """
    losses: dict[int, float] = {}

    def loss(rung: int) -> float:
        if rung not in losses:
            losses[rung] = loss_at(_factor(rung)) if _LOWEST <= rung <= _HIGHEST else math.inf
        return losses[rung]

    rung = next((rung for rung in range(0, _LOWEST - 1, -2) if math.isfinite(loss(rung))), None)
    if rung is None:
        return None
    for stride in _STRIDES:
        # Far below the right rate a loss hardly falls, so any gain is worth the next run upwards.
        while 0 <= loss(rung + stride) < loss(rung):
            rung += stride
        while 0 <= loss(rung - stride) < loss(rung) / (1 + _TIE):
            rung -= stride

    least = min(losses.values())
    if least < 0:  # such a loss may have no floor, and then favours the wildest rate
        return None
    return _factor(min((rung for rung, loss in losses.items() if loss <= least * (1 + _TIE)), key=abs))


def _factor(rung: int) -> float:
    return math.pow(10, rung / 2)
