"""A contender's process. It sets up, then answers each line `STEPS SECONDS` with a burst of at least both."""

import importlib
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from itertools import cycle
from pathlib import Path

from benchmarks.speed.cases import Batch
from benchmarks.speed.trial import Burst, TrainStep, Trial


def peak_bytes() -> int:
    """`ru_maxrss` would not do: it starts at the parent's size."""
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def run_burst(
    step: TrainStep, batches: Iterator[Batch], rows: int, least_steps: int, least_seconds: float, idle_bytes: int
) -> Burst:
    steps, started = 0, time.perf_counter()
    while steps < least_steps or time.perf_counter() - started < least_seconds:
        loss, steps = step(next(batches)), steps + 1
    last_loss = float(loss)
    return Burst(steps * rows / (time.perf_counter() - started), last_loss, peak_bytes(), idle_bytes)


def main(module: str, trial: Trial, folder: Path) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what the libraries print must not get among the answers
    make_step = importlib.import_module(module).make_step
    batches = cycle(trial.case.batches())
    idle_bytes = peak_bytes()
    step = make_step(trial, folder)
    print("ready", file=answers)
    for steps, seconds in map(str.split, sys.stdin):
        burst = run_burst(step, batches, trial.case.batch_size, int(steps), float(seconds), idle_bytes)
        print(json.dumps(asdict(burst)), file=answers)


if __name__ == "__main__":
    main(sys.argv[1], Trial(**json.loads(sys.argv[2])), Path(sys.argv[3]))
