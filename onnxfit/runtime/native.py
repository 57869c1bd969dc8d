"""Compiles C for this very processor, and loads it into the process."""

import ctypes
import os
import platform
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from onnxfit.core.errors import one_line

_FLAGS = [
    "-O2",
    "-shared",
    "-fPIC",
    "-fopenmp-simd",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",  # a value that two loops compute must be the same in both
]
_X86_FLAGS = ["-march=native", "-mprefer-vector-width=512"]


@cache
def load_library(source: str) -> Path:
    """Return the name under which the process has the library. It stays loaded, so its file is not kept."""
    flags = _FLAGS + (_X86_FLAGS if platform.machine() == "x86_64" else [])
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
        load_library("#include <stdlib.h>\nvoid *reserve(size_t size) { return malloc(size); }")
    except subprocess.CalledProcessError as error:
        return f"the C compiler failed: {' '.join(error.stderr.split())[:300]}"
    except FileNotFoundError:
        return "there is no C compiler"
    except OSError as error:
        return one_line(error)
    return None
