"""A convolution's weight gradient as a loop of our own, which reads both NCHWc operands where they lie."""

from functools import cache

from onnxfit.compiler.lowerings.windows import Window
from onnxfit.compiler.tensor import Tensor
from onnxfit.kernels.native.calls import Stream, TiledCall, is_worth_compiling, load_loops
from onnxfit.kernels.nchwc.layout import block_in_c

LEAST_PRODUCTS = 2**22
"""The multiplications of a layer whose loop is worth compiling."""

_LONGEST_LINE = 512

# A tile is one block of outputs and one of inputs. All taps go over one band of the image while it is in
# the cache. A band is summed by itself, which also rounds less.
_LOOP = """
const float *image = streams[0];
const Block *response = streams[1];
Block *const sums = streams[2];
const int64_t rows = numbers[0], image_stride = numbers[1], response_stride = numbers[2];
const Axis down = *(const Axis *)(numbers + 3), across = *((const Axis *)(numbers + 3) + 1);
const int64_t taps = down.kernel * across.kernel;
const int64_t band = 1 + 128 / across.count;
for (int64_t i = 0; i < BLOCK * taps; i++) sums[i] = (Block){};
for (int64_t row = 0; row < rows; row++, image += image_stride, response += response_stride)
for (int64_t top = 0; top < down.count; top += band)
for (int64_t tap_y = 0, tap = 0; tap_y < down.kernel; tap_y++)
for (int64_t tap_x = 0; tap_x < across.kernel; tap_x++, tap++) {
  const Reach ys = reach(down, tap_y), xs = reach(across, tap_x);
  Block totals[BLOCK] = {};
  for (int64_t y = top > ys.first ? top : ys.first; y < least(ys.end, top + band); y++) {
    const float *pixel = image + (y * down.stride + ys.shift) * across.length * BLOCK;
    pixel += (xs.first * across.stride + xs.shift) * BLOCK;
    const Block *line = response + y * across.count;
    for (int64_t x = xs.first; x < xs.end; x++, pixel += across.stride * BLOCK) {
      EACH_LANE totals[lane] += pixel[lane] * line[x];
    }
  }
  EACH_LANE sums[tap * BLOCK + lane] += totals[lane];
}
"""
_DEFINITIONS = """
#define EACH_LANE _Pragma("GCC unroll 16") for (int lane = 0; lane < BLOCK; lane++)
typedef struct { int64_t length, count, kernel, stride, dilation, before; } Axis;

/* The responses for which a tap reads the image and not its padding, and where it reads for response 0. */
typedef struct { int64_t first, end, shift; } Reach;
static inline Reach reach(Axis axis, int64_t tap) {
  Reach found = {0, axis.count, tap * axis.dilation - axis.before};
  while (found.first * axis.stride + found.shift < 0) found.first++;
  while (found.end > found.first && (found.end - 1) * axis.stride + found.shift >= axis.length) found.end--;
  return found;
}
"""


def is_worth_a_loop(weight: Tensor, response: Tensor) -> bool:
    products = response.size * weight.count(range(1, weight.rank))
    return is_worth_compiling(weight.g.backend, products, LEAST_PRODUCTS)


def correlate(image: Tensor, response: Tensor, axes: list[Window], counts: tuple[int, ...], groups: int) -> Tensor:
    """Take two twins with whole blocks in each group, and return the gradient of the dense form's filters.

    `counts` is the response's height and width.
    """
    block = image.g.backend.block
    inputs, outputs = image.shape[1] // groups, response.shape[1] // groups
    image_plane, response_plane = image.count([2, 3]), response.count([2, 3])
    taps = axes[0].kernel * axes[1].kernel
    geometry = [
        (axis.length, count, axis.kernel, axis.stride, axis.dilation, axis.before)
        for axis, count in zip(axes, counts, strict=True)
    ]
    keeps_plane = tuple(axis.length for axis in axes) == counts
    is_pointwise = keeps_plane and taps == 1 and all(axis.stride == 1 and not axis.before for axis in axes)
    if is_pointwise and image_plane <= _LONGEST_LINE:  # short lines cost more than they compute
        geometry = [(size, size, 1, 1, 1, 0) for size in (1, image_plane)]
    call = TiledCall(
        loop=0,
        grid=(groups, outputs // block, inputs // block),
        streams=[
            Stream(0, [inputs * image_plane, 0, block * image_plane]),
            Stream(1, [outputs * response_plane, block * response_plane, 0]),
            Stream(2, [outputs * inputs * taps, block * inputs * taps, block * block * taps]),
        ],
        numbers=[
            image.shape[0],
            image.count([1, 2, 3]),
            response.count([1, 2, 3]) // block,
            *geometry[0],
            *geometry[1],
        ],
        tiles_in_task=max(1, 2**13 // (image.shape[0] * response_plane * taps)),
    )
    return call.add(_domain(block), [image, response], (response.shape[1] * inputs * taps,))


@cache
def _domain(block: int) -> str:
    return load_loops(block_in_c(block) + _DEFINITIONS, [_LOOP], contract=True)
