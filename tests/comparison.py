"""Compares a release's answer with that of an earlier one."""

import math


def differences(new, old, tolerance=0.0, path=""):
    """List where `new` contradicts `old`. Its objects may have more keys, and floats may differ by `tolerance`."""
    found = []
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                found += differences(new[key], value, tolerance, f"{path}/{key}")
            else:
                found.append(f"{path}/{key} is missing")
    elif isinstance(old, list) and isinstance(new, list) and len(new) == len(old):
        for index, value in enumerate(old):
            found += differences(new[index], value, tolerance, f"{path}/{index}")
    elif not _is_close(new, old, tolerance):
        found.append(f"{path} is {new!r}, and was {old!r}")
    return found


def _is_close(new, old, tolerance):
    if isinstance(new, float) and isinstance(old, float):
        return math.isclose(new, old, rel_tol=tolerance, abs_tol=tolerance / 100)
    return new == old
