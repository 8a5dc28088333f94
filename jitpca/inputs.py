"""The door: whatever users hold their data in becomes a `Table`, without a copy of the whole."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from .checks import FLOAT32, FLOAT64, Array, Names, check_real, check_shape, real_array, result_dtype
from .kernels.columns import copy_columns
from .table import Table, of_array

READABLE = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]))
_SMALL_CELLS = 2**18  # a table this small is converted at once
_SHORT_COLUMN = 1000  # so is one whose columns take less time to copy than to fetch one by one
_FEW_CELLS = 2**14  # converting these twice takes less time than cutting off a row


def is_readable(array: Array) -> bool:
    return array.dtype in READABLE and array.flags.aligned


def readable(array: Array) -> Array:
    """Return an array that kernels can read: itself, or a converted copy."""
    if is_readable(array):
        return array
    native = array.dtype.newbyteorder("=")
    return array.astype(native if native in READABLE else FLOAT64)


def is_instance(value: Any, module: str, name: str) -> bool:
    """Test for a class of a library without importing the library."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def as_table(X: Any, name: str = "X", masked_as_nan: bool = False) -> Table:
    if type(X) is not np.ndarray:
        if isinstance(X, Table):
            return X
        if is_instance(X, "pandas", "DataFrame"):
            return _from_pandas(X, name)
        if is_instance(X, "polars", "DataFrame"):
            return _from_polars(X, name)
        if is_instance(X, "scipy.sparse", "sparray") or is_instance(X, "scipy.sparse", "spmatrix"):
            from .sparse import sparse_table

            return sparse_table(X, name)
        if is_instance(X, "dask.array", "Array"):
            from .dask import DaskTable

            return DaskTable(X, name)
        if masked_as_nan and isinstance(X, np.ma.MaskedArray):
            check_real(X.dtype, name)
            X = np.ma.filled(X.astype(result_dtype(X.dtype)), np.nan)
        if (
            not isinstance(X, np.ndarray)
            and isinstance(getattr(X, "dtype", None), np.dtype)
            and len(getattr(X, "shape", ())) == 2
        ):
            return _from_sliceable(X, name)
    array = real_array(X, name)
    check_shape(array.shape, name)
    return of_array(array) if is_readable(array) else _from_sliceable(array, name)


def _from_sliceable(source: Any, name: str) -> Table:
    check_real(source.dtype, name)
    check_shape(source.shape, name)
    table = Table(
        functools.partial(_read_slice, source, name), (int(source.shape[0]), int(source.shape[1])), source.dtype
    )
    table.is_wider_than_float64 = source.dtype.itemsize > 8
    table.exact_columns = functools.cache(lambda: list(np.asarray(source[:, :]).T))
    chunks = getattr(source, "chunks", None)
    if isinstance(chunks, tuple) and all(isinstance(length, int) for length in chunks):
        table.chunks = chunks
    if not table.is_wider_than_float64 and table.shape[0] * table.shape[1] <= _SMALL_CELLS:
        table.array = table.read()
    return table


def _read_slice(source: Any, name: str, rows: slice, columns: slice, shift: Array | None) -> Array:
    block = real_array(source[rows, columns], name)
    expected = tuple(
        len(range(*part.indices(length))) for part, length in zip((rows, columns), source.shape, strict=True)
    )
    if block.shape != expected:
        raise ValueError(
            f"a slice of {name} has shape {block.shape}, where its shape {source.shape} promises {expected}"
        )
    return readable(block if shift is None else block - shift)


def _names(labels: list[Any]) -> Names:
    """Return column labels as text, or None for the positions that stand in for absent labels."""
    return None if labels == list(range(len(labels))) else tuple(map(str, labels))


def _refuse_column(name: str, label: Any, dtype: Any) -> TypeError:
    return TypeError(
        f"column {label!r} of {name} is text or otherwise not real numbers (dtype {dtype}): drop or encode it"
    )


