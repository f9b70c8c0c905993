"""The report's plots. Each public function returns an SVG data URL."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Concatenate

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from foldstack.arrays import Array

STYLE: Any = {
    # The browser renders labels as plain text, and matplotlib never parses them as mathtext.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "foldstack",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
FIGURE_INCHES = (4.4, 3.3)
DATA_COLOR = "#2563eb"
REFERENCE_COLOR = "#94a3b8"
SMALL_FONT_SIZE = 8
TICK_COUNT = 5
MAX_POINT_COUNT = 2000
MAX_LABEL_COUNT = 12
MAX_LABEL_LENGTH = 26
MAX_UNROTATED_CHARACTERS = 30
MAX_CORRELATION_SCALE_START = 0.95
CALIBRATION_BIN_COUNT = 10


def _render_to_data_url[**P](draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, str]:
    @wraps(draw)
    def render_plot(*args: P.args, **kwargs: P.kwargs) -> str:
        svg = io.BytesIO()
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            # The browser supplies the glyphs that matplotlib's font lacks.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(FIGURE_INCHES, layout="constrained")
            draw(figure.subplots(), *args, **kwargs)
            figure.savefig(svg, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return render_plot


@_render_to_data_url
def plot_correlation(axes: Axes, residuals: Mapping[str, Array]) -> None:
    """Plot the correlation matrix of the models' `residuals`."""
    with np.errstate(invalid="ignore", divide="ignore"):
        matrix = np.nan_to_num(np.corrcoef(list(residuals.values())))
    min_value = min(matrix.min(), MAX_CORRELATION_SCALE_START)
    axes.figure.colorbar(_draw_heatmap(axes, matrix, list(residuals), min_value))


@_render_to_data_url
def plot_tuning(axes: Axes, histories: Mapping[str, tuple[Array, Array]]) -> None:
    """Plot the running minimum of each model's (cumulative seconds, trial losses)."""
    lines = []
    for seconds, losses in histories.values():
        lines += axes.step(seconds, np.minimum.accumulate(losses), ".-", where="post")
    axes.set(xscale="log", xlabel="fit time of the model (s)", ylabel="lowest OOF loss so far")
    # The default labels of a log scale are mathtext, which is disabled.
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    labels = [_format_label(name) for name in histories]
    axes.figure.legend(
        lines, labels, loc="outside upper center", ncols=3, fontsize=SMALL_FONT_SIZE, frameon=False
    )


@_render_to_data_url
def plot_calibration(axes: Axes, probabilities: Array, outcomes: Array) -> None:
    """Plot the mean of the 0/1 `outcomes` in each bin of `probabilities`."""
    scaled_probabilities = probabilities * CALIBRATION_BIN_COUNT
    bin_indices = np.minimum(scaled_probabilities, CALIBRATION_BIN_COUNT - 1).astype(int)
    _, bin_indices, bin_sizes = np.unique(bin_indices, return_inverse=True, return_counts=True)
    mean_probabilities = np.bincount(bin_indices, probabilities) / bin_sizes
    frequencies = np.bincount(bin_indices, outcomes) / bin_sizes
    marker_areas = 12 + 200 * bin_sizes / len(probabilities)
    axes.plot([0, 1], [0, 1], color=REFERENCE_COLOR, linestyle="--")
    axes.plot(mean_probabilities, frequencies, color=DATA_COLOR)
    axes.scatter(mean_probabilities, frequencies, marker_areas, color=DATA_COLOR)
    axes.set(xlabel="predicted probability", ylabel="observed frequency")


@_render_to_data_url
def plot_confusion(axes: Axes, y_true: Array, y_pred: Array, classes: Sequence[str]) -> None:
    """Plot the confusion matrix of class codes; with many classes, the most misclassified."""
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (y_true, y_pred), 1)
    class_sizes = counts.sum(axis=1)
    error_counts = class_sizes - np.diag(counts)
    shown_codes = np.sort(np.argsort(-error_counts, kind="stable")[:MAX_LABEL_COUNT])
    counts = counts[np.ix_(shown_codes, shown_codes)]
    fractions = counts / np.maximum(class_sizes[shown_codes, None], 1)
    _draw_heatmap(axes, fractions, [classes[code] for code in shown_codes], 0)
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if fractions[row, column] > 0.5 else "black"
        axes.text(
            column, row, str(count), ha="center", va="center", color=color, size=SMALL_FONT_SIZE
        )
    axes.set(xlabel="predicted", ylabel="true")


@_render_to_data_url
def plot_residuals(axes: Axes, y_true: Array, y_pred: Array) -> None:
    """Plot the residuals of a sample of the rows against their predictions."""
    stride = len(y_true) // MAX_POINT_COUNT + 1
    residuals = (y_true - y_pred)[::stride]
    axes.scatter(y_pred[::stride], residuals, s=6, color=DATA_COLOR, alpha=0.35, linewidths=0)
    axes.axhline(0, color=REFERENCE_COLOR, linestyle="--")
    axes.locator_params(nbins=TICK_COUNT)
    axes.set(xlabel="predicted", ylabel="true minus predicted")


@_render_to_data_url
def plot_leaderboard(axes: Axes, scores: Mapping[int, tuple[float, float]]) -> None:
    """Plot each upload's (CV score, public score), labelled with its key."""
    for upload_number, point in scores.items():
        axes.scatter(*point, color=DATA_COLOR)
        axes.annotate(str(upload_number), point, xytext=(4, 4), textcoords="offset points")
    axes.locator_params(nbins=TICK_COUNT)
    axes.set(xlabel="CV score", ylabel="public score")


def _draw_heatmap(axes: Axes, values: Array, names: Sequence[str], min_value: float) -> AxesImage:
    labels = [_format_label(name) for name in names]
    tick_options: dict[str, Any] = {}
    if max(map(len, labels)) * len(labels) > MAX_UNROTATED_CHARACTERS:
        tick_options = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(labels)), labels, **tick_options)
    axes.set_yticks(range(len(labels)), labels)
    return axes.imshow(
        values, cmap="Blues", vmin=min_value, vmax=1, interpolation="none", aspect="auto"
    )


def _format_label(name: str) -> str:
    # Control characters are invalid in XML, and would make the whole image fail to load.
    name = "".join(character if character.isprintable() else " " for character in name)
    if len(name) <= MAX_LABEL_LENGTH:
        return name
    half_length = MAX_LABEL_LENGTH // 2
    return f"{name[: half_length - 1]}…{name[-half_length:]}"
