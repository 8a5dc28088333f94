"""A whole fit in one compiled call, for data so small that Python between the steps would take most of the time."""

from __future__ import annotations

from .accuracy import (
    DISCARDED_TOLERANCE,
    DOUBT,
    ERROR,
    FEATURE_VARIANCES,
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
    is_entangled,
    is_single,
    judge,
    measure,
    orient,
    rank_values,
    standardise,
)
from .basis import probe, start_tridiagonal
from .centering import CENTRE_ROWS, SCALE
from .covariance import COLUMN_ROWS, RAW_SQUARES, SQUARES, moments
from .jacobi import jacobi, jacobi_step
from .jit import jit, kernel
from .memory import Matrix, Span, allocate, clear, copy, matrix, part, release
from .products import cross_products, gram, mirror
from .projection import combine_rows, dot
from .results import new_workspace, settle, write_model
from .simd import sqrt

LARGEST_JACOBI = 8  # beyond this many columns the tridiagonal method is faster
MAX_PASSES = 6


@jit
def _refine(
    x: Matrix, weights: Span | None, count: float, mode: int, centre: Matrix, ledger: Matrix, axes: Matrix
) -> bool:
    """Diagonalise the covariance of the data's projection on the axes, which no longer squares the condition number.

    If few axes are in doubt, only their rows of it are formed, and the other axes keep their values.
    """
    p, step = axes.rows, axes.row_step
    height = (p + 7) & -8
    basis = matrix(allocate((5 * height + 4) * step, 0.0), p, p, step, 1)
    c, turns, tally = part(basis, height, p, 0, p), part(basis, 2 * height, p, 0, p), part(basis, 5 * height, 2, 0, p)
    products = matrix(basis.data + 3 * height * step, p, 2 * step, 2 * step, 1)
    means, squares = tally.data + 2 * step, tally.data + 3 * step
    doubts, worst = 0, 0.0
    for i in range(p):
        worst = max(worst, ledger[DOUBT, i] * ledger[ERROR, i])
    for i in range(p):
        ledger[DOUBT, i] += is_entangled(ledger[VALUE, i], ledger[ERROR, i], worst)
        doubts += ledger[DOUBT, i] > 0.0
    is_partial, chosen = 3 * ((doubts + 7) & -8) <= p, 0
    for i in range(p):
        ledger[DOUBT, i] = chosen if ledger[DOUBT, i] > 0.0 or not is_partial else -1.0  # now its place in the basis
        if ledger[DOUBT, i] >= 0.0:
            for j in range(p):
                basis[j, chosen] = axes[i, j]
            chosen += 1
    cross_products(x, centre, weights, part(basis, 0, p, 0, chosen), is_partial, products, tally)
    for i in range(0 if mode & GIVEN_CENTER else p):
        means[i] = dot(axes.data + i * step, tally.data, p) / count
    for i in range(p):
        for j in range(i, p):
            own, other = int(ledger[DOUBT, i]), int(ledger[DOUBT, j])
            if min(own, other) >= 0:
                c[i, j] = (products[own, other] - count * means[i] * means[j]) / (count - 1.0)
            elif max(own, other) >= 0:
                along = dot(
                    products.data + (2 * max(own, other) + 1) * step, axes.data + (j if other < 0 else i) * step, p
                )
                c[i, j] = (along - count * means[i] * means[j]) / (count - 1.0)
        if ledger[DOUBT, i] < 0.0:
            c[i, i] = ledger[VALUE, i]
        squares[i] = c[i, i] if ledger[DOUBT, i] >= 0.0 else ledger[ERROR, i] / ROUNDING
    converged = jacobi(c, ledger.data + VALUE * step, turns)
    apply_refinement(turns, axes, squares, ledger, basis)
    copy(basis.data, axes.data, p * step)
    release(basis.data)
    return converged


