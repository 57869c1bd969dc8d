"""Warnings and errors, with their remedies."""

from typing import Any, Literal

from app.schemas.base import Body


class Message(Body):
    code: str
    """Stable, for programs."""
    detail: str
    """The cause and the remedy, for people."""


class Remedy(Body):
    label: str
    """For a button."""
    config: dict[str, Any]
    """Merge it into the job's config: objects key by key, while any other value replaces the old one."""


class Notice(Message):
    remedies: list[Remedy] = []
    """Changes to the config to try in another job."""
    about: Literal["job", "result"] = "job"
    """Read those about the `result` before you deploy it."""


class Failure(Message):
    remedies: list[Remedy] = []
    """Changes to the config, each of which cures it."""
    setting: str | None = None
    """The config key to look at, with dots, if there is one."""
    upload: Literal["model", "dataset", "validation"] | None = None
    """The file to look at, if there is one."""


class ProblemBody(Failure):
    type: str
    """Always `about:blank`; see `code`."""
    title: str
    """The HTTP status in words."""
    status: int
    """The HTTP status."""
