"""Group labels of any sortable kind, and the passes over the rows that they label."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import threads
from .checks import Array
from .inputs import readable
from .kernels import groups
from .kernels.covariance import UNROLLED
from .kernels.records import record_length
from .table import Table

_FEW = 4000  # groups whose sums stay in the second-level cache


def label_array(labels: Any, n: int) -> Array:
    if np.ma.is_masked(labels):
        raise ValueError(f"the label of row {np.ma.getmaskarray(labels).argmax()} is missing")
    # NumPy would make text of a mixed list, and a second axis of tuples.
    is_mixed = isinstance(labels, list | tuple) and (len(set(map(type, labels))) > 1 or tuple in map(type, labels[:1]))
    array = np.fromiter(labels, object) if is_mixed else np.asarray(labels)
    if array.shape != (n,):
        raise ValueError(f"labels must have one value per row, shape ({n},), but has shape {array.shape}")
    return array


class Groups:
    """Labels as codes: whole numbers in a short range, which keep their order. Some codes may have no rows."""

    def __init__(self, labels: Any, n: int) -> None:
        labels = label_array(labels, n)
        self._dtype, self._distinct, self._lowest = labels.dtype, None, 0
        if labels.dtype.kind == "i" and (size := int(labels.max()) - (lowest := int(labels.min())) + 1) <= 2 * n:
            self._codes, self._lowest, self._size = np.ascontiguousarray(readable(labels)), lowest, size
        else:
            self._distinct, self._codes = _encode(labels)
            self._size = len(self._distinct)

    def labels_of(self, present: Array) -> Array:
        return (present + self._lowest).astype(self._dtype) if self._distinct is None else self._distinct

    def are_few(self, table: Table) -> bool:
        """Say whether it is faster to keep every group's moments at hand than to sort the rows."""
        n, p = table.shape
        return p <= UNROLLED and self._size <= min(n // 32, _FEW) and not table.is_wider_than_float64

    def moments(self, table: Table) -> Array:
        """Return a run, as `kernels.records` describes it, for each code."""
        n, p = table.shape

        def of_rows(part: slice) -> Array:
            runs = np.zeros((self._size, record_length.py_func(p) + p * p))
            groups.group_moments(
                table.read(part), (0,) * p, self._codes[part], self._lowest, table.weights_of(part), runs
            )
            return runs

        def joined(runs: Array, others: Array) -> Array:
            groups.join_runs(runs, others, p)
            return runs

        longest = None if table.array is not None else max(2**17, 64 * self._size)
        return threads.run(of_rows, threads.split(n, 1 + p, shortest=512 * self._size, longest=longest), joined)

    def present(self) -> Array:
        return np.flatnonzero(self._counted()[1].sum(axis=0))

    def sorted(self) -> tuple[Array, Array, Array]:
        """Return the distinct labels, where each one's rows start in a list of row numbers, and that list."""
        jobs, counts = self._counted()
        totals, rows = counts.sum(axis=0), np.empty(len(self._codes), counts.dtype)
        starts, present = np.cumsum(totals) - totals, np.flatnonzero(totals)
        places = starts
        for own in counts:  # becomes where this part's rows of each code go
            own[:], places = places, places + own
        threads.run(lambda job: groups.place_rows(*job, rows), jobs)
        return self.labels_of(present), np.append(starts[present], len(rows)), rows

    def _counted(self) -> tuple[list[Any], Array]:
        """Return the arguments for each part of the rows, and how often each code occurs in each part."""
        n = len(self._codes)
        parts = threads.split(n, 2, shortest=max(8 * self._size, 2**18))
        counts = np.zeros((len(parts), self._size), np.int32 if n < 2**31 else np.intp)
        jobs = [(self._codes, part.start, part.stop, self._lowest, c) for part, c in zip(parts, counts, strict=True)]
        threads.run(lambda job: groups.count_codes(*job), jobs)
        return jobs, counts


def _encode(labels: Array) -> tuple[Array, Array]:
    """Return the sorted distinct labels, and each label's position among them."""
    try:
        if labels.dtype.kind in "OUST":  # hashing them all and sorting the few is far faster than sorting them all
            cells = labels.tolist()
            positions = {label: position for position, label in enumerate(sorted(set(cells)))}
            distinct = np.fromiter(positions, labels.dtype if labels.dtype.kind != "T" else object)
            codes = np.fromiter(map(positions.__getitem__, cells), np.intp, len(cells))
        else:
            distinct, codes = np.unique(labels, return_inverse=True)
        absent = distinct != distinct
    except TypeError as error:
        raise TypeError(f"labels must be sortable, and none may be missing: {error}") from None
    if absent.any():
        raise ValueError(f"the label of row {absent[codes].argmax()} is missing")
    return distinct, codes