@kernel
def fit_rows(
    x: Matrix,
    weights: Span | None,
    mode: int,
    given: Matrix,
    narrow: tuple | None,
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

    count = moments(x, weights, c.data, narrow, columns, c)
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


@jit
def _sort_mixes(ledger: Matrix, axes: Matrix, spectrum: Span, mixes: Matrix) -> None:
    """Write eigenpairs in descending order, with each axis over the root of its value."""
    rank_values(ledger)
    for i in range(axes.rows):
        place, value = int(ledger[RANK, i]), max(ledger[VALUE, i], 0.0)
        spectrum[place], factor = value, 1.0 / sqrt(value)
        for j in range(axes.rows):
            mixes[place, j] = axes[i, j] * factor


@jit
def _mix_again(x: Matrix, centre: Matrix, mixes: Matrix, ledger: Matrix, spectrum: Span, components: Matrix) -> bool:
    """Find the components from the mixed rows, which are nearly orthogonal, so that no large one drowns the others."""
    n, p, step = mixes.rows, x.columns, mixes.row_step
    g, turns, _, _, _ = new_workspace(n, step, 0.0)
    rows = matrix(allocate((n + CENTRE_ROWS) * p, 0.0), n, p, p, 1)
    origin = part(rows, n, CENTRE_ROWS, 0, p)
    for j in range(p):
        origin[SCALE, j] = 1.0
    for i in range(n):
        for j in range(mixes.columns):
            mixes[i, j] *= sqrt(spectrum[i])
    combine_rows(mixes, x, centre, None, rows)
    gram(rows, origin, None, g.data, g)
    converged = jacobi(g, ledger.data + VALUE * step, turns)
    _sort_mixes(part(ledger, 0, ledger.rows, 0, n), turns, spectrum, g)
    combine_rows(part(g, 0, components.rows, 0, n), rows, origin, None, components)
    release(g.data)
    release(rows.data)
    return converged


@kernel
def fit_wide_rows(
    x: Matrix,
    weights: None,
    mode: int,
    given: Matrix,
    narrow: None,
    thorough: None,
    summary: Matrix,
    components: Matrix,
) -> float:
    """Do as `fit_rows` through the sample-by-sample matrix, if no variance is too small for two rounds of that."""
    n, p, k, single = x.rows, x.columns, components.rows, is_single(components.data)
    step, rank = jacobi_step(n), n if mode & GIVEN_CENTER else n - 1
    g, axes, _, ledger, spectrum = new_workspace(n, step, 0.0)
    values = ledger.data + VALUE * step
    columns = matrix(allocate(COLUMN_ROWS * p, 0.0), COLUMN_ROWS, p, p, 1)
    total = standardise(moments(x, None, g.data, None, columns, None), columns, None, mode, given)
    sound = total > 0.0 and k <= rank
    if sound:
        gram(x, columns, None, g.data, g)
        mirror(g)
        if n <= LARGEST_JACOBI or mode & JACOBI_ONLY or start_tridiagonal(g, 1.0, values, axes) < 0.0:
            sound = jacobi(g, values, axes)
    if sound:
        _sort_mixes(ledger, axes, spectrum, g)
        worst = 2.0 * ROUNDING * spectrum[0]
        if worst < (SINGLE_TOLERANCE if single else TOLERANCE) * spectrum[k - 1] and (
            k == rank or worst < DISCARDED_TOLERANCE * spectrum[k]
        ):
            combine_rows(part(g, 0, k, 0, n), x, columns, None, components)
            for i in range(k):
                if spectrum[i] < (1e-8 if single else 2e-3) * spectrum[0]:  # or it is orthonormal enough
                    _straighten(components, i)
        else:
            sound = worst < 1e-7 * spectrum[rank - 1]  # all stand clear of the null direction that centring makes
            sound = sound and _mix_again(x, columns, part(g, 0, rank, 0, n), ledger, spectrum, components)
    if sound:
        clear(summary.data + SPECTRUM * summary.row_step, p)
        for i in range(rank):
            summary[SPECTRUM, i] = spectrum[i] / (n - 1)
        sound = fits_type(summary[SPECTRUM, 0], single) and fits_type(summary[SPECTRUM, k - 1], single)
        orient(components, components.data)
        copy(columns.data, summary.data, CENTRE_ROWS * p)
        copy(columns.data + SQUARES * p, summary.data + FEATURE_VARIANCES * p, p)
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
        for j in range(p if abs(overlap) > 2e-13 else 0):
            row[j] -= overlap * earlier[j]
