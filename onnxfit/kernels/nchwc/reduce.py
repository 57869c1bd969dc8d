"""The sum of each plane of an image. A sum of products is a depthwise convolution of one factor with the other."""

from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import Tensor
from onnxfit.kernels.nchwc.elementwise import Factors
from onnxfit.kernels.nchwc.layout import forward_kernel, nchwc_op, reads_twin, twin_of

_LONGEST_RUN = 1024
"""The kernels add one number after another, which loses precision in a long sum."""


def _sums_planes(s: TapeEntry) -> bool:
    return reads_twin(s) and s.y.shape[:2] == s.x.shape[:2] and s.y.count(range(2, s.y.rank)) == 1


def _run_length(size: int, block: int) -> int:
    """Return the length of the equal runs that a plane is cut into. Where they would be very short, it stays whole."""
    limit = min(size, _LONGEST_RUN)
    run = max(length for length in range(1, limit + 1) if size % length == 0)
    return run if run * block >= limit else size


def _sum_planes(s: TapeEntry) -> Tensor:
    block = s.g.backend.block
    rows, channels, _, size = twin_of(s.x).shape
    run = _run_length(size, block)
    runs = rows * channels * size // run
    factors = [twin_of(factor).reshape([1, runs, 1, run]) for factor in s.g.notes(Factors).get(s.x, [s.x])]
    if len(factors) == 2:
        sums = nchwc_op("Conv", [factors[0], factors[1].reshape([runs, 1, 1, run])], [1, runs, 1, 1], group=runs)
    else:
        sums = nchwc_op("GlobalAveragePool", factors, [1, runs, 1, 1]) * run
    by_plane = sums.reshape([-1, size // run, block]).sum([1]).reshape([rows, channels])
    return by_plane.narrow(1, 0, s.x.shape[1]).reshape(s.y.shape)


KERNELS = [forward_kernel(["ReduceSum"], _sums_planes, _sum_planes)]
