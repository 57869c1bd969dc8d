"""The flags that both parts of the benchmark take."""

import argparse
import os
import sys
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
ENVIRONMENTS = {"main": ".venv", "portable": ".venv-portable", "recipe": ".venv-recipe", "pytorch": ".venv-pytorch"}


class Options(argparse.Namespace):
    device: str
    threads: int

    def python(self, environment: str) -> str:
        path: Path = getattr(self, f"{environment}_python")
        if not path.exists():
            sys.exit(f"There is no {path}. Run `make bench`, or pass --{environment}-python.")
        return str(path.absolute())  # resolving the link would leave the environment


def parser(description: str) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    flags.add_argument("--threads", type=positive, default=_cores(), help="for every contender")
    for name, folder in ENVIRONMENTS.items():
        flags.add_argument(f"--{name}-python", type=Path, default=ROOT / folder / "bin/python", metavar="PATH")
    return flags


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def _cores() -> int:
    usable = len(os.sched_getaffinity(0))
    return min(usable, psutil.cpu_count(logical=False) or usable)
