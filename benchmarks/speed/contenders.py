"""Who takes part, and the driver's end of the pipe to each one's process."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.speed.options import ROOT, Options
from benchmarks.speed.trial import Burst, Trial

# Contender: its environment, and the module with its `make_step`.
CONTENDERS = {
    "ondevice": ("main", "onnxfit_step"),
    "portable": ("portable", "onnxfit_step"),
    "recipe": ("recipe", "recipe_step"),
    "pytorch": ("pytorch", "pytorch_step"),
    "pytorch-tuned": ("pytorch", "pytorch_step"),
    "pytorch-compiled": ("pytorch", "pytorch_step"),
}
WARM_UP_STEPS = 3
SETTLE_SECONDS = 0.05
"""A thread pool spins for some milliseconds after its last task, which must not cost the next contender."""
_EXCEPTION = re.compile(r"^Traceback.*\n(?: .*\n)+(.*)", re.MULTILINE)
_SOURCE_LOCATION = re.compile(r"/onnxruntime_src/.*\[ONNXRuntimeError\] : \d+ : ")


class DoesNotRun(Exception):
    pass


@dataclass
class Contender:
    process: "subprocess.Popen[str]"
    log: Path

    def wait_until_ready(self) -> None:
        self._answer()

    def warm_up(self) -> Burst:
        return self.burst(0, WARM_UP_STEPS)

    def burst(self, seconds: float, steps: int = 1) -> Burst:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # the missing answer says why
            print(steps, seconds, file=self.process.stdin, flush=True)
        burst = Burst(**json.loads(self._answer()))
        time.sleep(SETTLE_SECONDS)
        return burst

    def _answer(self) -> str:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return str(line)
        status = self.process.wait()
        if error := _EXCEPTION.search(self.log.read_text()):
            raise DoesNotRun(_SOURCE_LOCATION.sub("", error[1]).strip()[:400])
        raise DoesNotRun(f"its process ended with status {status}")


@contextmanager
def started(name: str, model: str, options: Options, environment: str | None = None) -> Iterator[Contender]:
    usual_environment, module = CONTENDERS[name]
    trial = json.dumps(asdict(Trial(name, model, options.device, options.threads)))
    python = options.python(environment or usual_environment)
    with tempfile.TemporaryDirectory() as folder, (path := Path(folder) / "log").open("w") as log:
        command = [python, "-m", "benchmarks.speed.worker", f"benchmarks.speed.{module}", trial, folder]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, cwd=ROOT, text=True)
        try:
            yield Contender(process, path)
        finally:
            process.kill()
            process.communicate()
