"""The most likely values of a row's missing cells, given its other cells and a model."""

from __future__ import annotations

from .centering import HIGH, LOW, SCALE
from .jit import jit, kernel
from .memory import Matrix, Span, allocate, clear, matrix, release
from .projection import dot
from .simd import not_finite, sqrt

_LEAST_PIVOT = 1e-2  # below this, the difference from the identity has cancelled too far


@jit
def _solve_by_cholesky(a: Matrix, factor: Span, y: Span) -> bool:
    """Replace y by the solution of (I - aa') x = y, or say that this would be inaccurate."""
    size = a.rows
    for i in range(size):
        row = factor + i * size
        for j in range(i + 1):
            entry = -dot(a.data + i * a.row_step, a.data + j * a.row_step, a.columns) - dot(row, factor + j * size, j)
            if j < i:
                row[j] = entry * factor[j * size + j]
            elif entry + 1.0 > _LEAST_PIVOT:
                row[i] = 1.0 / sqrt(entry + 1.0)
            else:
                return False
        y[i] = (y[i] - dot(row, y, i)) * row[i]
    for i in range(size - 1, -1, -1):
        y[i] *= factor[i * size + i]
        for j in range(i):
            y[j] -= factor[i * size + j] * y[i]
    return True


@jit
def _solve_by_rotations(basis: Matrix, ridge: Span, z: Span, factor: Span, scores: Span) -> None:
    """Regress the cells of z that are not NaN on the basis, rotating one at a time into the triangle of the ridge."""
    k = basis.rows
    clear(factor, k * (k + 1))
    for i in range(k):
        factor[i * (k + 1) + i] = sqrt(ridge[i])
    for j in range(basis.columns):
        if z[j] == z[j]:
            for i in range(k):
                scores[i] = basis[i, j]
            scores[k] = z[j]
            for i in range(k):
                row = factor + i * (k + 1)
                shrink = 1.0 / sqrt(row[i] * row[i] + scores[i] * scores[i])
                cosine, sine = row[i] * shrink, scores[i] * shrink
                for m in range(i, k + 1):
                    row[m], scores[m] = cosine * row[m] + sine * scores[m], cosine * scores[m] - sine * row[m]
    for i in range(k - 1, -1, -1):
        row = factor + i * (k + 1)
        scores[i] = (row[k] - dot(row + (i + 1), scores + (i + 1), k - i - 1)) / row[i]


@kernel
def estimate_gaps(x: Matrix, centre: Matrix, basis: Matrix, ridge: Span, out: Span) -> None:
    """Write an estimate of each NaN of x to `out`, row after row. A row with infinity gets the centre.

    With B the basis (C-contiguous, BB' = I - diag(ridge)), G its columns at the gaps, z the centred row with zeros
    there and s = Bz, the estimate is G'(I - GG')⁻¹s = (I - G'G)⁻¹G's. The smaller of the two systems is solved.
    """
    k, p = basis.rows, basis.columns
    z, gaps = allocate(p + (k + 1) * (p + k + 2), 0.0), allocate(p, p)
    scores = z + p
    y = scores + (k + 1)
    factor = y + (k + 1)
    gathered = factor + k * (k + 1)
    done = 0
    for row in range(x.rows):
        count, finite = 0, True
        for j in range(p):
            gaps[count] = j
            count += x[row, j] != x[row, j]
        if count == 0:
            continue
        for j in range(p):
            value = (x[row, j] - centre[HIGH, j] - centre[LOW, j]) / centre[SCALE, j]
            z[j] = value if value == value else 0.0
            finite &= not not_finite(z[j])
        for i in range(k):
            scores[i] = dot(basis.data + i * p, z, p)
        by_gaps = count < k
        chosen = matrix(gathered, count, k, k, 1) if by_gaps else matrix(gathered, count, k, 1, count)
        for m in range(count):
            for i in range(k):
                chosen[m, i] = basis[i, gaps[m]]
        if by_gaps:
            for m in range(count):
                y[m] = dot(gathered + m * k, scores, k)
            solved = _solve_by_cholesky(chosen, factor, y)
        else:
            solved = _solve_by_cholesky(matrix(gathered, k, count, count, 1), factor, scores)
        if not solved:
            for m in range(count):
                z[gaps[m]] = x[row, gaps[m]]
            _solve_by_rotations(basis, ridge, z, factor, scores)
        for m in range(count):
            value, j = 0.0, gaps[m]
            if by_gaps and solved:
                value = y[m]
            else:
                for i in range(k):
                    value += chosen[m, i] * scores[i]
            out[done + m] = centre[HIGH, j] + (centre[LOW, j] + (value if finite else 0.0) * centre[SCALE, j])
        done += count
    release(z)
    release(gaps)
