"""What the user is told: problems that stop a request or a job, and notices that do not."""

from collections.abc import Iterable
from dataclasses import dataclass


class Problem(Exception):
    """A fault with a stable `code`, and a `detail` that names the cause and the remedy."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class Refusal(Problem):
    """The model, the data or the config cannot be used as given."""


class NotFound(Problem):
    pass


class Conflict(Problem):
    pass


class TooLarge(Problem):
    pass


class Unavailable(Problem):
    """A part of the service is away; the same request may work later."""


class DiskFull(Problem):
    def __init__(
        self, code: str = "disk_full", detail: str = "The service's disk is full. Delete jobs or uploads."
    ) -> None:
        super().__init__(code, detail)


@dataclass(frozen=True)
class Notice:
    code: str
    detail: str


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Names for a message: `'a', 'b' and 3 more`."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def one_line(error: BaseException, limit: int = 400) -> str:
    return " ".join(str(error).split())[:limit] or type(error).__name__
