"""Finds the images that a file names, by paths that may be bare names or be from another machine."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from onnxfit.core.errors import Refusal, listing
from onnxfit.data.boxes.files import common_folder, parts_of
from onnxfit.data.boxes.pairing import is_in_image_folder
from onnxfit.data.boxes.splits import split_named

_MOST_PARTS = 8
"""The end of a path that is compared."""


class Finder:
    def __init__(self, images: Iterable[str], top: str, suffix_optional: bool = False) -> None:
        self._top = top
        self._by_ending: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """For the end of a path, the folders in front of it, and the images there."""
        for name in images:
            for path in {name, name.rpartition(".")[0] or name} if suffix_optional else {name}:
                for root, ending in _cuts(path.split("/")):
                    self._by_ending[ending].setdefault(root, []).append(name)

    def find(self, written: str, roots: list[str]) -> str | None:
        parts = parts_of(written)
        for _, ending in _cuts(parts):
            found = self._by_ending.get(ending, {})
            for root in roots if found else ():
                if names := found.get(root):
                    return next((name for name in names if name.endswith(parts[-1])), names[0])
        return None

    def guess_roots(self, file: str, written: Iterable[str]) -> list[str]:
        """Return the folders in which a file's paths start. The same names may also be in other folders."""
        choices = Counter(roots for path in written if (roots := self._possible_roots(path)))
        chosen: list[str] = []
        while choices:
            counts: Counter[str] = Counter()
            for roots, paths in choices.items():
                counts.update(dict.fromkeys(roots, paths))
            # An image that one split lacks is not taken from another.
            allowed = [root for root in counts if not chosen or self._split(root) == self._split(chosen[0])]
            if not allowed:
                break
            ranks = {root: self._rank(file, root, counts[root]) for root in allowed}
            highest = max(ranks.values())
            best = sorted(root for root, rank in ranks.items() if rank == highest)
            if shared := next((both for roots in choices if len(both := roots.intersection(best)) > 1), None):
                detail = f"The images that {file!r} names are in each of {listing(sorted(shared), 3)}."
                raise Refusal("invalid_dataset", f"{detail} Keep one of these folders, or name it in the paths.")
            chosen += best
            choices = Counter({roots: paths for roots, paths in choices.items() if roots.isdisjoint(best)})
        return chosen

    def _possible_roots(self, written: str) -> frozenset[str]:
        endings = (ending for _, ending in _cuts(parts_of(written)))
        return frozenset(next((self._by_ending[ending] for ending in endings if ending in self._by_ending), ()))

    def _rank(self, file: str, root: str, count: int) -> tuple[int, ...]:
        is_own_split = self._split(root) is not None and self._split(root) == self._split(file)
        shared_depth = common_folder([file, root]).count("/")
        return is_own_split, is_in_image_folder(root.removeprefix(self._top)), shared_depth, count

    def _split(self, path: str) -> str | None:
        return split_named(path.removeprefix(self._top))


def _cuts(parts: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each way to cut a path into a folder and an ending in small letters, the longest ending first."""
    for start in range(max(len(parts) - _MOST_PARTS, 0), len(parts)):
        yield "/".join([*parts[:start], ""]), "/".join(parts[start:]).lower()
