"""What is predicted for each graph: the kinds of target, their scaling, loss and scores."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import Tensor, nn


class Metric(NamedTuple):
    """How epochs are compared. `function` maps labels and predictions, each `[graphs, tasks]`, to a score."""

    name: str
    function: Callable[[np.ndarray, np.ndarray], float]
    higher_is_better: bool


def is_binary(y: Tensor) -> Tensor:
    """`[tasks]`: whether each column of `y` holds only 0, 1 and gaps."""
    return ((y == 0) | (y == 1) | y.isnan()).all(0)


def errors(predicted: Tensor, y: Tensor, bound: Tensor | None) -> Tensor:
    """`predicted - y`, but 0 where the label is a bound that the prediction respects."""
    error = predicted - y
    return error if bound is None else error.masked_fill(error * bound > 0, 0)


@dataclass(frozen=True)
class Targets:
    """For each task, `[tasks]`: whether it is binary, and the scaling that a model's raw output is in."""

    binary: Tensor
    mean: Tensor
    std: Tensor

    @staticmethod
    def from_labels(y: Tensor, binary: Tensor, scale: bool) -> "Targets":
        mean = y.nanmean(0).nan_to_num()
        std = (y - mean).square().nanmean(0).sqrt()
        unscaled = binary | (not scale)
        return Targets(binary, mean.masked_fill(unscaled, 0), std.masked_fill(unscaled | ~(std > 0), 1))

    def standardise(self, y: Tensor) -> Tensor:
        return ((y - self.mean) / self.std).float()

    def to_real(self, output: Tensor) -> Tensor:
        """Raw outputs to real units and probabilities, in float64."""
        output = output.double()
        return torch.where(self.binary, output.sigmoid(), output * self.std + self.mean)

    @torch.no_grad()
    def fold_into(self, model: nn.Module) -> nn.Module:
        """A copy of a Graphormer whose head undoes the scaling, so that its saved folder gives real units by itself."""
        model = deepcopy(model).cpu()
        weight, bias = model.get_parameter("head.weight"), model.get_parameter("head.bias")
        weight.copy_(weight * self.std[:, None])
        bias.copy_(bias * self.std + self.mean)
        return model

    def loss(self, output: Tensor, y: Tensor, bound: Tensor | None, regression: str) -> Tensor:
        """The mean over known labels, which are standardised; 0 if there is none."""
        known, output, y = ~y.isnan(), output.float(), y.nan_to_num()
        error = errors(output, y, bound)
        cross_entropy = F.binary_cross_entropy_with_logits(output, y, reduction="none")
        losses = torch.where(self.binary.to(y.device), cross_entropy, error.abs() if regression == "l1" else error**2)
        return (losses * known).sum() / known.sum().clamp(min=1)


def task_scores(predicted: Tensor, y: Tensor, bound: Tensor | None, binary: bool) -> dict[str, float | None]:
    """Scores one task, from `[graphs]` real predictions. A score that its labels leave undefined is `None`."""
    known = ~y.isnan()
    predicted, y, bound = predicted[known], y[known], None if bound is None else bound[known]
    if binary:
        both = len(y.unique()) == 2
        return {
            "count": len(y),
            "roc_auc": float(roc_auc_score(y, predicted)) if both else None,
            "average_precision": float(average_precision_score(y, predicted)) if both else None,
        }
    error = errors(predicted, y, bound)
    spread = float((y - y.mean()).square().sum())
    return {
        "count": len(y),
        "rmse": float(error.square().mean().sqrt()) if len(y) else None,
        "mae": float(error.abs().mean()) if len(y) else None,
        "r2": 1 - float(error.square().sum()) / spread if spread else None,
    }


def scores_by_target(
    predicted: Tensor, y: Tensor, bound: Tensor, names: Sequence[str], kinds: Sequence[str]
) -> dict[str, dict[str, float | None]]:
    """:func:`task_scores` for each column of `[graphs, tasks]` tensors."""
    return {
        name: task_scores(predicted[:, task].double(), y[:, task], bound[:, task], kind == "classification")
        for task, (name, kind) in enumerate(zip(names, kinds, strict=True))
    }
