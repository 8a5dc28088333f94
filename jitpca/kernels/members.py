"""Fits of many small sets of rows. Member i is x[rows[starts[i] : starts[i + 1]]], or that range of x itself.

A row number equal to len(x) stands for no row. Which kernel takes a member depends on its own size alone.
"""

from __future__ import annotations

from .access import location, prefetch
from .accuracy import (
    GIVEN_CENTER,
)
from .centering import HIGH, LOW, SCALE
from .covariance import moments
from .jit import inline, kernel
from .lanes import solve_moments, solve_rows
from .memory import Matrix, Span, allocate, clear, holds_integers, if_given, item_size, matrix, part, release
from .projection import dot
from .results import (
    BAD_INDEX,
    COUNT,
    DEFERRED,
    FAULTS,
    FITTED,
    LANE_REGISTERS,
    RANK_BOUND,
    TOO_FEW_ROWS,
    lane_of,
    member_of,
    new_workspace,
    read_into,
    settle,
    write_lanes,
)
from .simd import convert, difference, lanes, not_finite, zeros
from .small import fit_rows
from .tile import row_length

WIDEST_IN_LANES = 16
LONGEST_SHORT = 64
MOST_CELLS = 2**20  # a larger member is worth threads of its own
_LOOK_AHEAD = 48  # rows


@inline
def _gather(
    x: Matrix,
    rows: Span | None,
    start: int,
    stop: int,
    end: int,
    weights: Span | None,
    out: Matrix,
    out_weights: Matrix,
) -> int:
    """Copy a member's rows that count, and return how many they are, or -1 for a row number out of range."""
    taken = 0
    for position in range(start, stop):
        row = position
        if rows is not None:
            coming = x.data + rows[min(position + _LOOK_AHEAD, end - 1)] * x.row_step
            prefetch(location(coming))
            prefetch(location(coming + (x.columns - 1) * x.column_step))
            row = rows[position]
            if row < 0 or row > x.rows:
                return -1
            if row == x.rows:
                continue
        weight = 1.0
        if weights is not None:
            weight = weights[row]
            if weight == 0.0:
                continue
        out_weights[taken, 0] = weight
        for j in range(4):  # a constant range, which unrolls: a loop this short costs more than its body
            if j < x.columns:
                out[taken, j] = convert(x[row, j], out.data)
        for j in range(4, x.columns):
            out[taken, j] = convert(x[row, j], out.data)
        taken += 1
    return taken


@inline
def _was_rounded(x: Matrix, gathered: Matrix) -> bool:
    """Say whether 64-bit integers lost digits on their way to float64."""
    rounded = False
    for i in range(gathered.rows if holds_integers(x.data) and item_size(x.data) == 8 else 0):
        for j in range(gathered.columns):
            rounded |= abs(gathered[i, j]) >= 2.0**53
    return rounded


