"""Tells the id of something on the service from the name of a file, and makes routes of ids."""

import os
import re
from urllib.parse import quote

from onnxfit.client.errors import ClientError
from onnxfit.client.results import Job, Sweep

_ID = re.compile(r"(model|data|job|sweep)_[0-9a-f]{12,}")


def id_in(source: object) -> str | None:
    """Return the id that a model or a dataset is given by. A path, or the name of a file that exists, is none."""
    if isinstance(source, str) and _ID.fullmatch(source.strip()) and not os.path.lexists(source):
        return source.strip()
    return None


def is_job_id(text: str) -> bool:
    return text.startswith("job_")


def job_route(job: Job | str) -> str:
    return _route("job", job if isinstance(job, str) else job.id)


def sweep_route(sweep: Sweep | str) -> str:
    return _route("sweep", sweep if isinstance(sweep, str) else sweep.id)


def model_route(model_id: str) -> str:
    return _route("model", model_id)


def _route(noun: str, given: str) -> str:
    given = given.strip()
    if not given.strip(".") or given == "counts":  # it would be another route
        raise ClientError(f"{noun}_not_found", f"There is no {noun} {given!r}.", 404)
    return f"/v1/{noun}s/{quote(given, safe='', errors='replace')}"
