"""Readies this process for a GPU, or says what is missing.

The runtime cannot be asked. Without a library it falls back to the CPU, and without a driver the training package
aborts the process.
"""

import ctypes
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import onnxruntime

from onnxfit.core.errors import Problem
from onnxfit.runtime.installed import PACKAGES, installed_runtime

PROVIDER = "CUDAExecutionProvider"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
# Each library follows those that it needs.
# cuDNN 8 would open its parts only at the first convolution, which is too late to refuse.
_CUDA_11 = """libcudart.so.11.0 libcublasLt.so.11 libcublas.so.11 libcurand.so.10 libcufft.so.10 libnvrtc.so.11.2
    libcudnn.so.8 libcudnn_ops_infer.so.8 libcudnn_ops_train.so.8 libcudnn_cnn_infer.so.8 libcudnn_cnn_train.so.8"""
_CUDA_12_AND_LATER = "libcudart.so.{0} libcublasLt.so.{0} libcublas.so.{0} libcurand.so.10 libcudnn.so.9"


class Missing(Exception):
    """Something that a GPU needs is not there. The message names the cause and the remedy."""


def prepare(index: int, tf32: bool) -> None:
    """Load what a session on this GPU needs. A process that has turned TF32 off cannot turn it on again."""
    if not tf32:
        # The on-device API takes no provider options. cuBLAS and cuDNN obey this whatever the runtime asks of them.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    try:
        count = len(_gpu_names())
        if index >= count:
            shown = ", ".join(f"cuda:{other}" for other in range(count))
            raise Missing(f"The driver shows only {shown}.{_visibility()}")
        _load_libraries()
    except Missing as missing:
        raise unusable(index, str(missing)) from None


def unusable(index: int, cause: str) -> Problem:
    return Problem("no_cuda", f"ONNX Runtime cannot use cuda:{index}. {cause}")


def list_gpus() -> dict[str, str]:
    """Return the model of each GPU, by the device's name."""
    try:
        return {f"cuda:{index}": name for index, name in enumerate(_gpu_names())}
    except Missing as missing:
        raise Problem("no_cuda", f"ONNX Runtime cannot use a GPU. {missing}") from None


@cache
def _gpu_names() -> list[str]:
    """Return the model of each GPU by index. Raise `Missing` if there is none."""
    driver = _open_driver(_cuda_major())
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, _NO_DEVICE):
        text = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(text))
        raise Missing(f"NVIDIA's driver does not start: {(text.value or b'').decode()} (error {status}).")
    if not count.value:
        raise Missing(f"NVIDIA's driver finds no GPU.{_visibility()}")
    names = []
    device = ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    for index in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), index)
        driver.cuDeviceGetName(name, len(name), device)
        names.append(name.value.decode())
    return names


def load_library(name: str) -> None:
    """Load a library from NVIDIA's wheels, or else from the system. The runtime then finds it by name."""
    wheels = find_spec("nvidia")
    folders = wheels.submodule_search_locations if wheels else None
    found = [path for folder in folders or () for path in sorted(Path(folder).glob(f"*/lib/{name}"))]
    try:
        ctypes.CDLL(str(found[0]) if found else name)
    except OSError as error:
        detail = f"The library {name} does not load: {error}."
        if not found:
            extra = PACKAGES[installed_runtime().package]
            detail += f' In the onnxfit folder, run `pip install ".[{extra}]"`.'
        raise Missing(detail) from None


@cache
def _load_libraries() -> None:
    major = _cuda_major()
    names = _CUDA_11 if major == 11 else _CUDA_12_AND_LATER.format(major)
    for name in names.split():
        load_library(name)
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()  # It adds the libraries that only some operators need.


def _cuda_major() -> int:
    if PROVIDER not in onnxruntime.get_available_providers():
        package = installed_runtime().package
        raise Missing(f"{package} is built for the CPU only. Replace it with the extra `ondevice-gpu` or `gpu`.")
    from onnxruntime.capi.build_and_package_info import cuda_version

    return int(cuda_version.partition(".")[0])


def _open_driver(major: int) -> ctypes.CDLL:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        remedy = "Install it, and give a container its GPUs, as with `docker run --gpus all`."
        raise Missing(f"NVIDIA's driver (libcuda.so.1) is not there. {remedy}") from None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    newest = version.value // 1000
    if newest < major:
        remedy = "Update it, or use the extra `ondevice-gpu`, which needs CUDA 11." if newest >= 11 else "Update it."
        raise Missing(f"NVIDIA's driver runs CUDA {newest} at most, and this package needs {major}. {remedy}")
    return driver


def _visibility() -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "" if visible is None else f" CUDA_VISIBLE_DEVICES is {visible!r}."
