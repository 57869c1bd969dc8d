"""Holds the learning rates that a job chooses for itself against the best of a grid.

Every run is a whole job with one thread. Its accuracy is that of its model.onnx on the test rows, by ONNX Runtime.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.rate_cases import CASES, Case, Rates
from onnxfit.config.job import parse_config
from onnxfit.config.spec import JobSpec
from onnxfit.core.arrays import Arrays
from onnxfit.core.progress import Silent
from onnxfit.core.uploads import DatasetFile, ModelFiles
from onnxfit.jobs.kinds import plan_job, run_job
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.run import Run
from onnxfit.runtime.installed import installed_runtime
from onnxfit.runtime.sessions import Device, deployment_options, open_session, run_session
from onnxfit.training.loop import Diverged

MARGIN = 0.02
ONE_THREAD = Device(threads=1)
ENGINE = installed_runtime().engines[0]
VALIDATION_ROWS = 32
"""Of the training rows. No choice rests on them; without any, a job would evaluate 1,024 rows twice."""


@dataclass(frozen=True)
class Result:
    lr: float
    head_lr: float | None
    accuracy: float
    """0 if the job diverged."""

    def __str__(self) -> str:
        head = "" if self.head_lr in (None, self.lr) else f", head {self.head_lr:g}"
        return f"{self.accuracy:.3f} at {self.lr:g}{head}"


class KeepsModel(Silent):
    def save(self, files: Mapping[str, Path], step: int) -> None:
        if "model.onnx" in files:
            self.model = onnx.load(files["model.onnx"])


def accuracy(model: onnx.ModelProto, test: Arrays) -> float:
    session = open_session(model, options=deployment_options(threads=1))
    columns = {port.name: test.get(port.name, test.get("x")) for port in session.get_inputs()}
    chosen = []
    for start in range(0, len(test["y"]), 100):
        feeds = {name: np.asarray(column)[start : start + 100] for name, column in columns.items()}
        chosen.append(run_session(session, feeds)["logits"].argmax(axis=1))
    return float((np.concatenate(chosen) == test["y"]).mean())


def dataset(folder: Path, name: str, arrays: Arrays) -> DatasetFile:
    np.savez(folder / f"{name}.npz", allow_pickle=False, **arrays)
    (cache := folder / f"{name}-cache").mkdir()
    return DatasetFile(folder / f"{name}.npz", f"{name}.npz", cache, folder)


class Runs:
    """The runs of one case. A job is deterministic, so each pair of rates is run once."""

    def __init__(self, case: Case, cache: Path | None) -> None:
        self._case = case
        self._cache = cache
        self._known: dict[str, Any] = json.loads(cache.read_text()) if cache and cache.exists() else {}

    def at(self, rates: Rates) -> Result:
        """Without rates, the job chooses them."""
        if rates and _key(rates) in self._known:
            return Result(**self._known[_key(rates)])
        with tempfile.TemporaryDirectory() as name:
            spec = self._spec(rates, Path(name))
            plan = plan_job(spec)
            used = plan.config.optimizer.rates
            if _key(used) not in self._known:
                self._known[_key(used)] = asdict(Result(*used, self._accuracy(plan, spec, Path(name))))
        if self._cache:
            self._cache.write_text(json.dumps(self._known))
        return Result(**self._known[_key(used)])

    def _spec(self, rates: Rates, folder: Path) -> JobSpec:
        case = self._case
        training, _ = case.data()
        few = {name: column[:VALIDATION_ROWS] for name, column in training.items()}
        optimizer = case.optimizer | dict(zip(("lr", "head_lr"), rates, strict=False))
        config = parse_config(case.config | {"optimizer": optimizer})
        model = ModelFiles(case.model(folder))
        return JobSpec(model, dataset(folder, "training", training), dataset(folder, "validation", few), config)

    def _accuracy(self, plan: Plan, spec: JobSpec, folder: Path) -> float:
        listener = KeepsModel()
        try:
            run_job(Run(plan, spec, ENGINE, ONE_THREAD, listener, folder))
        except Diverged:
            return 0
        return accuracy(listener.model, self._case.data()[1])


def _key(rates: Rates) -> str:
    return f"{rates[0]:g} {rates[-1]:g}"


def compare(name: str, cache: Path | None) -> bool:
    """Print the case's line of the table, and return whether its default is near enough."""
    runs = Runs(CASES[name], cache and cache / f"{name}.json")
    default, grid = runs.at(()), [runs.at(rates) for rates in CASES[name].grid]
    best = max(grid, key=lambda result: result.accuracy)
    gap = round(default.accuracy - best.accuracy, 6)
    verdict = "" if gap >= -MARGIN else " MISSED"
    others = "; ".join(str(result) for result in grid if result is not best)
    print(f"| `{name}` | {default} | {best} | {gap:+.3f}{verdict} | {others} |", flush=True)
    return not verdict


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--cache", type=Path, help="a folder that keeps each run's accuracy, for work on the rule")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}")
    if args.cache:
        args.cache.mkdir(parents=True, exist_ok=True)
    print("| Case | Default | Best of the grid | Gap | The rest of the grid |\n|---|---|---|---|---|")
    met = [compare(name, args.cache) for name in args.names]
    sys.exit(not all(met))
