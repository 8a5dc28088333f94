"""A whole fit in one compiled call, for data so small that Python between the steps would take most of the time."""

from __future__ import annotations

from .accuracy import (
    DISCARDED_TOLERANCE,
    ERROR,
    GIVEN_CENTER,
    JACOBI_ONLY,
    LEAST_COUNT,
    RANK,
    ROUNDING,
    SINGLE_FLOOR,
    SINGLE_TOLERANCE,
    SPECTRUM,
    SPREAD,
    TOLERANCE,
    VALUE,
    apply_refinement,
    fits_type,
    is_single,
    judge,
    measure,
    orient,
    rank_values,
    standardise,
)
from .basis import probe, start_tridiagonal
from .covariance import COLUMN_ROWS, RAW_SQUARES, SQUARES, moments
from .jacobi import jacobi, jacobi_step
from .jit import jit, kernel
from .memory import Matrix, Span, allocate, clear, copy, matrix, part, release
from .products import cross_products, gram, mirror
from .projection import combine_rows, dot
from .results import new_workspace, read_into, settle, write_columns, write_model
from .simd import sqrt

LARGEST_JACOBI = 8  # beyond this many columns the tridiagonal method is faster
MAX_PASSES = 6


@jit
def _refine(
    x: Matrix, weights: Span | None, count: float, mode: int, centre: Matrix, ledger: Matrix, axes: Matrix
) -> bool:
    """Diagonalise the covariance of the data's projection on the axes, which no longer squares the condition number."""
    p, step = axes.rows, axes.row_step
    size = ((p + 7) & -8) * step
    buffer = allocate(3 * size + 4 * step, 0.0)
    basis, c, turns = (
        matrix(buffer, p, p, step, 1),
        matrix(buffer + size, p, p, step, 1),
        matrix(buffer + 2 * size, p, p, step, 1),
    )
    tally, means, squares = (
        matrix(buffer + 3 * size, 2, p, step, 1),
        buffer + (3 * size + 2 * step),
        buffer + (3 * size + 3 * step),
    )
    for i in range(p):
        for j in range(p):
            basis[j, i] = axes[i, j]
    cross_products(x, centre, weights, basis, False, c, tally)
    if not mode & GIVEN_CENTER:
        for i in range(p):
            for j in range(p):
                means[i] += axes[i, j] * tally[0, j] / count
    for i in range(p):
        for j in range(i, p):
            c[i, j] = (c[i, j] - count * means[i] * means[j]) / (count - 1.0)
        squares[i] = c[i, i]
    converged = jacobi(c, ledger.data + VALUE * step, turns)
    apply_refinement(turns, axes, squares, ledger, basis)
    copy(basis.data, axes.data, p * step)
    release(buffer)
    return converged


@kernel
def fit_rows(
    x: Matrix,
    weights: Span | None,
    mode: int,
    given: Matrix,
    thorough: tuple | None,
    summary: Matrix,
    components: Matrix,
) -> float:
    """Fill in a model, and return the total weight, or 0 if the data is faulty or needs the general route.

    Unless `thorough` is given, only the code that a few well-conditioned columns need is compiled.
    """
    p, k, single, step = x.columns, components.rows, is_single(components.data), jacobi_step(x.columns)
    c, axes, columns, ledger, scratch = new_workspace(p, step, 0.0)
    values = ledger.data + VALUE * step
    rank = float(x.rows if mode & GIVEN_CENTER else x.rows - 1)

    count = moments(x, weights, c.data, None, columns, c)
    sound = count > LEAST_COUNT and standardise(count, columns, c, mode, given) >= 0.0
    error = -1.0
    if thorough is not None:
        if sound and p > LARGEST_JACOBI and not mode & JACOBI_ONLY:
            error = start_tridiagonal(c, 1.0, values, axes)
    if sound and error < 0.0:
        sound, error = jacobi(c, values, axes), 0.0
    passes = 0
    while sound:
        measure(
            axes, columns.data + (SQUARES if passes else RAW_SQUARES) * step, scratch, SINGLE_FLOOR * single, ledger
        )
        if passes == 0:
            for i in range(p):
                ledger[ERROR, i] = error if ledger[SPREAD, i] > 0.0 else 0.0
            if thorough is not None:
                if not single and 0.0 < error > TOLERANCE / 2 * values[k - 1]:
                    probe(c, axes, ledger)
            for i in range(p):
                ledger[ERROR, i] += ROUNDING * ledger[SPREAD, i]
        if judge(ledger, k, rank, single) == 0.0:
            break
        passes += 1
        sound = False
        if thorough is not None:
            sound = passes < MAX_PASSES and _refine(x, weights, count, mode, columns, ledger, axes)
    sound = sound and settle(ledger, axes, rank, k, components.data) == 0.0
    if sound:
        write_model(columns, ledger, axes, summary, components)
    release(c.data)
    return count if sound else 0.0


