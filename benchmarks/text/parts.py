"""Each part runs its jobs on the service, and yields its goals."""

import json
import subprocess
import time
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

import httpx

from benchmarks.large_model import peaks_of_children
from benchmarks.speed.options import ROOT
from benchmarks.speed.tables import Goal
from benchmarks.text import FOLDER, tasks
from benchmarks.text.deployed import Deployed
from benchmarks.text.tasks import Row, Task
from scripts.local_service import Json, artifact, train

ONE_EPOCH: Json = {"epochs": 1, "validation_split": 0}
NEW_HEAD = ONE_EPOCH | {"replace_head": True}
LORA: Json = {"lora": {}}
PROMPTS = ["harbour:", "violin:", "glacier:", "bakery:"]


@dataclass
class Bench:
    client: httpx.Client
    scratch: Path
    pytorch_python: str
    threads: int
    rounds: int
    rows: int | None

    def accuracy(self) -> Iterator[Goal]:
        task = tasks.topics().first(self.rows)
        for title, config, bound in (("all weights", NEW_HEAD, 0.82), ("LoRA", NEW_HEAD | LORA, 0.78)):
            found = []
            for seed in range(self.rounds):  # one seed is off by about 0.01
                job = train(self.client, config | {"seed": seed}, **self._files("minilm", task.training))
                found.append(Deployed(artifact(self.client, job, "model.onnx"), FOLDER / "minilm").accuracy(task.test))
            each = ", ".join(f"{accuracy:.3f}" for accuracy in found)
            yield Goal(f"MiniLM on topics, {title} at {_rates(job)}: mean accuracy ({each})", mean(found), bound)

    def speed(self) -> Iterator[Goal]:
        rows = tasks.topics().first(self.rows).training
        files = self._files("minilm", rows)
        rounds = []
        for _ in range(self.rounds):  # in turn, since a machine's speed drifts
            started = time.perf_counter()
            job = train(self.client, NEW_HEAD, **files)
            whole = time.perf_counter() - started
            epoch = len(rows) / job["progress"]["samples_per_second"]
            rounds.append((whole, epoch, *(self._pytorch(loop, files["dataset"]) for loop in ("padded", "grouped"))))
        whole, epoch, padded, grouped = map(median, zip(*rounds, strict=True))
        ours = f"MiniLM's epoch ({epoch:.1f} s, of {whole:.1f} s from upload to result)"
        yield Goal(f"{ours}, speed against PyTorch ({padded:.1f} s)", padded / epoch, 1.5)
        print(
            f"PyTorch with rows grouped by length takes {grouped:.1f} s: {grouped / epoch:.2f} times the job's epoch."
        )

    def classifier(self) -> Iterator[Goal]:
        yield _gain("DistilBERT on sentiment", self._fine_tuned("distilbert", tasks.sentiment(), {}))

    def tagger(self) -> Iterator[Goal]:
        yield _gain("bert-base-NER on names", self._fine_tuned("ner", tasks.entities(), {}))

    def embeddings(self) -> Iterator[Goal]:
        yield _gain("MiniLM on pairs", self._fine_tuned("minilm", tasks.pairs(), {}))

    def language_model(self) -> Iterator[Goal]:
        job = self._fine_tuned("distilgpt2", tasks.entries(), LORA)
        yield _gain("distilgpt2 with LoRA on entries", job)
        result = Deployed(artifact(self.client, job, "model.onnx"), FOLDER / "distilgpt2")
        cached = {prompt: result.continuation(prompt, use_cache=True) for prompt in PROMPTS}
        print(f"distilgpt2 now writes {cached}")
        same = sum(text == result.continuation(prompt, use_cache=False) for prompt, text in cached.items())
        yield Goal("Prompts that it continues alike with its cache and without, in onnxruntime", same, len(PROMPTS))

    def memory(self) -> Iterator[Goal]:
        files = self._files("distilgpt2", tasks.entries().first(self.rows).training)
        with peaks_of_children() as peaks:
            train(self.client, ONE_EPOCH | LORA | {"shuffle": False}, **files)
        peft = self._pytorch("peft", files["dataset"])
        ours = f"job {peaks['job'] / 1e6:.0f} MB, check {peaks['check'] / 1e6:.0f} MB"
        title = f"distilgpt2 with LoRA, peak memory ({ours}) against PEFT ({peft / 1e6:.0f} MB)"
        yield Goal(title, max(peaks.values()) / peft, 1.2, "at most")

    def _fine_tuned(self, model: str, task: Task, config: Json) -> Json:
        task = task.first(self.rows)
        validation = self._json_lines("test", task.test)
        return train(self.client, config, validation=validation, **self._files(model, task.training))

    def _files(self, model: str, rows: list[Row]) -> dict[str, Path]:
        folder, archive = FOLDER / model, self.scratch / f"{model}.zip"
        with zipfile.ZipFile(archive, "w") as file:
            for path in (*folder.glob("*.json"), *folder.rglob("model.onnx")):
                file.write(path, path.relative_to(folder))
        return {"model": archive, "dataset": self._json_lines("training", rows)}

    def _json_lines(self, name: str, rows: list[Row]) -> Path:
        path = self.scratch / f"{name}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def _pytorch(self, loop: str, dataset: Path) -> float:
        command = [self.pytorch_python, "-m", "benchmarks.text.pytorch_side", loop, str(dataset), str(self.threads)]
        return float(subprocess.check_output(command, cwd=ROOT))


PARTS: dict[str, Callable[[Bench], Iterator[Goal]]] = {
    "accuracy": Bench.accuracy,
    "speed": Bench.speed,
    "classifier": Bench.classifier,
    "tagger": Bench.tagger,
    "embeddings": Bench.embeddings,
    "language-model": Bench.language_model,
    "memory": Bench.memory,
}


def _gain(title: str, job: Json) -> Goal:
    """The job's leading metric must be better on the test rows than before."""
    metric = next(metric for metric in job["metric_definitions"] if metric["name"] != "loss")
    before, after = (job[key][f"val_{metric['name']}"] for key in ("baseline", "metrics"))
    losses = f"loss {job['baseline']['val_loss']:.3f} to {job['metrics']['val_loss']:.3f}"
    title = f"{title} at {_rates(job)} ({losses}): {metric['label']}, against that before"
    return Goal(title, after, before, "over" if metric["better"] == "higher" else "under")


def _rates(job: Json) -> str:
    lr, head_lr = (job["config"]["optimizer"][key] for key in ("lr", "head_lr"))
    return f"{lr:g}" if head_lr in (None, lr) else f"{lr:g}, head {head_lr:g}"
