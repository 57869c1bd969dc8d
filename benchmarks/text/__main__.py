"""Fine-tunes real text models through the API, and prints a table of the goals. It fails if one is missed."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.options import ROOT, positive
from benchmarks.speed.tables import Goal, target_table
from benchmarks.text.parts import PARTS, Bench
from scripts.local_service import local_service

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
parser.add_argument("--threads", type=positive, default=2, help="of the service and of PyTorch")
parser.add_argument("--rounds", type=positive, default=3, help="seeds, and turns of the job and the PyTorch loops")
parser.add_argument("--rows", type=positive, help="only so many training and test rows, to try the benchmark out")
parser.add_argument("--pytorch-python", default=str(ROOT / ".venv-text/bin/python"))
args = parser.parse_args()

goals: list[Goal] = []
with local_service("--threads", str(args.threads)) as client, tempfile.TemporaryDirectory() as scratch:
    bench = Bench(client, Path(scratch), args.pytorch_python, args.threads, args.rounds, args.rows)
    try:
        for part in args.parts:
            goals.extend(PARTS[part](bench))
    finally:  # a job that fails must not cost the figures before it
        print(target_table(goals))
sys.exit(not all(goal.met for goal in goals))
