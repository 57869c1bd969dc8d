"""Which ONNX Runtime package this environment has, found without importing it."""

from dataclasses import dataclass
from importlib import metadata

from onnxfit.core.errors import Problem

# The extra that installs each package.
PACKAGES = {
    "onnxruntime-training-cpu": "ondevice",
    "onnxruntime-training": "ondevice-gpu",
    "onnxruntime": "cpu",
    "onnxruntime-gpu": "gpu",
}
_CHOICE = (
    'In the onnxfit folder, run `pip install ".[ondevice]"` (on-device training on an x86 CPU, Python 3.11 or '
    "3.12), or name the extra `ondevice-gpu` (Python 3.11), `cpu` (any Python and platform) or `gpu`."
)


@dataclass(frozen=True)
class Runtime:
    package: str
    version: str

    @property
    def engines(self) -> list[str]:
        """The engines that this package can run, the preferred one first."""
        return ["ondevice", "portable"] if "training" in self.package else ["portable"]

    @property
    def has_cuda(self) -> bool:
        return "gpu" in PACKAGES[self.package]


def installed_runtime() -> Runtime:
    found = []
    for package in PACKAGES:
        try:
            found.append(Runtime(package, metadata.version(package)))
        except metadata.PackageNotFoundError:
            continue
    if not found:
        raise Problem("no_runtime", f"No ONNX Runtime is installed. {_CHOICE}")
    if len(found) > 1:
        names = [runtime.package for runtime in found]
        detail = (
            f"{' and '.join(names)} are installed together, and overwrite each other's files. "
            f"Run `pip uninstall -y {' '.join(names)}`, then install one. {_CHOICE}"
        )
        raise Problem("conflicting_runtimes", detail)
    return found[0]
