"""Rows with gaps, as a model completes them.

The model is read as probabilistic PCA: its components, plus noise of the mean discarded variance in every direction. A
gap gets its expected value given the rest of its row. Without noise that is least squares on the components; with it,
a row that says little stays near the mean, where least squares would send it far away.
"""

from __future__ import annotations

import functools

import numpy as np

from .checks import Array, result_dtype
from .kernels.accuracy import FEATURE_VARIANCES, SPECTRUM
from .kernels.gaps import estimate_gaps
from .table import Table


class GapFiller:
    """Estimates gaps from a model's components, or from the leading half if there is one for every column."""

    def __init__(self, summary: Array, components: Array) -> None:
        k, p = components.shape
        k = k if k < p else p // 2
        variances, discarded = summary[SPECTRUM, :k], summary[SPECTRUM, k:].sum()
        if np.isnan(discarded):
            discarded = summary[FEATURE_VARIANCES].sum() - variances.sum()
        # A trace of noise makes the answer unique for a row with fewer cells than there are components.
        trace = float(np.finfo(components.dtype).eps) ** 1.25 * variances[variances > 0].min(initial=1e300)
        noise = max(discarded / (p - k), trace)
        self.variances, self.noise = variances[variances > noise], noise
        self._ridge = np.maximum(noise / self.variances, 1e-280)
        self._basis = np.ascontiguousarray(components[: len(self._ridge)] * np.sqrt(1 - self._ridge)[:, None])

    def estimates(self, rows: Array, centre: Array, count: int) -> Array:
        """Return the values of the `count` NaNs of float32 or float64 rows, in row order."""
        values = np.empty(count)
        estimate_gaps(rows, centre, self._basis, self._ridge, values)
        return values


def with_gaps_filled(table: Table, summary: Array, components: Array) -> Table:
    """Return a table that completes each block of rows as it is read."""
    if table.dtype.kind != "f":
        return table
    if hasattr(table, "lazily"):  # a Dask array
        return table.lazily(functools.partial(with_gaps_filled, summary=summary, components=components))
    filler, dtype = GapFiller(summary, components), result_dtype(table.dtype)

    def read(rows: slice, columns: slice, shift: Array | None) -> Array:
        block, centre = (table.read(rows), summary) if shift is None else table.read_about(summary, rows)
        if (gaps := np.isnan(block)).any():
            block = block.astype(dtype)
            block[gaps] = filler.estimates(block, centre, int(np.count_nonzero(gaps)))
        return block[:, columns]

    filled = Table(read, table.shape, table.dtype, table.names)
    return filled.replace(progress=table.progress, is_wider_than_float64=table.is_wider_than_float64)
