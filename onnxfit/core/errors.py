"""What the user is told: problems that stop a request or a job, and notices that do not."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from onnxfit.core.server_paths import without_paths

Upload = Literal["model", "dataset", "validation"]


@dataclass(frozen=True)
class Remedy:
    """A change to a job's config that cures a problem."""

    label: str
    config: dict[str, Any]
    """Merged into the config: objects key by key, while any other value replaces the old one."""

    @classmethod
    def setting(cls, label: str, path: str, value: object) -> "Remedy":
        """Return the remedy that sets one key, such as `data.size`."""
        *parents, key = path.split(".")
        config: dict[str, Any] = {key: value}
        for parent in reversed(parents):
            config = {parent: config}
        return cls(label, config)


class Problem(Exception):
    """What stops a request or a job. `code` is stable, and `detail` names the cause and the cure for people.

    The other fields are for programs: `setting` is the dotted config key to look at, and `upload` the file.
    """

    def __init__(
        self,
        code: str,
        detail: str,
        *,
        remedies: Sequence[Remedy] = (),
        setting: str | None = None,
        upload: Upload | None = None,
    ) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.remedies = list(remedies)
        self.setting = setting
        self.upload = upload

    def __str__(self) -> str:
        return self.detail

    def reworded(self, detail: str, upload: Upload | None = None) -> Self:
        """Return the same problem in other words, with its remedies."""
        other = copy.copy(self)
        other.detail = detail
        other.upload = upload or self.upload
        return other

    def describe(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "detail": without_paths(self.detail),
            "remedies": [asdict(remedy) for remedy in self.remedies],
            "setting": self.setting,
            "upload": self.upload,
        }


class Fault(Problem):
    """The service itself went wrong. No change to the request is to blame."""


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
    remedies: tuple[Remedy, ...] = ()
    about: Literal["job", "result"] = "job"
    """One about the result holds only until the job has another."""


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Names for a message: `'a', 'b' and 3 more`."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def one_line(error: BaseException, limit: int = 400) -> str:
    return " ".join(str(error).split())[:limit] or type(error).__name__
