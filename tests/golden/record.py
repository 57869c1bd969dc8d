"""Records the results of the golden jobs that have none yet: `python -m tests.golden.record`.

Record with a release, and never with the code that the results are to check. Give the `onnxfit` command of an
environment that holds the release, or the URL of a service that runs it.
"""

import argparse
import json
import tempfile
from pathlib import Path

import httpx
import numpy as np

from scripts.local_service import local_service
from tests.golden.jobs import JOBS
from tests.golden.observe import RESULTS, observe


def record(client):
    for name, golden in JOBS.items():
        path = RESULTS / f"{name}.json"
        if path.exists():
            continue
        with tempfile.TemporaryDirectory() as folder:
            figures, tensors = observe(client, golden, Path(folder))
        np.savez(path.with_suffix(".npz"), **tensors)
        path.write_text(json.dumps(figures, indent=1) + "\n")
        print(f"Recorded {name}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    service = parser.add_mutually_exclusive_group(required=True)
    service.add_argument("--command", help="the path of an `onnxfit` program, which is started for the recording")
    service.add_argument("--url", help="the address of a running service")
    options = parser.parse_args()
    if options.url:
        connection = httpx.Client(base_url=options.url, timeout=60)
    else:
        connection = local_service(command=str(Path(options.command).absolute()))
    with connection as client:
        record(client)


if __name__ == "__main__":
    main()
