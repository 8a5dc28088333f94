"""Fits of data with gaps: fill them from the model, fit the completed data, and repeat until neither changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import checks
from .buffers import no_centre
from .checks import FLOAT32, FLOAT64, Array, ConvergenceError, Options, Request, result_dtype
from .gaps import GapFiller
from .kernels.accuracy import FEATURE_VARIANCES
from .kernels.centering import HIGH, LOW, SCALE, exact_sum
from .model import Model
from .table import Table, of_array

MAX_ROUNDS = 5000
# For the largest move of a gap in one round, in deviations of its column.
_TOLERANCE = {FLOAT32: 1e-7, FLOAT64: 1e-10}
_ROUNDING_LEVEL, _PATIENCE = 1e-7, 30  # moves this small, that no longer shrink in this many rounds, are rounding
_MEMORY = 8  # rounds that the extrapolation looks back on


def fit_imputed(table: Table, n_components: Any, options: Options, fit_table: Callable[..., Model]) -> Model:
    """Return the model whose own estimates of the gaps complete the data that it is the plain fit of."""
    if table.dtype.kind != "f" or not table.rows_with_gaps().any():
        model = fit_table(table, n_components, options)
        return Model(model._summary, model._components, model._count, table.names, model._spe_moments, True)
    completion = _Completion(table, options, fit_table)
    model = completion.fit(n_components)  # which checks n_components
    if n_components is not None and n_components < 1:
        model = _fewest_reaching(Request(completion.rank, float(n_components)), completion)
    else:
        model = completion.settle(model.n_components)
    summary, dtype = model._summary, result_dtype(table.dtype)
    summary[HIGH], error = exact_sum.py_func(completion.shift, summary[HIGH])
    summary[LOW] += error
    checks.check_range(model.variances, dtype)
    return Model(summary, model._components.astype(dtype), model._count, table.names, model._spe_moments, True)


def _fewest_reaching(request: Request, completion: _Completion) -> Model:
    """Search from below, since gaps settle slowly, or never, with far too many components."""

    def needed(model: Model) -> int:
        return request.kept(model.variances, model.total_variance)

    model, too_few = completion.settle(1), 0
    while needed(model) > model.n_components and model.total_variance > 0:
        too_few = model.n_components
        model = completion.settle(min(too_few + 1 + too_few // 4, request.most))
    for k in range(too_few + 1, model.n_components):
        if needed(fewer := completion.settle(k)) <= k:
            return fewer
    return model


class _Completion:
    """A float64 copy of the data less a shift, whose gaps start at their columns' means."""

    def __init__(self, table: Table, options: Options, fit_table: Callable[..., Model]) -> None:
        n, p = table.shape
        _require_room(n, p, 0)
        self._fit_table, self._tolerance = fit_table, _TOLERANCE[result_dtype(table.dtype)]
        self._rows = rows = np.array(table.read(), FLOAT64, order="C")
        gaps = np.isnan(rows)
        weights = np.where(gaps.all(axis=1), 0.0, 1.0 if table.weights is None else table.weights)
        rows[weights == 0], gaps[weights == 0] = 0.0, False
        _require_room(n, p, np.count_nonzero(gaps))
        known = ~gaps & (weights > 0)[:, None]
        _check_known_cells(table, rows, known)
        checks.check_count(weights.sum(), table.weights is not None)
        # Without a shift, the estimates could not settle more finely than the offset is rounded.
        centre = no_centre(p)
        first_known = rows[known.argmax(axis=0), np.arange(p)]
        self.shift = centre[HIGH] = first_known if options.estimates_mean else options.given[0]
        block, remaining = table.read_about(centre) if table.is_wider_than_float64 else (rows, centre)
        np.subtract(block, remaining[HIGH], out=rows)
        rows[~known] = 0.0
        self._options = Options(options.mode, options.given * [[0.0], [1.0]])
        self._table = of_array(rows).replace(weights=None if (weights == 1).all() else weights)
        self._cells, self._places = rows.reshape(-1), np.flatnonzero(gaps)
        self._columns = self._places % p
        self._gaps_before = np.append(0, np.cumsum(gaps.sum(axis=1)))  # each row
        means = np.einsum("i,ij->j", weights, rows) / np.einsum("i,ij->j", weights, known)
        self._cells[self._places] = means[self._columns]
        self.rank = min(int(np.count_nonzero(weights)) - options.estimates_mean, p)

    def fit(self, n_components: Any) -> Model:
        return self._fit_table(self._table, n_components, self._options)

    def _estimates(self, model: Model, filler: GapFiller) -> Array:
        def of_rows(rows: slice) -> list[Array]:
            count = self._gaps_before[rows.stop] - self._gaps_before[rows.start]
            return [filler.estimates(self._rows[rows], model._summary, count)]

        self._cells[self._places] = np.nan
        parts = self._table.parts(0, 100 * (4 + len(filler.variances)))
        return np.concatenate(self._table.run("gaps", of_rows, parts, list.__iadd__))

    def settle(self, k: int) -> Model:
        """Return the model of k components at the fixed point."""
        if self._places.size and (used := k if k < self.rank else self._predictive_count()):
            self._iterate(used)
        return self.fit(k)

    def _predictive_count(self) -> int:
        """Choose the components that estimate the gaps when all are kept, which together would fit any values."""
        if self.rank == self._rows.shape[1]:
            return self.rank // 2  # as in `GapFiller`
        variances = self.fit(self.rank).variances
        return int(np.count_nonzero(variances > 4 * np.median(variances)))

    def _iterate(self, k: int) -> None:
        model = self.fit(k)
        deviations = np.sqrt(model._summary[FEATURE_VARIANCES]) * model._summary[SCALE]
        units = np.where(deviations > 0, deviations, 1.0)[self._columns]
        values = self._cells[self._places] / units
        extrapolation, least, idle = _Extrapolation(len(values)), np.inf, 0
        for _ in range(MAX_ROUNDS):
            filler = GapFiller(model._summary, model._components)
            plain = self._estimates(model, filler) / units
            move = np.abs(plain - values).max()
            least, idle = (move, 0) if move < least else (least, idle + 1)
            if move <= self._tolerance or (move <= _ROUNDING_LEVEL and idle >= _PATIENCE):
                self._cells[self._places] = plain * units
                return
            values = extrapolation.next(values, plain, _cost(model, filler))
            self._cells[self._places] = values * units
            model = self.fit(k)
        raise ConvergenceError(
            f"imputation did not converge in {MAX_ROUNDS} rounds (gaps still move by {move:.1g} deviations): the known "
            f"cells hardly determine {k} components, so ask for fewer"
        )


