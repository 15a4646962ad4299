"""Graph-level regression and binary classification, for any model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torch_geometric.data import Data

from .._checks import check_choice
from ..loader import SizeBatchSampler
from ..nn import Graphormer
from ..options import GraphOptions
from ..transforms import AddEdgeSequences, AddShortestPaths
from .graph_batches import GraphBatches
from .loop import Task
from .muon import Muon
from .targets import Metric, Targets, is_binary, task_scores

# Enough pairs to fill the kernels. On a CPU, larger batches are no faster and fragment the heap over a long file.
_PREDICTION_PAIRS, _CPU_PREDICTION_PAIRS = 250_000, 50_000


@dataclass(frozen=True)
class GraphFit:
    """What :func:`fit_graph_predictor` returns.

    Attributes:
        model: In eval mode, with the best epoch's weights. Its raw outputs are logits and *standardised* values.
        metric: The name of the score.
        valid_score, test_score: The kept weights' scores; `test_score` is `None` without test labels.
        valid_predictions, test_predictions: `[graphs, tasks]`, in real units or as probabilities.
        history: For each epoch, its `epoch`, `train_loss` and `valid` score.
    """

    model: nn.Module
    targets: Targets
    metric: str
    best_epoch: int
    valid_score: float
    test_score: float | None
    valid_predictions: Tensor
    test_predictions: Tensor | None
    history: list[dict[str, Any]]

    def predict(self, graphs: Sequence[Data]) -> Tensor:
        """`[graphs, tasks]`, in real units or as probabilities."""
        return self.targets.to_real(raw_outputs(self.model, GraphBatches(graphs, "graphs")))


def fit_graph_predictor(
    model: nn.Module,
    train: Sequence[Data],
    valid: Sequence[Data],
    test: Sequence[Data] | None = None,
    *,
    task: str | Sequence[str] | None = None,
    metric: Metric | None = None,
    folder: str | Path | None = None,
    **options: Any,
) -> GraphFit:
    """Trains `model` in place, and keeps the epoch that scores best on `valid`.

    Args:
        model: Any module that maps `(x, edge_index, edge_attr, batch)` to `[graphs, tasks]`.
        train, valid, test: Data sets or lists of graphs. `y` has one value per task, NaN for a gap. An optional
            `y_bound` is 1 where the true value is above `y`, and -1 where it is below.
        task: `"regression"` or `"classification"`, or one of them per task. By default a task whose labels are all 0 or
            1 is a classification.
        metric: By default ROC-AUC for classification, RMSE for one regression task (MAE with `loss="l1"`), and
            otherwise the loss.
        folder: Where each epoch leaves a checkpoint, for `resume=True`.
        **options: Fields of `pyg_ext.options.GraphOptions`, such as `epochs`, `lr`, `batch_size`, `seed`, `precision`
            and `devices`. Those that size a model have no effect here.
    """
    parts = {"train": train, "valid": valid} | ({} if test is None else {"test": test})
    batches = {name: GraphBatches(graphs, name) for name, graphs in parts.items()}
    job = GraphTask(model, batches, GraphOptions(**options), task, metric)
    job.fit(None if folder is None else Path(folder))
    outputs = {name: job.outputs(model, name) for name in parts if name != "train"}
    real = {name: job.targets.to_real(output) for name, output in outputs.items()}
    return GraphFit(
        model=model,
        targets=job.targets,
        metric=job.score_name,
        best_epoch=job.best_epoch,
        valid_score=job.history[job.best_epoch - 1]["valid"],
        test_score=job.score(outputs["test"], "test") if "test" in outputs else None,
        valid_predictions=real["valid"],
        test_predictions=real.get("test"),
        history=job.history,
    )


@torch.no_grad()
def raw_outputs(model: nn.Module, batches: GraphBatches) -> Tensor:
    """`[graphs, tasks]`, computed in this process alone."""
    device = next(model.parameters()).device
    max_pairs = _CPU_PREDICTION_PAIRS if device.type == "cpu" else _PREDICTION_PAIRS
    sampler = SizeBatchSampler(batches.sizes, max_pairs, rank=0, world_size=1)
    return torch.cat([_forward(model, batches(positions).to(device)).cpu() for positions in sampler])


def _forward(model: nn.Module, batch: Data, **extra: Tensor) -> Tensor:
    paths = {name: batch[name] for name in ("spd", "hops") if name in batch}
    output, graphs = (
        model(batch.x, batch.edge_index, batch.edge_attr, batch.batch, **paths, **extra),
        len(batch.position),
    )
    if output.dim() not in (1, 2) or len(output) != graphs:
        raise ValueError(
            f"The model must return [graphs, tasks], but gave {list(output.shape)} for {graphs} graphs. "
            f"A Graphormer needs a 'readout'"
        )
    return output.reshape(graphs, -1)


class GraphTask(Task):
    def __init__(
        self,
        model: nn.Module,
        batches: dict[str, GraphBatches],
        options: GraphOptions,
        task: str | Sequence[str] | None,
        metric: Metric | None,
    ) -> None:
        y, valid_y = _checked_labels(batches)
        self.targets = Targets.from_labels(y, _binary_tasks(torch.cat([y, valid_y]), task), options.scale_targets)
        self.batches, self.metric, self.graph_options = batches, metric, options
        self.standardised = self.targets.standardise(y)
        name = metric.name if metric else _default_metric(self.targets, valid_y, options.loss)
        if options.negative_share != 1 and not (
            0 < options.negative_share < 1 and self.targets.binary.tolist() == [True]
        ):
            raise ValueError("'negative_share' must be above 0 and at most 1, and needs a single classification task")
        if options.flag_steps and not isinstance(model, Graphormer):
            raise ValueError("'flag_steps' needs a Graphormer, whose 'node_emb' takes the perturbation")
        if options.optimizer == "muon" and not isinstance(model, Graphormer):
            raise ValueError("optimizer='muon' needs a Graphormer, whose blocks hold the matrices that it updates")
        if any(nn.parameter.is_lazy(parameter) for parameter in model.parameters()):
            with torch.no_grad():  # DDP and the average need the final shapes
                _forward(model.eval(), batches["train"]([0]))
        super().__init__(model, options, name, metric.higher_is_better if metric else name == "roc_auc")
        if options.workers and isinstance(model, Graphormer):  # spare the training process the search
            limit, config = model.max_nodes, model.config
            one_path = config["paths"] == "one"
            search = AddEdgeSequences(config["max_hops"], max_nodes=limit) if one_path else AddShortestPaths(limit)
            for part in batches.values():
                part.prepare = search

    def make_optimizer(self) -> torch.optim.Optimizer:
        if self.graph_options.optimizer == "adamw":
            return super().make_optimizer()
        weights = dict(self.model.named_parameters())
        hidden = [name for name, weight in weights.items() if name.startswith("layers.") and weight.dim() == 2]
        matrices = [weights.pop(name) for name in hidden]
        return Muon(matrices, weights.values(), self.options.lr, self.options.weight_decay, self.can_fuse)

    def train_batches(self, epoch: int) -> DataLoader:
        train, share = self.batches["train"], self.graph_options.negative_share
        if share == 1:
            return self.loader(train, train.sizes, epoch)
        y = self.standardised[:, 0].numpy()
        negatives = np.random.default_rng([self.options.seed, epoch, 1]).permutation(np.flatnonzero(y == 0))
        drawn = np.concatenate([np.flatnonzero(y == 1), negatives[: math.ceil(share * len(negatives))]])
        return self.loader(partial(_collate_among, train, drawn), train.sizes[drawn], epoch)

    def losses(self, batch: Data) -> Iterator[Tensor]:
        options, positions, bounds = self.graph_options, batch.position.cpu(), self.batches["train"].y_bound
        y = self.standardised[positions].to(self.device)
        bound = None if bounds is None else bounds[positions].float().to(self.device)

        def loss(**extra: Tensor) -> Tensor:
            output = _forward(self.model, batch, **extra)
            if output.shape != y.shape:
                raise ValueError(f"The model has {output.size(1)} outputs, but the graphs have {y.size(1)} labels each")
            # Drawing fewer negatives raises the odds by this much. Adding it here keeps the model's own calibrated.
            return self.targets.loss(output - math.log(options.negative_share), y, bound, options.loss)

        if not options.flag_steps:
            yield loss()
            return
        # FLAG (Kong et al., arXiv:2010.09891): each pass trains on a perturbation, and then worsens it.
        assert isinstance(self.model, Graphormer)
        width, radius = self.model.hidden_channels, options.flag_radius
        limit = radius / width**0.5 if radius else options.flag_step_size
        delta = torch.empty(len(batch.x), width, device=self.device).uniform_(-limit, limit)
        for _ in range(options.flag_steps):
            yield loss(node_emb=delta.requires_grad_()) / options.flag_steps
            assert delta.grad is not None
            delta = delta.detach() + options.flag_step_size * delta.grad.sign().nan_to_num()
            if radius:
                delta = delta.renorm(2, 0, radius)

    def validation_score(self, model: nn.Module) -> float | None:
        return self.score(self.outputs(model, "valid"), "valid")

    def outputs(self, model: nn.Module, part: str) -> Tensor:
        """`[graphs, tasks]` raw outputs, the same in every process."""
        rows = self.map_batches(partial(_rows, model), self.batches[part], self.batches[part].sizes)
        return torch.from_numpy(np.stack(rows))

    def score(self, output: Tensor, part: str) -> float | None:
        y, bound, targets = self.batches[part].y, self.batches[part].y_bound, self.targets
        if y is None or y.isnan().all():
            return None
        real = targets.to_real(output)
        if self.metric is not None:
            return float(self.metric.function(y.numpy(), real.numpy()))
        if self.score_name == "loss":
            return float(targets.loss(output, targets.standardise(y), bound, self.graph_options.loss))
        scores = (
            task_scores(real[:, task], y[:, task], None if bound is None else bound[:, task], binary)[self.score_name]
            for task, binary in enumerate(targets.binary.tolist())
        )
        defined = [score for score in scores if score is not None]
        return fmean(defined) if defined else None


def _collate_among(batches: GraphBatches, drawn: np.ndarray, positions: list[int]) -> Data:
    return batches(drawn[positions].tolist())


def _rows(model: nn.Module, batch: Data) -> list[np.ndarray]:
    return list(_forward(model, batch).float().cpu().numpy())


def _checked_labels(batches: dict[str, GraphBatches]) -> list[Tensor]:
    """The training and validation labels."""
    labels = []
    for name, part in batches.items():
        if name != "test":
            if part.y is None or part.y.isnan().all():
                raise ValueError(f"The graphs of '{name}' have no labels in 'y'")
            labels.append(part.y)
        if part.y is not None and part.y.size(1) != labels[0].size(1):
            raise ValueError(f"'{name}' has {part.y.size(1)} labels per graph, but 'train' has {labels[0].size(1)}")
        if part.y is not None and part.y.isinf().any():
            raise ValueError(f"{name}[{int(part.y.isinf().nonzero()[0, 0])}] has an infinite label")
    return labels


def _binary_tasks(y: Tensor, task: str | Sequence[str] | None) -> Tensor:
    if task is None:
        return is_binary(y)
    kinds = [task] * y.size(1) if isinstance(task, str) else list(task)
    if len(kinds) != y.size(1):
        raise ValueError(f"'task' names {len(kinds)} kinds for {y.size(1)} tasks")
    for kind in kinds:
        check_choice("task", kind, ("regression", "classification"))
    binary = torch.tensor([kind == "classification" for kind in kinds])
    if (binary & ~is_binary(y)).any():
        raise ValueError("Classification needs labels of 0 or 1; give each of several classes a task of its own")
    return binary


def _default_metric(targets: Targets, valid_y: Tensor, loss: str) -> str:
    if targets.binary.all() and ((valid_y == 0).any(0) & (valid_y == 1).any(0)).any():
        return "roc_auc"
    if len(targets.binary) == 1 and not targets.binary.any():
        return "mae" if loss == "l1" else "rmse"
    return "loss"  # the only score that tasks in different units share
