"""MaxPool's gradient as a loop of our own. In standard operators it takes a copy of the response for each tap."""

from functools import cache

from onnxfit.compiler.lowerings.windows import Window
from onnxfit.compiler.tensor import Tensor
from onnxfit.kernels.native.calls import Stream, TiledCall, load_loops
from onnxfit.kernels.nchwc.layout import block_in_c

# A tile is one plane of a block of channels.
_LOOP = """
const Block *const image = streams[0], *response = streams[1];
Block *const sums = streams[2];
const Axis down = *(const Axis *)numbers, across = *((const Axis *)numbers + 1);
__builtin_memset(sums, 0, down.length * across.length * sizeof(Block));
for (int64_t row = 0; row < down.count; row++)
for (int64_t column = 0; column < across.count; column++) {
  const Span ys = span(down, row), xs = span(across, column);
  Block largest = image[ys.first * across.length + xs.first];
  EACH_TAP {
    const Mask is_larger = image[pixel] > largest;
    largest = (Block)(((Mask)image[pixel] & is_larger) | ((Mask)largest & ~is_larger));
  }
  /* The gradient is passed on until it meets the first maximum. */
  Mask rest = (Mask)*response++;
  EACH_TAP {
    const Mask is_smaller = image[pixel] < largest;
    sums[pixel] += (Block)(rest & ~is_smaller);
    rest &= is_smaller;
  }
}
"""
_DEFINITIONS = """
typedef int32_t Mask __attribute__((vector_size(4 * BLOCK), aligned(4)));
typedef struct { int64_t length, count, kernel, stride, before; } Axis;

/* The part of a window that lies in the image. */
typedef struct { int64_t first, end; } Span;
static inline Span span(Axis axis, int64_t window) {
  const int64_t start = window * axis.stride - axis.before;
  return (Span){start > 0 ? start : 0, least(start + axis.kernel, axis.length)};
}
#define EACH_TAP for (int64_t y = ys.first; y < ys.end; y++) \\
  for (int64_t pixel = y * across.length + xs.first; pixel < y * across.length + xs.end; pixel++)
"""


def unpool(image: Tensor, response: Tensor, axes: list[Window]) -> Tensor:
    """Take the twins of the pool's input and of its output's gradient. Every window must reach into the image."""
    block = image.g.backend.block
    call = TiledCall(
        loop=0,
        grid=(image.shape[0], image.shape[1] // block),
        streams=[
            Stream(position, [x.count([1, 2, 3]), block * x.count([2, 3])])
            for position, x in enumerate([image, response, image])
        ],
        numbers=[n for axis in axes for n in (axis.length, axis.count, axis.kernel, axis.stride, axis.before)],
        tiles_in_task=max(1, 2**10 // image.count([2, 3])),
    )
    return call.add(_domain(block), [image, response], image.shape)


@cache
def _domain(block: int) -> str:
    return load_loops(block_in_c(block) + _DEFINITIONS, [_LOOP], contract=False)