@kernel
def fit_wide_rows(
    x: Matrix, weights: None, mode: int, given: Matrix, thorough: tuple | None, summary: Matrix, components: Matrix
) -> float:
    """Do as `fit_rows` through the sample-by-sample matrix, if the kept variances are well within its accuracy."""
    n, p, k, single = x.rows, x.columns, components.rows, is_single(components.data)
    step, rank = jacobi_step(n), n if mode & GIVEN_CENTER else n - 1
    g, mixes, _, ledger, _ = new_workspace(n, step, 0.0)
    values = ledger.data + VALUE * step
    columns = matrix(allocate((COLUMN_ROWS + k) * p, 0.0), COLUMN_ROWS, p, p, 1)
    axes = matrix(columns.data + COLUMN_ROWS * p, k, p, p, 1)
    total = standardise(moments(x, None, g.data, None, columns, None), columns, None, mode, given)
    sound, tolerance = total > 0.0 and k <= rank, SINGLE_TOLERANCE if single else TOLERANCE
    if sound:
        gram(x, columns, None, g.data, g)
        mirror(g)
        if n <= LARGEST_JACOBI or mode & JACOBI_ONLY or start_tridiagonal(g, tolerance, values, mixes) < 0.0:
            sound = jacobi(g, values, mixes)
    if sound:
        rank_values(ledger)
        clear(summary.data + SPECTRUM * summary.row_step, p)
        for i in range(n):
            place = int(ledger[RANK, i])
            summary[SPECTRUM, place] = max(values[i], 0.0) / (n - 1) if place < rank else 0.0
            for j in range(n):
                g[place, j] = mixes[i, j] / sqrt(values[i]) if place < k else 0.0
        worst, last = 2.0 * ROUNDING * summary[SPECTRUM, 0], summary[SPECTRUM, k - 1]
        sound = worst < tolerance * last and (k == rank or worst < DISCARDED_TOLERANCE * summary[SPECTRUM, k])
        sound = sound and fits_type(summary[SPECTRUM, 0], single) and fits_type(last, single)
    if sound:
        combine_rows(part(g, 0, k, 0, n), x, columns, None, axes)
        for i in range(k):
            if summary[SPECTRUM, i] < (1e-8 if single else 2e-3) * summary[SPECTRUM, 0]:  # or it is orthonormal enough
                _straighten(axes, i)
        orient(axes, components.data)
        read_into(axes, components)
        write_columns(columns, summary)
    release(g.data)
    release(columns.data)
    return n if sound else 0.0


@jit
def _straighten(axes: Matrix, i: int) -> None:
    """Make row i a unit vector orthogonal to the rows before it, which it nearly is."""
    p, row = axes.columns, axes.data + i * axes.row_step
    for other in range(i + 1):
        earlier = axes.data + other * axes.row_step
        overlap = dot(row, earlier, p) if other < i else 0.5 * (dot(row, row, p) - 1.0)
        for j in range(p):
            row[j] -= overlap * earlier[j]
