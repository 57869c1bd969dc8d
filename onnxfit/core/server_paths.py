"""Keeps the server's paths out of what users are told. The errors of other libraries often quote one."""

import re

# A node's name looks like a path too, so a path is known by a folder that only the service has.
_OWN_FOLDER = r"files/[0-9a-f]{2}/[0-9a-f]{64}|cache/[0-9a-f]{64}|scratch/tmp\w+|(?:site|dist)-packages/"
_LEADING_FOLDERS = r"/(?:(?!: | /)[^'\"\n]){0,500}?"  # they may have spaces in their names
_PATH = re.compile(rf"(?<![\w/])(?:{_LEADING_FOLDERS}|[\w./-]{{0,500}}?)(?<=/)(?:{_OWN_FOLDER})(?:[^\s'\"]*[\w/])?")
_HAS_OWN_FOLDER = re.compile(_OWN_FOLDER)


def without_paths(text: str) -> str:
    return _PATH.sub("<file>", text) if _HAS_OWN_FOLDER.search(text) else text
