"""The register-tiled matrix product behind the covariance, the sample-by-sample matrix and every projection."""

from __future__ import annotations

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .access import emit_prefetch, load, location, prefetch, vector_address
from .cpu import REGISTERS
from .jit import inline, jit
from .memory import INDEX, Emitted, Matrix, Span, address, item_size
from .simd import broadcast, call_math, fma, lane_sum, lanes, splat, to_float, vector_of

# Three quarters of the registers accumulate; the rest hold operands.
_VECTORS = 3
_ROWS = REGISTERS // 4
_HALF_ROWS = _ROWS // 2


@intrinsic(prefer_literal=True)
def _tile(
    _: Emitted,
    rows: Emitted,
    vectors: Emitted,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    i: Emitted,
    j: Emitted,
    add: Emitted,
    ahead: Emitted,
    pace: Emitted,
) -> Emitted:
    """Compute `rows` by `vectors` registers of c from c[i, j] on, prefetching from `ahead`, `pace` bytes a step."""
    vector = vector_of(b)
    shape = [(row, column) for row in range(rows.literal_value) for column in range(vectors.literal_value)]

    def emit(context: Emitted, builder: Emitted, signature: Emitted, args: Emitted) -> None:
        left, right, result = (context.make_helper(builder, signature.args[n], args[n]) for n in (2, 3, 4))
        i, j, add, ahead, pace = args[5:]
        zero = ir.Constant(context.get_value_type(vector), None)
        sums = {cell: cgutils.alloca_once_value(builder, zero) for cell in shape}

        def vector_at(matrix: Emitted, row: Emitted, column: int) -> Emitted:
            index = builder.add(builder.mul(row, matrix.row_step), builder.add(j, INDEX(column * vector.lanes)))
            return vector_address(context, builder, matrix.data, index, vector.lanes)

        with cgutils.for_range(builder, left.columns) as step:
            emit_prefetch(builder, builder.add(ahead, builder.mul(step.index, pace)))
            columns = [builder.load(vector_at(right, step.index, n), align=1) for n in range(vectors.literal_value)]
            for row in range(rows.literal_value):
                index = builder.add(
                    builder.mul(builder.add(i, INDEX(row)), left.row_step), builder.mul(step.index, left.column_step)
                )
                factor = broadcast(builder, builder.load(address(context, builder, left.data, index)), vector.lanes)
                for n, column in enumerate(columns):
                    builder.store(
                        call_math(builder, "fmuladd", factor, column, builder.load(sums[row, n])), sums[row, n]
                    )
        with builder.if_else(add) as branches:
            for adding, branch in zip((True, False), branches, strict=True):
                with branch:
                    for row, column in shape:
                        target = vector_at(result, builder.add(i, INDEX(row)), column)
                        total = to_float(context, builder, builder.load(sums[row, column]), b.dtype, c.dtype)
                        builder.store(
                            builder.fadd(total, builder.load(target, align=1)) if adding else total, target, align=1
                        )

    return types.void(rows, vectors, a, b, c, types.intp, types.intp, types.boolean, types.intp, types.intp), emit


NOTHING_AHEAD = (0, 0, 0, 0)


@inline
def lines_of(x: Matrix) -> tuple[int, int, int, int]:
    """Describe the cache lines of a block: its address, and the number, length and spacing of its runs of bytes."""
    size, start = item_size(x.data), location(x.data)
    if 0 < x.column_step * size <= 64 and (x.row_step != 1 or x.column_step == 1):  # every line of a row is needed
        length = x.columns * x.column_step * size
        if 0 < x.row_step * size <= length + 64:
            return start, min(x.rows, 1), x.rows * x.row_step * size, 0
        return start, x.rows, length + 63, x.row_step * size
    return start, x.columns if x.row_step == 1 and x.rows > 0 else 0, x.rows * size + 63, x.column_step * size


@jit
def multiply(a: Matrix, b: Matrix, c: Matrix, add: bool, upper: bool, ahead: tuple[int, int, int, int]) -> None:
    """Set c to a @ b, or add that to it; if `upper`, only where a tile touches the upper triangle.

    Rows of b and c are contiguous, and c may be of a wider type. Whole tiles are read and written, so the rows of a
    and c, and the columns of b and c, have room up to a multiple of the tile. It prefetches the `lines_of` the
    caller's next block, so that reading memory overlaps with computing: one run from inside the tiles, many between.
    """
    width = lanes(b.data)
    rows, columns = a.rows, b.columns
    run, runs, run_length, run_spacing = ahead
    across = (columns + width - 1) // width
    work = (rows + _ROWS - 1) // _ROWS * across  # in tiles of one vector, among which the prefetching is shared
    work = (work + across) // 2 if upper and rows >= columns else work
    share = run_length // (work * a.columns) + 1 if runs == 1 else 0
    quota, offset = runs * (run_length + 63) // (64 * work) + 1 if runs > 1 else 0, 0
    start = 0
    while start < columns:
        stop = min(start + _VECTORS * width, columns)
        i = 0
        while i < (min(rows, stop) if upper else rows):
            j = max(start, i & -width) if upper else start
            vectors = (stop - j + width - 1) // width
            pace, left = min(64, share * vectors), quota * vectors
            while left > 0 and runs > 0:
                prefetch(run + offset)
                left, offset = left - 1, offset + 64
                if offset >= run_length:
                    run, runs, offset = run + run_spacing, runs - 1, 0
            if vectors == 3 and rows - i <= _HALF_ROWS:
                _tile(_HALF_ROWS, 3, a, b, c, i, j, add, run + offset, pace)
            elif vectors == 3:
                _tile(_ROWS, 3, a, b, c, i, j, add, run + offset, pace)
            elif vectors == 2:
                _tile(_ROWS, 2, a, b, c, i, j, add, run + offset, pace)
            elif rows - i > _HALF_ROWS:
                _tile(_ROWS, 1, a, b, c, i, j, add, run + offset, pace)
            else:
                _tile(_HALF_ROWS, 1, a, b, c, i, j, add, run + offset, pace)
            offset += pace * a.columns
            share = share if offset < run_length else 0
            i += _ROWS
        start = stop


@inline
def padded_dot(x: Span, y: Span, length: int) -> float:
    """Multiply two rows that are padded with zeros."""
    width = lanes(x)
    even = odd = splat(0.0, x)
    j = 0
    while j + width < length:
        even, odd = fma(load(x, j), load(y, j), even), fma(load(x, j + width), load(y, j + width), odd)
        j += 2 * width
    if j < length:
        even = fma(load(x, j), load(y, j), even)
    return lane_sum(even + odd)


def padded(count: int, item_size: int) -> int:
    """Return a row length with room for whole tiles and vectors, which keeps a column out of a single cache set."""
    unit = 64 // item_size
    lines = (count + unit - 1) // unit
    return (lines + (lines % 4 == 0 and lines > 4)) * unit


row_length = inline(padded)  # the same, for compiled code
