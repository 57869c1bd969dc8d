"""One model, all contenders: short bursts in turn, so that a slow spell of the machine falls on all alike."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median

from benchmarks.speed.contenders import DoesNotRun, started
from benchmarks.speed.options import Options
from benchmarks.speed.trial import Burst


@dataclass
class Result:
    warm_up: Burst
    bursts: list[Burst] = field(default_factory=list)

    @property
    def speed(self) -> float:
        return median(burst.samples_per_second for burst in self.bursts)

    @property
    def scatter(self) -> float:
        """The median deviation from the median speed, as a share of it."""
        return median(abs(burst.samples_per_second / self.speed - 1) for burst in self.bursts)

    @property
    def peak_bytes(self) -> int:
        """Above the idle process."""
        return self.bursts[-1].peak_bytes - self.bursts[-1].idle_bytes


@dataclass
class Race:
    results: dict[str, Result] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """The cause, by contender."""


def race(model: str, names: list[str], rounds: int, seconds: float, options: Options) -> Race:
    outcome = Race()

    def in_turn(action: Callable[[str], None], first: int = 0) -> None:
        for name in names[first:] + names[:first]:
            if name not in outcome.failures:
                try:
                    action(name)
                except DoesNotRun as cause:
                    outcome.failures[name] = str(cause)
                    outcome.results.pop(name, None)

    def warm_up(name: str) -> None:
        outcome.results[name] = Result(contenders[name].warm_up())

    def measure(name: str) -> None:
        burst = contenders[name].burst(seconds)
        if not math.isfinite(burst.last_loss):
            raise DoesNotRun(f"its loss became {burst.last_loss}")
        outcome.results[name].bursts.append(burst)

    with ExitStack() as stack:
        contenders = {name: stack.enter_context(started(name, model, options)) for name in names}
        in_turn(lambda name: contenders[name].wait_until_ready())
        in_turn(warm_up)
        for number in range(rounds):
            in_turn(measure, first=number % len(names))
    return outcome
