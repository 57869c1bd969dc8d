"""Follows a job or a sweep to its end."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from onnxfit.client.connection import Connection
from onnxfit.client.results import Job, Sweep

Followed = TypeVar("Followed", Job, Sweep)
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 0.5


def poll_until_finished(
    connection: Connection,
    kind: type[Followed],
    route: str,
    timeout: float | None,
    on_update: Callable[[Followed], object] | None,
) -> Followed:
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    pause = _FIRST_PAUSE_SECONDS
    while True:
        current = connection.get(kind, route, deadline=deadline)
        if on_update:
            on_update(current)
        if current.finished:
            return current
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError(f"{kind.__name__} {current.id} is still {current.status}.")
        time.sleep(min(pause, left))
        pause = min(1.2 * pause, _LONGEST_PAUSE_SECONDS)
