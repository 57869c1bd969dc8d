"""Whole jobs on a running service: a tiny one, the small CNN against the bare engine, and head-only fine-tuning."""

import math
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import numpy as np
import onnx

from benchmarks import MODELS, fashion_mnist
from benchmarks.speed.cases import CASES, CLASSES, write_dataset
from benchmarks.speed.contenders import started
from benchmarks.speed.onnxfit_step import job_config
from benchmarks.speed.options import ROOT, Options, parser, positive
from benchmarks.speed.tables import Goal, target_table
from onnxfit.jobs.example import small_cnn
from onnxfit.runtime.installed import installed_runtime
from scripts.local_service import artifact, local_service, submit, train, wait

TINY_JOBS = 5
BATCHES_IN_AN_EPOCH = 50


@dataclass
class Jobs:
    client: httpx.Client
    options: Options
    folder: Path

    def tiny(self) -> Goal:
        model, dataset, times = self.folder / "tiny.onnx", self.folder / "tiny.npz", []
        for seed in range(TINY_JOBS):  # new files each time, so that no cache helps
            rng = np.random.default_rng(seed)
            onnx.save(small_cnn(side=8, seed=seed), model)
            np.savez(dataset, x=rng.random((100, 1, 8, 8), np.float32), y=np.arange(100) % CLASSES)
            times.append(self._seconds_to_model({"epochs": 1}, model=model, dataset=dataset))
        return Goal(f"Seconds for a tiny job ({_listed(times, '.2f')})", median(times), 3, "under")

    def overhead(self) -> Goal:
        case, dataset, seconds = CASES["cnn"], self.folder / "cnn.npz", self.options.seconds
        write_dataset(dataset, case.batches(BATCHES_IN_AN_EPOCH))
        bare, served = [], []
        with started(installed_runtime().engines[0], case.name, self.options, "main") as engine:
            engine.wait_until_ready()
            engine.warm_up()
            for _ in range(self.options.rounds):
                bare.append(engine.burst(seconds).samples_per_second)
                epochs = math.ceil(seconds * bare[0] / (BATCHES_IN_AN_EPOCH * case.batch_size))
                served.append(self._job_speed(job_config(case) | {"epochs": epochs}, model=case.path, dataset=dataset))
        title = f"Small CNN, service ({_listed(served)} samples a second) against bare engine ({_listed(bare)})"
        return Goal(title, median(served) / median(bare), 0.95)

    def head_only(self) -> Goal:
        options, dataset, batch_size = self.options, self.folder / "photos.npz", 32
        images, labels = fashion_mnist.load("train", options.images)
        np.savez(dataset, x=fashion_mnist.as_photos(images, 64), y=labels)
        config = {"replace_head": True, "freeze": ["*"], "epochs": 10, "validation_split": 0, "batch_size": batch_size}
        files = {"model": MODELS / "resnet18.onnx", "model_data": MODELS / "resnet18.onnx.data", "dataset": dataset}
        ours = self._seconds_to_model(config, **files)
        arguments = map(str, (dataset, config["epochs"], batch_size, options.device, options.threads))
        command = [options.python("pytorch"), "-m", "benchmarks.speed.pytorch_head", *arguments]
        theirs = float(subprocess.check_output(command, cwd=ROOT))
        return Goal(f"Head-only ResNet-18, speed ({ours:.1f} s) against PyTorch ({theirs:.1f} s)", theirs / ours, 3)

    def _seconds_to_model(self, config: dict[str, Any], **files: Path) -> float:
        """From the first byte of the upload to the last of the download."""
        start = time.perf_counter()
        artifact(self.client, train(self.client, config, **files), "model.onnx")
        return time.perf_counter() - start

    def _job_speed(self, config: dict[str, Any], **files: Path) -> float:
        job = submit(self.client, config, **files).raise_for_status().json()
        time.sleep(self.options.seconds)  # polling would take a share of the cores that the job is measured on
        job = wait(self.client, job)
        if job["status"] != "succeeded":
            raise RuntimeError(f"the job is {job['status']}: {job['error']}")
        return float(job["progress"]["samples_per_second"])


def _listed(values: list[float], form: str = ".0f") -> str:
    return ", ".join(format(value, form) for value in values)


if __name__ == "__main__":
    parts = {"tiny": Jobs.tiny, "overhead": Jobs.overhead, "head-only": Jobs.head_only}
    flags = parser(__doc__)
    flags.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    flags.add_argument("--rounds", type=positive, default=7, help="of the bare engine and the service in turn")
    flags.add_argument("--seconds", type=float, default=10, help="of each of those turns")
    flags.add_argument("--images", type=positive, default=3200, help="for head-only fine-tuning")
    options = flags.parse_args(namespace=Options())

    command = str(Path(options.python("main")).with_name("onnxfit"))
    service = local_service("--device", options.device, "--threads", str(options.threads), command=command)
    with service as client, tempfile.TemporaryDirectory() as folder:
        targets = [parts[name](Jobs(client, options, Path(folder))) for name in options.parts]
    print(target_table(targets))
    sys.exit(not all(target.met for target in targets))
