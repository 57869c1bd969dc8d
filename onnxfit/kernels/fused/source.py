"""Writes the C that computes one tile of a chain. Sizes are its arguments, so like layers share it."""

from collections.abc import Collection
from dataclasses import dataclass, field

from onnxfit.kernels.fused.access import Access
from onnxfit.kernels.fused.chains import Chain
from onnxfit.kernels.fused.formulas import Formula

_ROW_STRIDES = 4
"""The numbers are the rows, those in a tile, the columns, those in a tile, and each stream's stride between rows."""
_BLOCKS = (8, 16)
"""So few columns are one vector, which is quick only if the compiler knows their number."""


@dataclass
class _Function:
    """Its lines, by where they stand. Stream k is `s{k}`, and the k-th value of an element is `v{k}`."""

    chain: Chain
    before: list[str] = field(default_factory=list)
    before_row: list[str] = field(default_factory=list)
    for_element: list[str] = field(default_factory=list)
    after_row: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    row_sums: list[str] = field(default_factory=list)
    values: dict[Access | str, str] = field(default_factory=dict)
    streams: int = 0

    def load(self, access: Access, is_bool: bool) -> None:
        *_, down, across = self.chain.nest.strides(access)
        stream = self._stream("const unsigned char" if is_bool else "const float", moves=bool(down))
        if access.lookup:
            starts = self._stream("const int32_t", moves=True)
            self.before_row.append(f"const __auto_type {stream}_found = {stream} + *{starts};")
            stream += "_found"
        lines = self.for_element if across else self.before_row if down or access.lookup else self.before
        self._define(access, f"{stream}[column * {across}]" if across else f"*{stream}", lines)

    def compute(self, formula: Formula) -> None:
        operands = [self.values.get(access) or self.values[access.tensor] for access in formula.operands]
        self._define(formula.output, formula.expression.format(*operands), self.for_element)

    def store(self, formula: Formula) -> None:
        value = self.values[formula.output]
        total = f"sum_{value}"
        if formula.total is None:
            self.for_element.append(f"{self._stream('float', moves=True)}[column] = {value};")
        elif self.chain.nest.strides(formula.total)[-1]:
            each_column = "for (int64_t column = 0; column < columns; column++)"
            self.before += [f"float {total}[columns];", f"{each_column} {total}[column] = 0;"]
            self.for_element.append(f"{total}[column] += {value};")
            self.after.append(f"{each_column} {self._stream('float', moves=False)}[column] = {total}[column];")
        else:
            self.row_sums.append(total)
            self.before_row.append(f"float {total} = 0;")
            self.for_element.append(f"{total} += {value};")
            self.after_row.insert(0, f"*{self._stream('float', moves=True)} = {total};")

    def _stream(self, kind: str, moves: bool) -> str:
        number = self.streams
        self.streams += 1
        self.before.append(f"{kind} *s{number} = streams[{number}];")
        if moves:
            self.before.append(f"const int64_t stride{number} = numbers[{_ROW_STRIDES + number}];")
            self.after_row.append(f"s{number} += stride{number};")
        return f"s{number}"

    def _define(self, key: Access | str, expression: str, lines: list[str]) -> None:
        self.values[key] = f"v{len(self.values)}"
        lines.append(f"const float {self.values[key]} = {expression};")


def loop_body(chain: Chain, bools: Collection[str]) -> str:
    """The streams are the reads, each with any lookup, and then the outputs, which may overwrite what was read."""
    function = _Function(chain, before=["const int64_t rows = least(numbers[1], numbers[0] - place[0] * numbers[1]);"])
    if (columns := chain.nest.shape[-1]) in _BLOCKS:
        function.before.append(f"enum {{ columns = {columns} }};")
    else:
        function.before.append("const int64_t columns = least(numbers[3], numbers[2] - place[1] * numbers[3]);")
    for access in chain.reads:
        function.load(access, access.tensor in bools)
    for formula in chain.formulas:
        function.compute(formula)
    for formula in chain.outputs:
        function.store(formula)
    reduction = f" reduction(+ : {', '.join(function.row_sums)})" if function.row_sums else ""
    return "\n".join(
        [
            *function.before,
            "for (int64_t row = 0; row < rows; row++) {",
            *function.before_row,
            f"#pragma omp simd{reduction}",
            "for (int64_t column = 0; column < columns; column++) {",
            *function.for_element,
            "}",
            *function.after_row,
            "}",
            *function.after,
        ]
    )
