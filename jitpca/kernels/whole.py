"""Centering and the covariance from start to end, for small arrays and for users' compiled code."""

from __future__ import annotations

from .accuracy import fits_type, is_single, standardise
from .centering import HIGH, center_rows
from .covariance import COLUMN_ROWS, moments
from .jit import kernel
from .memory import Matrix, Span, allocate, matrix, release
from .tile import row_length


@kernel
def center(x: Matrix, out: Matrix, mean: Span) -> bool:
    """Say whether the results are finite."""
    p = x.columns
    columns = matrix(allocate(COLUMN_ROWS * p, 0.0), COLUMN_ROWS, p, p, 1)
    moments(x, None, columns.data, None, columns, None)
    finite = center_rows(x, columns, out)
    for j in range(p):
        mean[j] = columns[HIGH, j]
    release(columns.data)
    return finite


@kernel
def covariance(x: Matrix, out: Matrix) -> bool:
    """Say whether the variances are finite, and within the range of their type."""
    p, step = x.columns, row_length(x.columns, 8)
    c = matrix(allocate((p + 7 + COLUMN_ROWS) * step, 0.0), p, p, step, 1)
    columns = matrix(c.data + (p + 7) * step, COLUMN_ROWS, p, step, 1)
    sound = standardise(moments(x, None, c.data, None, columns, c), columns, c, 0, columns) >= 0.0
    for i in range(p):
        sound &= fits_type(c[i, i], is_single(out.data))
        for j in range(p):
            out[i, j] = c[i, j]
    release(c.data)
    return sound
