"""Figures of a model, with matplotlib. Each call draws on `ax`, or on a new figure, and returns the Axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .checks import Array, check_choice, require_extra, whole_number
from .model import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

mpl = require_extra("matplotlib", "plot")

_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # a "$" in a user's label is a dollar
_LONGEST_LABEL = 36
_MOST_MARKERS, _CELLS = 10_000, 220  # more rows than this become a density image, this many cells a side
_MOST_STEPS = 2000  # of a control chart's line
_MOST_GROUPS = 20
_LABEL_SIZE, _LINE_INCHES = 8, 0.15
_GREY = (0.55, 0.55, 0.55)


def scree(model: Model, ax: Axes | None = None, *, cumulative: bool = True, log: bool = False) -> Axes:
    """Draw each component's share of the variance and, if `cumulative`, the running total.

    `log` makes the vertical scale logarithmic, which shows the small components.
    """
    ax, k = _axes(ax), model.n_components
    numbers, shares = np.arange(1, k + 1), model.ratios
    if k <= 40:
        ax.bar(numbers, shares, label="each component")
    else:
        ax.stairs(shares, np.arange(k + 1) + 0.5, fill=True, edgecolor="C0", linewidth=1, label="each component")
    if cumulative:
        ax.plot(numbers, np.cumsum(shares), "o-" if k <= 40 else "-", color="C1", markersize=4, label="cumulative")
        _legend(ax, *ax.get_legend_handles_labels(), above=True)
    if log and shares.any():
        ax.set_yscale("log")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
    ax.set(xlabel="Component", ylabel="Share of variance", xlim=(0.5 - k / 80, k + 0.5 + k / 80))
    return ax


def scores(
    model: Model,
    X: Any,
    groups: Any = None,
    ax: Axes | None = None,
    *,
    components: Sequence[int] = (0, 1),
    whiten: bool = False,
) -> Axes:
    """Draw the rows of X on two components. Above 10,000 rows the markers give way to a density image.

    Parameters
    ----------
    groups : sequence of n labels, optional
        Colours the rows. Beyond 20 distinct labels, numbers get a colour bar, and the rarest texts share one grey.
    components : two indices, from 0
    whiten : bool
        Draw the scores in standard deviations.
    """
    pair = _pair(model, components)
    points = np.asarray(model.transform(X, whiten)[:, pair])
    groups = _checked_groups(groups, len(points))
    ax = _axes(ax)
    _draw_rows(ax, points, _colour_rows(ax, groups, mpl.colors.to_rgb("C0")))
    ax.set(xlabel=_component_name(model, pair[0]), ylabel=_component_name(model, pair[1]))
    return ax


def biplot(
    model: Model,
    X: Any,
    ax: Axes | None = None,
    *,
    groups: Any = None,
    components: Sequence[int] = (0, 1),
    names: Sequence[Any] | None = None,
    max_labels: int = 16,
) -> Axes:
    """Draw the rows' whitened scores, and each variable's loadings as an arrow, read on the top and right scales.

    A row's inner product with an arrow approximates its centred and scaled value. The `max_labels` longest arrows are
    named, from `names` or the fitted frame, and the others are faint. `groups` and `components` are as in `scores`.
    """
    pair, texts = _pair(model, components), _variable_names(model, names)
    points, tips = np.asarray(model.transform(X, True)[:, pair]), model.loadings[:, pair].astype(float)
    groups, lengths = _checked_groups(groups, len(points)), np.hypot(*tips.T)
    named = np.argsort(-lengths, kind="stable")[: whole_number(max_labels, "max_labels", 0)]
    reach = 1.08 * (float(np.abs(points).max()) or 1.0)
    ax = _axes(ax, (7 if groups is None else 8.4, 6.4))
    inch = 2.3 * reach / min(_inches(ax))  # generous, as the layout may yet shrink the axes
    widths = inch * np.array([_text_inches(texts[j]) for j in named])
    # The arrows give way to long names, up to a point.
    room = (0.94 * reach - widths) / np.maximum(np.abs(tips[named, 0]) / (lengths.max() or 1.0), 1e-9)
    stretch = max(room.min(initial=0.65 * reach), 0.35 * reach) / (lengths.max() or 1.0)
    tips *= stretch
    _draw_rows(ax, points, _colour_rows(ax, groups, (0.5, 0.65, 0.8)))
    for chosen, alpha in (np.delete(tips, named, 0), 0.2), (tips[named], 1.0):
        origin = np.zeros(len(chosen))
        style: Any = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.003, "headwidth": 5, "zorder": 2}
        ax.quiver(origin, origin, *chosen.T, color="darkred", alpha=alpha, **style)
    _name_arrows(ax, tips[named], [texts[j] for j in named], widths, reach, 1.1 * _LINE_INCHES * inch)
    to_loadings = (lambda score: score / stretch), (lambda loading: loading * stretch)
    ax.secondary_xaxis("top", functions=to_loadings).tick_params(colors="darkred")
    ax.secondary_yaxis("right", functions=to_loadings).tick_params(colors="darkred")
    ax.set(xlabel=_component_name(model, pair[0]), ylabel=_component_name(model, pair[1]))
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    return ax


def loadings(
    model: Model, ax: Axes | None = None, *, components: Sequence[int] | None = None, names: Sequence[Any] | None = None
) -> Axes:
    """Draw the loadings as a heat map: a row for each variable, a column for each of `components` (the first six).

    A new figure is tall enough to name 120 variables. Where the names do not all fit, evenly spaced ones are shown.
    """
    chosen = _indices(model, range(min(6, model.n_components)) if components is None else components)
    texts, values = _variable_names(model, names), model.loadings[:, chosen]
    (p, k), top = values.shape, float(np.abs(values).max()) or 1.0
    height = max(4.8, 1.5 + 1.15 * _LINE_INCHES * p) if p <= 120 else 8
    ax = _axes(ax, (max(6.4, 3 + 0.75 * min(k, 20)), height))
    image = ax.imshow(values, "RdBu_r", vmin=-top, vmax=top, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="Loading", aspect=max(20, 4 * height))
    width, lines = _inches(ax)[0], _inches(ax)[1] / _LINE_INCHES
    rows, columns = range(0, p, math.ceil(0.9 * p / lines)), range(0, k, math.ceil(0.5 * k / width))
    ax.set_yticks(rows, [texts[j] for j in rows], size=_LABEL_SIZE, **_AS_TEXT)
    ax.set_xticks(columns, [_component_name(model, chosen[i], "\n") for i in columns], size=_LABEL_SIZE, **_AS_TEXT)
    if p <= min(30, lines) and columns.step == 1:
        for (j, i), value in np.ndenumerate(values):
            colour = "white" if abs(value) > 0.6 * top else "black"
            text = f"{value:z.2f}" if 0.3 < top < 1000 else f"{value:z.2g}"
            ax.text(i, j, text, ha="center", va="center", size=_LABEL_SIZE, color=colour)
    ax.grid(False)
    return ax


def control_chart(
    model: Model,
    X: Any,
    ax: Axes | None = None,
    *,
    statistic: str = "both",
    confidence: float = 0.99,
    training: bool = False,
) -> Axes:
    """Draw the rows' T-squared and SPE in order, against their limits.

    Above 2,000 rows the line is the median of each run of rows, and a paler one is the run's maximum.

    Parameters
    ----------
    statistic : {"both", "t2", "spe"}
        One is drawn in its own units; both, as multiples of their limits. "both" leaves SPE out if the model keeps
        every component.
    confidence : float
        Of the limits.
    training : bool
        Whether X is the fitted data, whose T-squared has another limit.
    """
    check_choice("statistic", statistic, ("both", "t2", "spe"))
    has_residual = model.n_components < model.n_features
    if statistic == "spe" and not has_residual:
        raise ValueError("the model keeps every component, so SPE is 0: fit fewer components")
    if not model.total_variance:
        raise ValueError("the fitted data was constant, so it sets no limits")
    (t2, spe), charts = model.t2_and_spe(X), []
    if statistic != "spe":
        charts.append(("T²", np.asarray(t2), model.t2_limit(confidence, training=training), "C0"))
    if statistic != "t2" and has_residual:
        charts.append(("SPE", np.asarray(spe), model.spe_limit(confidence), "C1"))
    ax, n, relative = _axes(ax, (9, 4)), len(charts[0][1]), len(charts) > 1
    run, handles, labels = math.ceil(n / 500) if n > _MOST_STEPS else 1, [], []
    for name, values, limit, colour in charts:
        labels.append(f"{name}: {np.count_nonzero(values > limit):,} of {n:,} above")
        heights, starts = values / (limit if relative else 1.0), np.arange(0, n, run)
        if run > 1:
            runs = np.split(heights, starts[1:])
            heights, peaks = np.array([np.median(each) for each in runs]), [each.max() for each in runs]
            ax.plot(starts, peaks, color=colour, alpha=0.5, linewidth=0.6)
        handles += ax.plot(starts, heights, ".-" if n <= 200 else "-", color=colour, linewidth=0.8, alpha=0.9)
    level = 1.0 if relative else limit
    handles.append(ax.axhline(level, color="black", linestyle="--", linewidth=1))
    _legend(ax, handles, [*labels, f"{100 * confidence:.10g}% limit"], above=True)
    if ax.dataLim.y1 > 10 * level:  # a gross fault must not flatten the normal rows
        ax.set_yscale("symlog", linthresh=level)
        ax.set_ylim(0, 1.5 * ax.dataLim.y1)
        ax.yaxis.set_major_formatter("{x:g}")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    kept = f"{model.n_components} component{'s' * (model.n_components > 1)}, {model.ratios.sum():.1%} of variance"
    ax.set(xlabel="Row" if run == 1 else f"Row (median and maximum of each {run:,})")
    ax.set(ylabel=f"{'Multiple of the limit' if relative else name}\n({kept})", ylim=(0, None))
    return ax


def eigenfaces(faces: Any, ax: Axes | None = None, *, count: int = 14, shape: tuple[int, int] | None = None) -> Axes:
    """Draw the mean image and the first `count` components, each at full contrast.

    `faces` is a fitted `jitpca.images.Eigenfaces`, or a `Model` of flattened grey images with their `shape`.
    """
    model, shape = (faces, shape) if isinstance(faces, Model) else (faces.model, faces.shape)
    if shape is None or len(shape) != 2 or min(shape) < 1 or math.prod(shape) != model.n_features:
        raise ValueError(f"shape must be the height and width of images of {model.n_features:,} pixels, not {shape}")
    axes, (height, width) = model.components[: whole_number(count, "count", 0)], shape
    columns = min(len(axes) + 1, math.ceil(math.sqrt(1.3 * (len(axes) + 1) * height / width)))
    rows, across, down = math.ceil((len(axes) + 1) / columns), 1.06 * width, height + 0.25 * width
    inches = min(1.3 / width, 16 / (rows * down))
    ax = _axes(ax, (inches * columns * across + 0.2, inches * rows * down + 0.2))
    for i, picture in enumerate([model.mean, *axes]):
        left, top, peak = i % columns * across, i // columns * down, np.abs(picture).max()
        low, high = (-peak, peak) if i else (None, None)
        ax.imshow(picture.reshape(shape), "gray", vmin=low, vmax=high, extent=(left, left + width, top + height, top))
        caption = _component_name(model, i - 1) if i else "mean"
        ax.text(left + width / 2, top + height + 0.04 * width, caption, ha="center", va="top", size=_LABEL_SIZE)
    ax.set(xlim=(0, columns * across - 0.06 * width), ylim=(rows * down, 0))
    ax.set_axis_off()
    return ax


def _axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # only here, so that a caller with its own Figure starts no GUI

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def _inches(ax: Axes) -> Array:
    return np.divide(ax.bbox.size, ax.figure.dpi)


def _indices(model: Model, components: Sequence[int]) -> list[int]:
    if np.ndim(components) != 1 or not len(components):
        raise ValueError(f"components must be a sequence of indices, such as (0, 1), not {components!r}")
    return [whole_number(i, "a component's index", 0, model.n_components - 1) for i in components]


def _pair(model: Model, components: Sequence[int]) -> list[int]:
    if model.n_components < 2:
        raise ValueError("this figure needs 2 components, and the model has 1")
    if len(pair := _indices(model, components)) != 2:
        raise ValueError(f"components must be two indices, not {components!r}")
    return pair


def _component_name(model: Model, i: int, separator: str = " ") -> str:
    percent = 100 * model.ratios[i]
    return f"PC{i + 1}{separator}({percent:{'.1f' if percent >= 0.1 else '.1g'}}%)"


def _label(value: Any) -> str:
    text, half = " ".join(str(value).split()), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


def _variable_names(model: Model, names: Sequence[Any] | None) -> list[str]:
    if names is None:
        names = model.feature_names or [f"x{j}" for j in range(model.n_features)]
    if len(names) != model.n_features:
        raise ValueError(f"names must have one entry per variable, {model.n_features}, not {len(names)}")
    return [_label(name) for name in names]


def _text_inches(text: str) -> float:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    return text_to_path.get_text_width_height_descent(text, FontProperties(size=_LABEL_SIZE), False)[0] / 72


def _name_arrows(ax: Axes, tips: Array, texts: list[str], widths: Array, reach: float, line: float) -> None:
    """Write each name beyond its arrow's tip, or against the frame if it would cross that."""
    from scipy.optimize import isotonic_regression

    box = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5}
    for side in 1, -1:
        mine = sorted(np.flatnonzero((tips[:, 0] >= 0) == (side > 0)), key=lambda j: tips[j, 1])
        steps = line * np.arange(len(mine))  # the nearest heights that keep the names in order and a line apart
        heights = isotonic_regression(1.04 * tips[mine, 1] - steps).x + steps if mine else steps
        for j, y in zip(mine, heights, strict=True):
            x = tips[j, 0] + side * 0.04 * reach
            ax.plot([tips[j, 0], x], [tips[j, 1], y], color="0.3", linewidth=0.4)
            fits = abs(x) + widths[j] <= reach
            x, align = x if fits else 0.98 * side * reach, "left" if fits == (side > 0) else "right"
            ax.text(x, y, texts[j], ha=align, va="center", size=_LABEL_SIZE, color="black", bbox=box, **_AS_TEXT)


