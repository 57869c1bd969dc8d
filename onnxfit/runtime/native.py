"""Compiles C for this very processor, and loads it into the process."""

import ctypes
import os
import platform
import secrets
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import onnx

from onnxfit.core.errors import one_line

_FLAGS = [
    "-O2",
    "-shared",
    "-fPIC",
    "-fopenmp-simd",
    "-fno-builtin-memcpy",
    "-fno-math-errno",
    "-fno-trapping-math",
]
_X86_FLAGS = ["-march=native", "-mprefer-vector-width=512"]


_libraries: dict[str, Path] = {}
"""By the domain of their operators. They stay loaded under these names, so their files are not kept."""


@cache
def load_operators(source: str, *flags: str) -> str:
    """Return the domain of the source's custom operators, which it gets as `DOMAIN`.

    A node's attributes steer its reads and writes. So the domain is a secret of this process, which no upload can name.
    """
    domain = f"onnxfit.{secrets.token_hex(16)}"
    _libraries[domain] = _load(f'#define DOMAIN "{domain}"\n{source}', *flags)
    return domain


def register_operators(options: Any, model: onnx.ModelProto) -> None:
    """Give a session's options the libraries that the model calls."""
    for opset in model.opset_import:
        if opset.domain in _libraries:
            options.register_custom_ops_library(str(_libraries[opset.domain]))


def _load(source: str, *more_flags: str) -> Path:
    flags = [*_FLAGS, *(_X86_FLAGS if platform.machine() == "x86_64" else ()), *more_flags]
    with tempfile.TemporaryDirectory(prefix="onnxfit-") as folder:
        path = Path(folder) / "loops.so"
        command = [*shlex.split(os.environ.get("CC") or "cc"), *flags, "-x", "c", "-", "-o", str(path)]
        subprocess.run(command, input=source, capture_output=True, check=True, encoding="utf-8", errors="replace")
        ctypes.CDLL(str(path))
    return path


@cache
def compiler_fault() -> str | None:
    """Return why no library can be compiled and loaded here, or None if one can."""
    try:
        _load("#include <stdlib.h>\nvoid *reserve(size_t size) { return malloc(size); }")
    except subprocess.CalledProcessError as error:
        return " ".join([f"the C compiler failed with status {error.returncode}.", *error.stderr.split()])[:300]
    except FileNotFoundError:
        return "there is no C compiler"
    except OSError as error:
        return one_line(error)
    return None
