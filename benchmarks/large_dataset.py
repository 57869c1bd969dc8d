"""Memory and time as a dataset grows tenfold, from the first byte of the upload to the end of one epoch."""

import argparse
import io
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import psutil
from PIL import Image

from scripts.local_service import local_service, train

SIDE, CLASSES, RUN = 128, 10, 100
ROW_VALUES = 3 * SIDE * SIDE
RNG = np.random.default_rng(0)


def write_npz(path: Path, size: float) -> int:
    runs, run = int(size / (4 * ROW_VALUES * RUN)), RNG.random((RUN, 3, SIDE, SIDE), np.float32)
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("x.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": (runs * RUN, 3, SIDE, SIDE)}
            np.lib.format.write_array_header_1_0(member, header)
            for _ in range(runs):
                member.write(run.tobytes())
        with archive.open("y.npy", "w") as member:
            np.save(member, RNG.integers(CLASSES, size=runs * RUN))
    return runs * RUN


def write_images(path: Path, size: float) -> int:
    picture = io.BytesIO()
    Image.fromarray(RNG.integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)).save(picture, "PNG")
    with zipfile.ZipFile(path, "w") as archive:
        for row in range(rows := int(size / picture.tell())):
            archive.writestr(f"class {row % CLASSES}/{row}.png", picture.getvalue())
    return rows


def write_csv(path: Path, size: float) -> int:
    run = io.BytesIO()
    np.savetxt(run, np.column_stack([RNG.random((RUN, 192)), np.arange(RUN) % CLASSES]), "%.17g", ",")
    with path.open("wb") as file:
        for _ in range(runs := int(size / run.tell())):
            file.write(run.getvalue())
    return runs * RUN


def small_model(takes_images: bool) -> onnx.ModelProto:
    """Cheap, so that the data is what costs."""
    pool = f"AveragePool<kernel_shape = [{SIDE // 8}, {SIDE // 8}], strides = [{SIDE // 8}, {SIDE // 8}]>"
    shape, first = (f"3, {SIDE}, {SIDE}", pool) if takes_images else ("192", "Identity")
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> m (float[n, {shape}] x) => (float[n, {CLASSES}] y) '
        f"{{ p = {first}(x) f = Flatten(p) y = Gemm(f, w) }}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((192, CLASSES), np.float32), "w"))
    return model


class PeakMemory(threading.Thread):
    """In MB. For the API it is all resident memory; for the others it is without the mapped files' pages."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.peaks = {"API": 0.0, "check": 0.0, "worker": 0.0}
        self.done = threading.Event()

    def run(self) -> None:
        (keeper,) = psutil.Process().children()
        (api,) = keeper.children()
        while not self.done.wait(0.05):
            self.peaks["API"] = max(self.peaks["API"], api.memory_info().rss / 1e6)
            for process in api.children(recursive=True):
                with suppress(psutil.Error):
                    role = "check" if self._is_check(process, api) else "worker"
                    memory = process.memory_info()
                    self.peaks[role] = max(self.peaks[role], (memory.rss - memory.shared) / 1e6)

    @staticmethod
    def _is_check(process: psutil.Process, api: psutil.Process) -> bool:
        return not any("app.cli.embedded" in p.cmdline() for p in (process, *process.parents()[:3]) if p != api)


def measure(write: Callable[[Path, float], int], size: float, folder: Path) -> float:
    rows = write(folder / "data", size)
    onnx.save(small_model(write is not write_csv), folder / "model.onnx")
    with local_service() as client:
        (memory := PeakMemory()).start()
        started = time.monotonic()
        train(client, {"epochs": 1, "batch_size": 64}, model=folder / "model.onnx", dataset=folder / "data")
        seconds = time.monotonic() - started
        memory.done.set()
        memory.join()
    peaks = ", ".join(f"{role} {peak:.0f} MB" for role, peak in memory.peaks.items())
    print(f"  {size / 1e9:4g} GB, {rows:9,} rows: {seconds:5.1f} s; {peaks}", flush=True)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=5)
    size = parser.parse_args().gigabytes * 1e9
    for name, write in {"npz": write_npz, "zip of PNGs": write_images, "CSV": write_csv}.items():
        print(name)
        with tempfile.TemporaryDirectory() as folder:
            small, large = (measure(write, size * share, Path(folder)) for share in (0.1, 1))
        print(f"  ten times the rows: {large / small:.1f} times the time")