def _checked_groups(groups: Any, n: int) -> Array | None:
    if groups is None:
        return None
    if (labels := np.asarray(groups)).shape != (n,):
        raise ValueError(f"groups must have one label per row, shape ({n},), but has shape {labels.shape}")
    return labels.astype(str) if labels.dtype == object else labels


def _legend(ax: Axes, handles: list[Any], labels: list[str], above: bool = False) -> None:
    """Put a legend outside the axes, where it hides nothing."""
    place: Any = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": len(labels), "borderaxespad": 0}
    if not above:
        place = {"loc": "upper left", "bbox_to_anchor": (1 + 0.45 / _inches(ax)[0], 1), "borderaxespad": 0}
    legend = ax.legend(handles, ["?"] * len(labels), frameon=False, fontsize=_LABEL_SIZE + 1, **place)
    for text, label in zip(legend.get_texts(), labels, strict=True):  # late, as `legend` drops labels like "_a"
        text.set(text=label, **_AS_TEXT)


def _colour_rows(ax: Axes, groups: Array | None, plain: tuple[float, ...]) -> Array:
    """Return each row's RGB, or one for all, and draw the key."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.lines import Line2D

    if groups is None:
        return np.array([plain])
    labels, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    if len(labels) > _MOST_GROUPS and groups.dtype.kind in "fiu":
        finite = labels[np.isfinite(labels)]
        key = ScalarMappable(mpl.colors.Normalize(finite[0], finite[-1]), "viridis")
        ax.figure.colorbar(key, ax=ax, pad=0.08)
        return np.where(np.isnan(labels)[:, None], _GREY, key.to_rgba(labels)[:, :3])[codes]
    strong, pale = np.reshape(mpl.colormaps["tab20"].colors, (10, 2, 3)).swapaxes(0, 1)
    palette = np.concatenate([strong, pale])
    if len(labels) > _MOST_GROUPS:
        palette = palette[np.ptp(palette, axis=1) > 0]  # grey is for the others
    shown = np.sort(np.argsort(-counts, kind="stable")[: len(palette)])
    colours = np.full((len(labels), 3), _GREY)
    colours[shown] = palette[: len(shown)]
    entries = [(_label(labels[i]), colours[i]) for i in shown]
    if others := len(labels) - len(shown):
        entries.append((f"{others:,} others", np.array(_GREY)))
    markers = [Line2D([], [], marker="o", linestyle="", color=colour) for _, colour in entries]
    _legend(ax, markers, [label for label, _ in entries])
    return colours[codes]


def _draw_rows(ax: Axes, points: Array, colours: Array) -> None:
    """Draw points so that no group hides another: in shuffled order, or as cells coloured by a random member."""
    n, colours = len(points), np.broadcast_to(colours, (len(points), 3))
    order, (x, y) = np.random.default_rng(0).permutation(n), points.T.astype(float)
    if n <= _MOST_MARKERS:
        ax.scatter(x[order], y[order], np.clip(900 / math.sqrt(n) - 5, 5, 26), c=colours[order], alpha=0.8, lw=0)
        return
    cells, extent = np.zeros(n, np.intp), []
    for values in x, y:
        low, high = values.min(), values.max()
        margin = 0.03 * (high - low) or abs(high) or 1.0
        extent += [low - margin, high + margin]
        cells = cells * _CELLS + ((values - extent[-2]) * (_CELLS / (extent[-1] - extent[-2]))).astype(np.intp)
    counts, members = np.bincount(cells, minlength=_CELLS**2)[:, None], np.zeros(_CELLS**2, np.intp)
    members[cells[order]] = order
    depth = np.log(counts.clip(1)) / np.log(max(counts.max(), 2))
    image = np.hstack([colours[members] * (1 - 0.3 * depth), (counts > 0) * (1 - 0.55 * (1 - depth))])
    image = image.reshape(_CELLS, _CELLS, 4).swapaxes(0, 1)
    ax.imshow(image, extent=tuple(extent), origin="lower", aspect="auto", interpolation="nearest")
    ax.grid(False)
    # One cell is too faint to notice, and a lone row is often what the reader is looking for.
    occupied = counts.reshape(_CELLS, _CELLS) > 0
    neighbours = np.lib.stride_tricks.sliding_window_view(np.pad(occupied, 3), (7, 7)).sum(axis=(2, 3))
    lone = members[(occupied & (neighbours <= 2)).ravel()]
    ax.scatter(x[lone], y[lone], 6, c=colours[lone], lw=0)
