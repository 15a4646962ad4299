"""Figures, drawn without pyplot so that no window or global state is involved."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from ..io.atomic import replacing


def save_figure(figure: Figure, path: Path) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=130)


def draw_parity(axes: Axes, measured: np.ndarray, predicted: np.ndarray, title: str) -> None:
    """Predicted against measured values, about the line of equality."""
    axes.scatter(measured, predicted, s=12, alpha=0.6, linewidths=0)
    low, high = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot([low, high], [low, high], color="grey", linewidth=1)
    axes.set(xlabel="measured", ylabel="predicted", xlim=(low, high), ylim=(low, high), aspect="equal")
    axes.set_title(title, parse_math=False)


def draw_roc(axes: Axes, labels: np.ndarray, probabilities: np.ndarray, title: str) -> None:
    """The ROC curve, about the line of chance. Labels of one class have none."""
    if len(np.unique(labels)) == 2:
        axes.plot(*roc_curve(labels, probabilities)[:2])
    axes.plot([0, 1], [0, 1], color="grey", linewidth=1)
    axes.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    axes.set_title(title, parse_math=False)
