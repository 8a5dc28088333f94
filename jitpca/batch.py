"""Many small fits at once: stacks, groups and neighbourhoods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import checks, threads
from .batch_model import ModelBatch
from .checks import Array, result_dtype
from .fitting import fit_table
from .inputs import as_table, is_readable, readable
from .kernels import members
from .kernels.accuracy import FEATURE_VARIANCES, SPECTRUM, SUMMARY_ROWS
from .kernels.results import BAD_INDEX, DEFERRED, FITTED
from .labels import sort_labels
from .scatter import narrow_of
from .table import Table, of_array

_WIDEST_COMPILED = 96  # beyond this, `fit` has better routes than the one that is a single call


class Batch:
    """The checked options of a batch, and the arrays that kernels fill in for it."""

    def __init__(
        self,
        table: Table,
        n_components: Any,
        center: Any,
        scale: Any,
        weights: Any,
        missing: str,
        solver: str,
        invalid: str,
    ) -> None:
        checks.check_choice("missing", missing, ("raise", "drop"))
        checks.check_choice("invalid", invalid, ("raise", "mark"))
        self.table, self._n_components, self._marks = table, n_components, invalid == "mark"
        self.options = checks.parse_options(table.shape[1], center, scale, solver)
        if weights is not None:
            table.weights = checks.vector(weights, "weights", table.shape[0], "row")
            checks.check_weights(table.weights)
        if missing == "drop":
            table.weights = np.where(table.rows_with_gaps(), 0.0, 1.0 if table.weights is None else table.weights)

    def allocate(self, size: int, longest: int) -> None:
        p, dtype = self.table.shape[1], result_dtype(self.table.dtype)
        self.request = checks.parse_request(self._n_components, max(longest, 2), p, self.options.estimates_mean)
        self.k = k = self.request.most
        self.fewest = k if self._n_components is not None and self.request.share is None else 1
        checks.require_memory(
            size * p * (8.0 * SUMMARY_ROWS + k * dtype.itemsize),
            f"a batch of {size:,} models",
            "ask for fewer models or components",
        )
        self.summaries, self.components = np.empty((size, SUMMARY_ROWS, p)), np.empty((size, k, p), dtype)
        self.counts, self.statuses = np.empty(size), np.full(size, DEFERRED, np.int8)

    def arguments(self, part: slice) -> tuple[Any, ...]:
        """Return what every batch kernel takes last."""
        outputs = self.summaries, self.components, self.counts, self.statuses
        return self.fewest, *self.options, self.k, *(array[part] for array in outputs)

    def finish(
        self, name: Callable[[int], str], table_of: Callable[[int], tuple[Table, Any]], labels: Array | None = None
    ) -> ModelBatch:
        """Fit what the kernels left, refuse or mark what is faulty, and return the models.

        `table_of` returns a member's rows, and their numbers in the data.
        """
        unfitted = np.flatnonzero(self.statuses)
        for member in map(int, unfitted[self.statuses[unfitted] == DEFERRED] if self._marks else unfitted):
            try:
                self._fit_alone(member, *table_of(member))
            except ValueError as error:
                if not self._marks:
                    raise ValueError(
                        f"{name(member)}: {error}. Pass invalid='mark' to go on without such members"
                    ) from None
        invalid = unfitted[self.statuses[unfitted] != FITTED]
        self.summaries[invalid], self.components[invalid], self.counts[invalid] = np.nan, np.nan, np.nan
        components = self.components
        if self.request.share is not None:
            totals = self.summaries[:, FEATURE_VARIANCES].sum(axis=1, keepdims=True)
            components = np.ascontiguousarray(components[:, : self.request.kept(self.summaries[:, SPECTRUM], totals)])
        return ModelBatch(self.summaries, components, self.counts, self.table.names, labels)

    def _fit_alone(self, member: int, table: Table, numbers: Any) -> None:
        rows = table.shape[0] if table.weights is None else np.count_nonzero(table.weights)
        if rows < max(self.fewest, 1 if table.weights is not None else 2):
            raise ValueError(f"too few rows: it has {rows}, and needs {max(self.fewest, 2)}")
        table.names = self.table.names
        try:
            model = fit_table(table, None, self.options, self.request._replace(share=None))
        except ValueError:
            if fault := table.first_fault(slice(None)):
                table.refuse_cell(numbers[fault[0]], *fault[1:])
            raise
        self.summaries[member], self.components[member], self.counts[member] = (
            model._summary,
            model._components,
            model._count,
        )
        self.statuses[member] = FITTED


def fit_members(
    batch: Batch, starts: Array, rows: Array | None, name: Callable[[int], str], labels: Array | None = None
) -> ModelBatch:
    """Fit the members that `kernels.members` describes. `rows` is flat, or has a row of equal length for each.

    Without `rows`, members are ranges of equal length, and are read a part at a time.
    """
    table, (n, p), size = batch.table, batch.table.shape, len(starts) - 1
    batch.allocate(size, longest := int(np.diff(starts).max()))
    whole, in_lanes = None if rows is None else table.whole(), p <= members.WIDEST_IN_LANES

    def of_members(part: slice) -> None:
        x, own_rows, own_starts, weights = whole, rows, starts[part.start : part.stop + 1], table.weights
        lengths = np.diff(own_starts)
        if rows is None:
            own = slice(own_starts[0], own_starts[-1])
            x, own_starts, weights = table.read(own), starts, table.weights_of(own)
        elif rows.ndim == 2:
            own_rows, own_starts = np.require(rows[part], np.intp, ["C", "A"]), starts
        arguments = x, own_rows, own_starts, len(lengths), weights, *batch.arguments(part)
        if in_lanes and lengths.min() <= members.LONGEST_SHORT:
            members.fit_short(*arguments)
        if in_lanes and lengths.max() > members.LONGEST_SHORT:
            members.fit_long(narrow_of(2**20, p), *arguments)
        if p <= _WIDEST_COMPILED and (batch.statuses[part] == DEFERRED).any():
            members.fit_one_by_one(*arguments)

    def table_of(member: int) -> tuple[Table, Any]:
        own: Any = slice(starts[member], starts[member + 1])
        if rows is None or whole is None:
            return of_array(table.read(own)).replace(weights=table.weights_of(own)), range(n)
        own = rows[member] if rows.ndim == 2 else rows[own]
        if (wild := (own < 0) | (own > n)).any():
            raise IndexError(f"{name(member)} has the row number {own[wild][0]}, but X has {n} rows")
        own = own[own != n]
        gathered = Table(lambda part, columns, _: whole[own[part], columns], (len(own), p), whole.dtype)
        return gathered.replace(weights=table.weights_of(own)), own

    cost, grain = 40 + p**3 + starts[-1] / size * p * (1 + p / 16), 16 if in_lanes and longest < 1000 else 1
    most = None if table.array is not None or rows is not None else max(1, 2**18 // (longest * p))
    threads.run(of_members, threads.split(size, cost, longest=most, grain=grain))
    if (wild := batch.statuses == BAD_INDEX).any():
        table_of(int(wild.argmax()))
    return batch.finish(name, table_of, labels)


def _stacked_rows(stack: Array) -> Table:
    """Return the rows of all the members of a stack: in place if they are evenly spaced, and else on demand."""
    size, n, p = stack.shape
    if is_readable(stack) and (size == 1 or stack.strides[0] == n * stack.strides[1]):
        return of_array(stack.reshape(-1, p))

    def read(rows: slice, columns: slice, _: Array | None) -> Array:
        start, stop, _step = rows.indices(size * n)
        return readable(stack[start // n : -(-stop // n)]).reshape(-1, p)[start % n :][: stop - start, columns]

    return Table(read, (size * n, p), stack.dtype)


def fit_batch(
    stack: ArrayLike,
    n_components: int | float | None = None,
    *,
    center: bool | ArrayLike = True,
    scale: bool | ArrayLike = False,
    weights: ArrayLike | None = None,
    missing: str = "raise",
    solver: str = "auto",
    invalid: str = "raise",
) -> ModelBatch:
    """Fit each table of a stack of shape (b, n, p).

    Parameters
    ----------
    n_components, center, scale, solver
        As in `fit`, for every member. A share keeps the fewest components that reach it in every member.
    weights : array of shape (b, n), optional
        Repeat counts.
    missing : {"raise", "drop"}
        Whether a row with NaN makes its member faulty, or is left out.
    invalid : {"raise", "mark"}
        What to do about a member with too few rows, NaN or infinity: raise an error that names it, or fill its arrays
        with NaN and set its entry of `valid` to False.

    Examples
    --------
    >>> fit_batch([[[1, 2], [2, 1], [3, 3]], [[0, 0], [1, 0], [2, 0]]]).variances.round(6)
    array([[1.5, 0.5],
           [1. , 0. ]])
    """
    array = checks.real_array(stack, "stack")
    if array.ndim != 3 or 0 in array.shape:
        raise ValueError(
            f"stack must be 3-D and not empty, with shape (members, rows, columns), but has shape {array.shape}"
        )
    size, n, _ = array.shape
    if weights is not None:
        weights = checks.real_array(weights, "weights")
        if weights.shape not in ((size, n), (n,)):
            raise ValueError(f"weights must have shape {(size, n)} or {(n,)}, but has shape {weights.shape}")
        weights = np.broadcast_to(weights, (size, n)).reshape(-1)
    batch = Batch(_stacked_rows(array), n_components, center, scale, weights, missing, solver, invalid)
    return fit_members(batch, np.arange(0, size * n + 1, n), None, "member {} of the stack".format)


def fit_groups(
    X: Any,
    labels: ArrayLike,
    n_components: int | float | None = None,
    *,
    center: bool | ArrayLike = True,
    scale: bool | ArrayLike = False,
    weights: ArrayLike | None = None,
    missing: str = "raise",
    solver: str = "auto",
    invalid: str = "raise",
) -> ModelBatch:
    """Fit the rows of each label. Members are in the order of the sorted labels, which the result's `labels` holds.

    `labels` has one value of any sortable kind for each row of X, in any order, and so has `weights`. The other
    arguments are those of `fit_batch`.

    Examples
    --------
    >>> groups = fit_groups([[0, 0], [5, 1], [2, 0], [5, 5]], ["a", "b", "a", "b"])
    >>> groups.labels, groups.mean
    (array(['a', 'b'], dtype='<U1'), array([[1., 0.],
           [5., 3.]]))
    """
    batch = Batch(
        as_table(X, masked_as_nan=missing == "drop"), n_components, center, scale, weights, missing, solver, invalid
    )
    distinct, starts, rows = sort_labels(labels, batch.table.shape[0])
    return fit_members(
        batch, starts, rows, lambda member: f"group {distinct[member : member + 1].tolist()[0]!r}", distinct
    )


def fit_neighbors(
    X: Any,
    indices: ArrayLike,
    n_components: int | float | None = None,
    *,
    center: bool | ArrayLike = True,
    scale: bool | ArrayLike = False,
    weights: ArrayLike | None = None,
    missing: str = "raise",
    solver: str = "auto",
    invalid: str = "raise",
) -> ModelBatch:
    """Fit the rows X[indices[i]] for each i, without gathering them into a copy.

    `indices` has shape (b, m), as `scipy.spatial.KDTree.query` returns it: len(X) stands for no neighbour. Lists of
    different lengths, as `query_ball_point` returns them, work too. `weights` has one value for each row of X. The
    other arguments are those of `fit_batch`.

    Examples
    --------
    >>> points = [[0, 0, 7], [1, 0, 7], [0, 2, 7], [3, 3, 7]]
    >>> fit_neighbors(points, [[0, 1, 2, 3], [0, 1, 2, 4]], 3).components[:, 2]
    array([[0., 0., 1.],
           [0., 0., 1.]])
    """
    batch = Batch(
        as_table(X, masked_as_nan=missing == "drop"), n_components, center, scale, weights, missing, solver, invalid
    )
    lists: Any = indices
    is_ragged = isinstance(lists, list | tuple) or getattr(lists, "dtype", None) == np.dtype(object)
    if is_ragged and len(lists) and all(hasattr(each, "__len__") for each in lists):
        starts = np.cumsum([0, *map(len, lists)])
        rows = np.concatenate([each for each in lists if len(each)] or [np.empty(0, np.intp)])
        expected = 1
    else:
        rows, expected = checks.real_array(lists, "indices"), 2
        starts = np.arange(len(rows) + 1) * rows.shape[1] if rows.ndim == 2 else np.zeros(1)
    if rows.ndim != expected or len(starts) < 2:
        raise ValueError(
            f"indices must have a list of row numbers for each of one or more members, but has shape {rows.shape}"
        )
    if rows.dtype.kind not in "iu":
        raise TypeError(
            f"indices must be integers, not {rows.dtype}: of what KDTree.query returns, pass the second array"
        )
    return fit_members(batch, starts, rows if expected == 2 else rows.astype(np.intp), "neighbourhood {}".format)