@inline
def _new_buffers(x: Matrix, starts: Span, size: int, in_place: bool) -> tuple[Matrix, Matrix]:
    """Allocate room to gather the rows and weights of any member of up to MOST_CELLS."""
    room = 0
    for member in range(0 if in_place else size):
        room = max(room, min(starts[member + 1] - starts[member], MOST_CELLS // x.columns))
    return matrix(allocate(room * x.columns, x), room, x.columns, x.columns, 1), matrix(
        allocate(room, 0.0), room, 1, 1, 1
    )


@inline
def _block_of(
    x: Matrix, rows: Span | None, starts: Span, member: int, size: int, weights: Span | None, buffers: tuple
) -> Matrix:
    """Return a member's rows, in place if they can be. It has -1 rows if a row number is out of range."""
    start, stop = starts[member], starts[member + 1]
    if rows is None and weights is None:
        return part(x, start, stop - start, 0, x.columns)
    return part(
        buffers[0], 0, _gather(x, rows, start, stop, starts[size], weights, buffers[0], buffers[1]), 0, x.columns
    )


@kernel
def fit_short(
    x: Matrix,
    rows: Span | None,
    starts: Span,
    size: int,
    weights: Span | None,
    fewest: int,
    mode: int,
    given: Matrix,
    k: int,
    summaries: Span,
    components: Span,
    counts: Span,
    statuses: Span,
) -> None:
    """Fit the members of up to LONGEST_SHORT rows, one in each lane. All `size` members are DEFERRED to begin with."""
    p, zero = x.columns, zeros(LANE_REGISTERS)
    width, space = lanes(zero), new_workspace(p, p, zero)
    z = matrix(allocate(LONGEST_SHORT * (p + 1) + 3, zero), LONGEST_SHORT, p, p, 1)
    row_weights = matrix(z.data + LONGEST_SHORT * p, LONGEST_SHORT, 1, 1, 1)
    figures, members = matrix(row_weights.data + LONGEST_SHORT, 3, 1, 1, 1), allocate(width, size)
    member = 0
    while member < size:
        used = longest = 0
        while member < size and used < width:
            start, stop = starts[member], starts[member + 1]
            if stop - start <= LONGEST_SHORT:
                own_weights = lane_of(row_weights, used)
                taken = _gather(x, rows, start, stop, starts[size], weights, lane_of(z, used), own_weights)
                if taken < fewest or _was_rounded(x, part(lane_of(z, used), 0, taken, 0, p)):
                    statuses[member] = BAD_INDEX if taken < 0 else TOO_FEW_ROWS if taken < fewest else DEFERRED
                    for i in range(stop - start):
                        own_weights[i, 0] = 0.0
                else:
                    lane_of(figures, used)[RANK_BOUND, 0] = taken if mode & GIVEN_CENTER else taken - 1
                    members[used], longest = member, max(longest, taken)
                    used += 1
            member += 1
        if used:
            block, rank = part(z, 0, longest, 0, p), figures[RANK_BOUND, 0]
            figures[COUNT, 0], figures[FAULTS, 0] = solve_rows(
                space, block, row_weights.data, rank, mode, given, k, components
            )
            clear(row_weights.data, longest)
            write_lanes(space, figures, members, used, k, summaries, components, counts, statuses)
    release(space[0].data)
    release(z.data)
    release(members)


@kernel
def fit_long(
    narrow: tuple | None,
    x: Matrix,
    rows: Span | None,
    starts: Span,
    size: int,
    weights: Span | None,
    fewest: int,
    mode: int,
    given: Matrix,
    k: int,
    summaries: Span,
    components: Span,
    counts: Span,
    statuses: Span,
) -> None:
    """Find the moments of each longer member by itself, and solve one in each lane. Doubtful ones stay DEFERRED."""
    p, zero = x.columns, zeros(LANE_REGISTERS)
    width, space = lanes(zero), new_workspace(p, p, zero)
    c, axes, columns, ledger, _ = space
    own_c, _, own_columns, _, _ = new_workspace(p, row_length(p, 8), 0.0)
    buffers = _new_buffers(x, starts, size, rows is None and weights is None)
    figures, members = matrix(allocate(3, zero), 3, 1, 1, 1), allocate(width, size)
    member = 0
    while member < size:
        used = 0
        while member < size and used < width:
            if LONGEST_SHORT < starts[member + 1] - starts[member] <= MOST_CELLS // p:
                block, own = _block_of(x, rows, starts, member, size, weights, buffers), lane_of(figures, used)
                if block.rows >= fewest:
                    own[COUNT, 0] = moments(
                        block, if_given(weights, buffers[1].data), own_c.data, narrow, own_columns, own_c
                    )
                    own[RANK_BOUND, 0] = block.rows if mode & GIVEN_CENTER else block.rows - 1
                    read_into(own_c, lane_of(c, used))
                    read_into(own_columns, lane_of(columns, used))
                    members[used] = member
                    used += 1
            member += 1
        if used:
            rank = figures[RANK_BOUND, 0]
            faults, doubts = solve_moments(space, figures[COUNT, 0], rank, mode, given, k, components)
            figures[FAULTS, 0] = faults + doubts + settle(ledger, axes, rank, k, components)
            write_lanes(space, figures, members, used, k, summaries, components, counts, statuses)
    release(c.data)
    release(own_c.data)
    release(buffers[0].data)
    release(buffers[1].data)
    release(figures.data)
    release(members)


@kernel
def fit_one_by_one(
    x: Matrix,
    rows: Span | None,
    starts: Span,
    size: int,
    weights: Span | None,
    fewest: int,
    mode: int,
    given: Matrix,
    k: int,
    summaries: Span,
    components: Span,
    counts: Span,
    statuses: Span,
) -> None:
    """Fit the members that are still DEFERRED, up to MOST_CELLS, as a small `fit` does."""
    p, buffers = x.columns, _new_buffers(x, starts, size, rows is None and weights is None)
    for member in range(size):
        if statuses[member] != DEFERRED or starts[member + 1] - starts[member] > MOST_CELLS // p:
            continue
        block = _block_of(x, rows, starts, member, size, weights, buffers)
        if block.rows < fewest:
            statuses[member] = BAD_INDEX if block.rows < 0 else TOO_FEW_ROWS
            continue
        summary, own_components = member_of(summaries, components, member, k, p)
        counts[member] = fit_rows(
            block, if_given(weights, buffers[1].data), mode, given, None, (), summary, own_components
        )
        if counts[member] > 0.0:
            statuses[member] = FITTED
    release(buffers[0].data)
    release(buffers[1].data)


@kernel
def project_members(
    x: Matrix, owners: Span, summaries: Span, components: Span, whiteners: Span | None, out: Matrix
) -> int:
    """Score each row by the member that owns it. Return the first row of a valid member that is not finite, or -1."""
    p, k, fault = x.columns, out.columns, -1
    z = allocate(p, 0.0)
    for i in range(x.rows):
        summary, axes = member_of(summaries, components, owners[i], k, p)
        for j in range(p):
            z[j] = (difference(x[i, j], summary[HIGH, j]) - summary[LOW, j]) / summary[SCALE, j]
        for m in range(k):
            score = dot(z, axes.data + m * p, p)
            if whiteners is not None:
                score *= whiteners[owners[i] * k + m]
            out[i, m] = score
        if fault < 0 and not_finite(convert(out[i, 0], 0.0)) and not not_finite(summary[HIGH, 0]):
            fault = i
    release(z)
    return fault