def _require_room(n: int, p: int, gaps: Any) -> None:
    size = 12.0 * n * p + 8.0 * (2 * _MEMORY + 10) * gaps
    checks.require_memory(size, f"imputing {n:,} by {p:,} data", "fit a sample of the rows, or use missing='drop'")


def _check_known_cells(table: Table, rows: Array, known: Array) -> None:
    if np.isinf(rows).any():
        row, column = np.argwhere(np.isinf(rows))[0]
        table.refuse_cell(row, column, np.inf)
    if not (usable := known.any(axis=0)).all():
        j = int(np.argmin(usable))
        name = f" ({table.names[j]!r})" if table.names else ""
        where = "" if table.weights is None else " in the rows that have weight"
        raise ValueError(f"column {j}{name} is all NaN{where}, so it cannot be imputed: drop it")


def _cost(model: Model, filler: GapFiller) -> float:
    """Return the log-determinant of the model's covariance, which a plain round lowers."""
    noise = (model.n_features - len(filler.variances)) * np.log(filler.noise)
    return np.log(filler.variances).sum() + noise + 2 * np.log(model._summary[SCALE]).sum()


class _Round(NamedTuple):
    move: Array
    result: Array
    cost: float


class _Extrapolation:
    """Anderson acceleration: go to the mix of the last rounds' results whose moves cancel best."""

    def __init__(self, size: int) -> None:
        self._moves, self._results = np.empty((2, _MEMORY, size))  # as differences between successive rounds
        self._gram = np.empty((_MEMORY, _MEMORY))
        self._count = 0
        self._last: _Round | None = None

    def next(self, start: Array, result: Array, cost: float) -> Array:
        """Return where to start the next round, after one that led from `start`, of the given cost, to `result`."""
        move, last = result - start, self._last
        self._last = _Round(move, result, cost)
        if last is None:
            return result
        if self._count and cost > last.cost + 1e-9 and _dot(move, move) > _dot(last.move, last.move):
            self._last, self._count = None, 0  # undo a bad leap
            return last.result
        slot, self._count = self._count % _MEMORY, self._count + 1
        held = min(self._count, _MEMORY)
        self._moves[slot], self._results[slot] = move - last.move, result - last.result
        moves = self._moves[:held]
        self._gram[slot, :held] = self._gram[:held, slot] = np.einsum("ij,j->i", moves, moves[slot])
        lengths = np.sqrt(self._gram.diagonal()[:held]) + 1e-150
        gram = self._gram[:held, :held] / lengths / lengths[:, None] + 1e-10 * np.eye(held)
        mix = np.linalg.solve(gram, np.einsum("ij,j->i", moves, move) / lengths) / lengths
        leap = -np.einsum("i,ij->j", mix, self._results[:held])
        # A leap against the plain move heads for a saddle point, which the plain rounds are slowly leaving.
        return result + leap if _dot(move + leap, move) >= 0 else result - leap


def _dot(a: Array, b: Array) -> float:
    return np.einsum("i,i", a, b)  # not BLAS, whose threads would spin through the next round
