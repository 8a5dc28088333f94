"""Find faces in a picture: the likelihood of every window, from one correlation for each component.

The Gaussian is fitted to the directions of the faces' edges. One on grey levels cannot tell a face from a smooth
patch of sky, which lies as close to the face space as most faces do.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from .. import threads
from ..checks import Array, require_memory
from ..fitting import fit
from ..likelihood import log_likelihood

_SMALLEST_SIDE = 12
_FLAT = 1e-9  # of an image's steepest slope: less is rounding error
_DECOYS = 256
_MARGIN = 2.5  # standard deviations of the decoys' log likelihood
_MOST_OVERLAP = 0.3  # of the smaller of two boxes that are both reported


class Detection(NamedTuple):
    """A box that holds a face: `picture[top : top + height, left : left + width]`."""

    top: int
    left: int
    height: int
    width: int
    log_likelihood: float


class Detector:
    """A Gaussian for the edge directions of faces, each face's scaled to unit length."""

    def __init__(self, faces: Array, n_components: int) -> None:
        n, self.shape = len(faces), faces.shape[1:]
        if n < 3 or min(self.shape) < _SMALLEST_SIDE:
            raise ValueError(f"detection needs 3 or more training images, {_SMALLEST_SIDE} or more pixels a side")
        require_memory(32.0 * (n + _DECOYS) * faces[0].size, f"a detector for faces of {self.shape}", "shrink them")
        self._blur = max(0.7, min(self.shape) / 92)
        edges = np.array([self._edges(face) for face in faces])
        edges /= np.sqrt(np.count_nonzero(edges.any(axis=1), axis=(1, 2)).clip(1))[:, None, None, None]
        self._window = edges.shape[2:]
        self.model = fit(edges.reshape(n, -1), min(n_components, (n - 1) // 2, edges[0].size // 2))
        # Faces that are turned upside down and shifted have the texture of faces, and show what chance can score.
        shifts = np.random.default_rng(0).integers(0, self._window, (_DECOYS, 2))
        decoys = [np.roll(edges[i * n // _DECOYS, :, ::-1], shift, (1, 2)) for i, shift in enumerate(shifts)]
        chance = log_likelihood(self.model, *self.model.t2_and_spe(np.reshape(decoys, (_DECOYS, -1))))
        self.threshold = float(chance.mean() + _MARGIN * chance.std())

    def _edges(self, image: Array) -> Array:
        """Return a unit 4-vector for each pixel, or 0 where flat, less the border that depends on pixels outside.

        It holds the cosine and sine of the gradient's angle and, with twice the weight, of the doubled angle. That is
        the same on both sides of a line, and is what sets a face apart from a blurred patch of light.
        """
        from scipy.ndimage import gaussian_filter

        values, border = np.subtract(image, image.min(), dtype=float), math.ceil(2 * self._blur)
        slopes = np.array([gaussian_filter(values, self._blur, order, radius=border) for order in ((1, 0), (0, 1))])
        slopes = slopes[:, border:-border, border:-border]
        slopes /= np.abs(slopes).max() or 1.0
        lengths = np.sqrt(np.square(slopes).sum(axis=0))
        sin, cos = (slopes / np.where(lengths > _FLAT, lengths, np.inf)).astype(np.float32)
        return np.array([cos, sin, 2 * (cos * cos - sin * sin), 4 * sin * cos]) / math.sqrt(5)

    def likelihood_map(self, picture: Array) -> Array:
        from scipy import fft

        _require_room(*picture.shape)
        model, edges = self.model, self._edges(picture)
        energy = _window_sums(edges.any(axis=0), self._window)
        gain = (1 / np.sqrt(energy.clip(1))).astype(np.float32)
        height, width = fft.next_fast_len(edges.shape[1]), fft.next_fast_len(edges.shape[2], real=True)
        spectra = fft.rfft2(edges, (height, width))

        def products_with(template: Array) -> Array:
            """Return the template's product with each window less the mean."""
            # Correlation is convolution with the reversed template. Transforms go by axis, to skip unused rows.
            each = fft.fft(fft.rfft(template.reshape(-1, *self._window)[:, ::-1, ::-1], width), height, axis=1)
            each *= spectra
            rows = fft.ifft(each.sum(axis=0), axis=0, overwrite_x=True)[self._window[0] - 1 : edges.shape[1]]
            products = gain * fft.irfft(rows, width)[:, self._window[1] - 1 : edges.shape[2]]
            products -= np.einsum("i,i", template, model.mean)
            return products

        def of_components(part: slice) -> Array:
            sums = np.zeros((2, *gain.shape), np.float32)
            for axis, variance in zip(model.components[part], model.variances[part], strict=True):
                squared = np.square(products_with(axis))
                sums[0] += squared / variance
                sums[1] += squared
            return sums

        parts = threads.split(model.n_components, 20.0 * picture.size)
        t2, explained = threads.run(of_components, parts, operator.iadd)
        spe = 1 - np.square(model.mean).sum() - 2 * products_with(model.mean) - explained
        return np.where(energy > 0, log_likelihood(model, t2, spe), -np.inf)

    def detect(self, picture: Array, threshold: float, scales: list[float], most: float) -> list[Detection]:
        """Return the likeliest windows above the threshold, without those that overlap a likelier one."""
        from scipy.ndimage import maximum_filter

        candidates = []
        for scale in scales:
            if any(round(have * (1 / scale)) < need for have, need in zip(picture.shape, self.shape, strict=True)):
                continue
            resized = _resized(picture, scale)
            likelihoods, zoom = self.likelihood_map(resized), np.divide(picture.shape, resized.shape)
            peaks = (likelihoods > threshold) & (likelihoods == maximum_filter(likelihoods, 3))
            corners = np.argwhere(peaks)
            boxes = np.rint(np.c_[corners * zoom, (corners + self.shape) * zoom])
            candidates.append(np.c_[boxes, likelihoods[peaks]])
        if not candidates:
            sought = " by ".join(f"{min(scales) * length:.0f}" for length in self.shape)
            raise ValueError(f"the picture, of shape {picture.shape}, is smaller than the faces sought, {sought}")
        return _without_overlaps(np.concatenate(candidates), most)


def _window_sums(values: Any, shape: tuple[int, ...]) -> Array:
    for length in shape:
        totals = np.zeros((len(values) + 1, values.shape[1]))
        np.cumsum(values, axis=0, out=totals[1:])
        values = (totals[length:] - totals[:-length]).T
    return values


def _require_room(height: float, width: float) -> None:
    size = 8.0 * height * width * (12 + 7 * threads.get_num_threads())
    require_memory(size, f"searching a picture of {height:,.0f} by {width:,.0f}", "search a part at a time")


def _resized(picture: Array, scale: float) -> Array:
    from scipy import ndimage

    if scale == 1:
        return picture
    _require_room(*np.divide(picture.shape, min(scale, 1)))
    smooth = ndimage.gaussian_filter(picture.astype(float), max(scale - 1, 0) / 2)  # against aliasing
    return ndimage.zoom(smooth, 1 / scale, order=1, mode="nearest", grid_mode=True)


def _without_overlaps(boxes: Array, most: float) -> list[Detection]:
    """Choose greedily among rows of top, left, bottom, right and log likelihood."""
    found: list[Detection] = []
    while len(boxes) and len(found) < most:
        best = boxes[np.argmax(boxes[:, 4])]
        top, left, bottom, right = map(int, best[:4])
        found.append(Detection(top, left, bottom - top, right - left, float(best[4])))
        shared = (np.minimum(boxes[:, 2:4], best[2:4]) - np.maximum(boxes[:, :2], best[:2])).clip(0).prod(axis=1)
        areas = np.minimum((boxes[:, 2:4] - boxes[:, :2]).prod(axis=1), (bottom - top) * (right - left))
        boxes = boxes[shared < _MOST_OVERLAP * areas]
    return found
