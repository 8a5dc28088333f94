"""Control limits and varimax: what `Model` derives from its variances and loadings alone."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .checks import FLOAT64, Array, ConvergenceError, real_number
from .kernels.accuracy import FEATURE_VARIANCES, SPECTRUM

if TYPE_CHECKING:
    from .model import Model

_NOISE = 64  # in units of rounding: beyond what a fit and a projection leave of an exact zero
_MAX_SWEEPS = 5000
_SETTLED = 1e-11  # slope of the varimax criterion, relative to its size


class Varimax(NamedTuple):
    """Rotated loadings, by descending variance. Each column's entry of largest magnitude is positive."""

    loadings: Array  # (p, k): model.loadings @ rotation
    rotation: Array  # (k, k), orthogonal. The rotated scores are model.transform(X, whiten=True) @ rotation
    variances: Array  # (k,): each column's sum of squares


def _checked_confidence(confidence: float) -> float:
    if not 0 < real_number(confidence, "confidence") < 1:
        raise ValueError(f"confidence must be strictly between 0 and 1, such as 0.99, not {confidence}")
    return float(confidence)


def t2_limit(model: Model, confidence: float, training: bool) -> float:
    from scipy.special import betaincinv

    confidence, n, k = _checked_confidence(confidence), model._count, int(np.count_nonzero(model._variances))
    if math.isnan(n):
        raise ValueError("the T-squared limit depends on the number of rows: give fit_covariance its n_samples")
    if k == 0:
        return 0.0
    freedom = n - k - bool(training)
    if freedom <= 0:
        raise ValueError(f"{n:g} rows are too few for a T-squared limit on {k} components: keep fewer components")
    share = float(betaincinv(k / 2, freedom / 2, confidence))
    if training:
        return (n - 1) * (1 - 1 / n) * share
    # An F quantile is a ratio of beta quantiles. Finding 1 - share for itself keeps its digits when it is small.
    rest = float(betaincinv(freedom / 2, k / 2, 1 - confidence))
    return (n - 1 / n) * share / rest if rest else math.inf


def spe_limit(model: Model, confidence: float) -> float:
    confidence = _checked_confidence(confidence)
    if model.n_components == model.n_features:
        return 0.0
    if model.discarded_variance == 0:
        return _rounding_limit(model)
    if model._spe_moments is not None:
        return _pearson_limit(*model._spe_moments, confidence)
    discarded = model._row(SPECTRUM)[model.n_components :]
    unit = float(discarded.max())  # cubes of the variances themselves could overflow or vanish
    return unit * _jackson_mudholkar_limit(discarded / unit, confidence)


def _chi_squared(freedom: float, confidence: float) -> float:
    from scipy.special import gammaincinv

    return 2 * float(gammaincinv(freedom / 2, confidence))


def _jackson_mudholkar_limit(variances: Array, confidence: float) -> float:
    from scipy.special import ndtri

    first, second, third = (float(np.sum(variances**power)) for power in (1, 2, 3))
    h0 = 1 - 2 * first * third / (3 * second**2)
    if h0 <= 0:
        # A few variances stand above many small ones, and the power h0 of SPE is far from normal. Pearson's shifted
        # chi-squared matches the same three moments, and suits just this case.
        return _pearson_limit(first, math.sqrt(2 * second), math.sqrt(8) * third / second**1.5, confidence)
    step = h0 * (float(ndtri(confidence)) * math.sqrt(2 * second) / first + (h0 - 1) * second / first**2)
    return first * math.exp(math.log1p(step) / h0) if step > -1 else 0.0


def _pearson_limit(mean: float, deviation: float, skewness: float, confidence: float) -> float:
    """Return the quantile of the shifted, scaled chi-squared that has these moments."""
    deviation = max(deviation, 1e-5 * mean)  # equal residuals would put the limit among their own rounding errors
    # A sum of squared normals is at most as skewed as one of them, and at least as Box's unshifted chi-squared.
    freedom = 8 / max(min(skewness, math.sqrt(8)), 2 * deviation / mean) ** 2
    return mean + deviation * (_chi_squared(freedom, confidence) - freedom) / math.sqrt(2 * freedom)


def _rounding_limit(model: Model) -> float:
    """Return a limit for data that lies in the components' span. One of 0 would flag every row for its rounding."""
    if np.count_nonzero(model._variances) >= model._count - 1:
        raise ValueError(
            f"{model.n_components} components fit any {model._count:g} rows exactly, which leaves no residual to set "
            "an SPE limit by: keep fewer components"
        )
    outside = (1 - np.square(model._components, dtype=FLOAT64).sum(axis=0)).clip(0)
    unresolved = _NOISE * np.finfo(FLOAT64).eps * (outside * model._row(FEATURE_VARIANCES)).sum()
    return float(unresolved + (_NOISE * float(np.finfo(model.dtype).eps)) ** 2 * model.total_variance)


def _loadings(model: Model) -> Array:
    """Return the loadings in float64, whatever the model's dtype."""
    return model._components.T * np.sqrt(model._variances)


def cos2(model: Model) -> Array:
    variances = model._row(FEATURE_VARIANCES)[:, None]
    return np.square(_loadings(model) / np.sqrt(np.where(variances > 0, variances, np.inf))).clip(max=1)


def varimax(model: Model, normalize: bool) -> Varimax:
    loadings, live = _loadings(model), int(np.count_nonzero(model._variances))
    # Null components stay as they are. A column that the components miss has no direction, and gets no say.
    rows = loadings[cos2(model).sum(axis=1) > (_NOISE * np.finfo(model.dtype).eps) ** 2, :live]
    rotation = np.eye(model.n_components)
    if live > 1:
        lengths = np.hypot.reduce(rows, axis=1)[:, None]
        rotation[:live, :live] = _best_rotation(rows / (lengths if normalize else lengths.max()))
    rotated = loadings @ rotation
    variances = np.square(rotated).sum(axis=0)
    order = np.argsort(-variances, kind="stable")
    peaks = np.take_along_axis(rotated, np.abs(rotated).argmax(axis=0)[None], axis=0)
    signs = np.where(peaks < 0, -1.0, 1.0)
    return Varimax(*(part[..., order].astype(model.dtype) for part in (rotated * signs, rotation * signs, variances)))


def _best_rotation(rows: Array) -> Array:
    """Turn pairs of columns by Kaiser's angle, the best in their plane, until none gains.

    The usual iteration by SVD crawls on two balanced factors, and stays put if it starts at a minimum.
    """
    p, k = rows.shape
    both = np.ascontiguousarray(np.vstack([rows, np.eye(k)]))
    size = np.sum(np.square(rows).sum(axis=1) ** 2) / k
    for _ in range(_MAX_SWEEPS):
        settled = True
        # Neighbours are turned and then exchanged, from even and odd columns in turn: in k rounds all pairs meet.
        for start in np.arange(k) % 2:
            pairs = both[:, start : k - (k - start) % 2].view(complex)
            squares = np.square(pairs[:p])
            pull = np.einsum("ij,ij->j", squares, squares) - squares.sum(axis=0) ** 2 / p
            gains = np.abs(pull - np.abs(pull)) > _SETTLED * size
            pairs *= 1j * np.exp(-0.25j * np.angle(pull) * gains)  # a further quarter turn is the exchange
            settled &= not gains.any()
        if settled:
            return both[p:]
    raise ConvergenceError("varimax did not converge: keep fewer components")