def _from_pandas(frame: Any, name: str) -> Table:
    check_shape(frame.shape, name)
    names = _names(frame.columns.tolist())
    # Two conversions overlap in memory only if all the columns are one array, which then comes uncopied.
    sample = frame if frame.size <= _FEW_CELLS else frame.iloc[:1]
    array = sample.to_numpy()
    is_one_array = frame.shape[1] > 1 and array.dtype in READABLE and np.may_share_memory(array, sample.to_numpy())
    dtypes = [array.dtype] if is_one_array else frame.dtypes.tolist()
    is_uniform = len(set(dtypes)) == 1 and isinstance(dtypes[0], np.dtype) and dtypes[0] in READABLE
    if is_uniform and (frame.size <= _SMALL_CELLS or len(dtypes) == 1):
        return of_array(readable(array if sample is frame else frame.to_numpy()), names)
    columns = []
    for (label, series), dtype in zip(frame.items(), dtypes, strict=True):
        if dtype == np.dtype(object):
            columns.append(real_array(series.to_numpy(na_value=np.nan), f"column {label!r} of {name}"))
        elif dtype.kind not in "fiub":
            raise _refuse_column(name, label, dtype)
        elif isinstance(dtype, np.dtype) or not series.hasnans:
            columns.append(series.to_numpy(getattr(dtype, "numpy_dtype", None)))
        else:
            columns.append(series.to_numpy(result_dtype(getattr(dtype, "numpy_dtype", FLOAT64)), na_value=np.nan))
    return _from_columns(columns, names)


def _from_polars(frame: Any, name: str) -> Table:
    check_shape(frame.shape, name)
    polars, columns, dtypes = sys.modules["polars"], [], set(map(type, frame.dtypes))
    if len(frame) <= _SHORT_COLUMN and len(dtypes) == 1 and dtypes.pop() in (polars.Float32, polars.Float64):
        return of_array(frame.to_numpy(), tuple(frame.columns))
    for series in frame.get_columns():
        dtype = series.dtype
        if not (dtype.is_numeric() or dtype == polars.Boolean):
            raise _refuse_column(name, series.name, dtype)
        if dtype.is_integer() and "128" in str(dtype):  # NumPy has no such type, but most values fit 64 bits
            short = series.cast(polars.Int64, strict=False)
            series = series.cast(polars.Float64) if short.has_nulls() else short
        plain = dtype.is_float() or (dtype.is_integer() and not series.has_nulls())
        columns.append((series if plain else series.cast(polars.Float64)).to_numpy())
    return _from_columns(columns, tuple(frame.columns))


def _from_columns(columns: list[Array], names: Names) -> Table:
    dtypes = {column.dtype for column in columns}
    dtype = FLOAT32 if all(result_dtype(each) == FLOAT32 for each in dtypes) else FLOAT64
    dtype = next(iter(dtypes)) if len(dtypes) == 1 and dtypes <= READABLE else dtype
    table = Table(_Columns(columns, dtype).read, (len(columns[0]), len(columns)), dtype, names)
    table.is_wider_than_float64 = dtype == FLOAT64 and any(map(exceeds_float64, columns))
    table.exact_columns = columns.copy
    if not table.is_wider_than_float64 and table.shape[0] * table.shape[1] <= _SMALL_CELLS:
        table.array = table.read()
    return table


def exact_rows(table: Table, rows: slice | Array) -> Table:
    """Return some rows of a table that is wider than float64, with all their digits."""
    return _from_columns([column[rows] for column in table.exact_columns()], table.names)


def exceeds_float64(column: Array) -> bool:
    if column.dtype.kind == "f" or column.itemsize < 8:
        return column.itemsize > 8
    return bool(column.max() > 2**53 or column.min() < -(2**53))


class _Columns:
    def __init__(self, columns: list[Array], dtype: np.dtype) -> None:
        self._columns, self._dtype = columns, dtype
        self._others = [j for j, column in enumerate(columns) if not is_readable(column)]
        places: dict[np.dtype, list[tuple[int, int, int]]] = {}
        for j, column in enumerate(columns):
            if is_readable(column):
                places.setdefault(column.dtype, []).append((column.ctypes.data, column.strides[0], j))
        self._groups = [(np.array(own), np.empty(0, each)) for each, own in places.items()]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Columns, (self._columns, self._dtype)  # a copy has addresses of its own

    def read(self, rows: slice, columns: slice, shift: Array | None) -> Array:
        (first, stop, _), (left, right, _) = rows.indices(len(self._columns[0])), columns.indices(len(self._columns))
        out = np.empty((right - left, stop - first), self._dtype)
        for places, like in self._groups:
            if right - left < len(self._columns):
                places = places[slice(*np.searchsorted(places[:, 2], [left, right]))] - [0, 0, left]
            copy_columns(places, like, first, None if shift is None else np.ascontiguousarray(shift), out)
        for j in self._others:
            if left <= j < right:
                column = self._columns[j][rows]
                out[j - left] = column if shift is None else column.astype(np.longdouble) - shift[j - left]
        return out.T
