"""Node classification in two stages: a contrastive loss shapes the encoder, then cross-entropy fits a classifier.

The loops are plain ones: an epoch on Cora takes milliseconds, and Lightning's bookkeeping adds about 30% to that.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from tqdm import tqdm

from .._checks import check_choice, check_count, checked_number, describe
from ..loader import PositivePairSampler
from ..losses import ClusterSCLLoss, SupConLoss
from ..transforms import AddClusters
from .nodes_data import Nodes, SplitGraph

# Chosen on validation nodes. From a random start, cross-entropy may never take off under the stronger decay.
WEIGHT_DECAYS = {"ce": 5e-4, "supcon": 2e-3, "clusterscl": 2e-3}
HALVING_STEPS = 50  # of the learning rate
START_LOGIT_STD = 0.3  # low enough that cross-entropy still has a gradient for every training node


class NodeClassifier(nn.Module):
    """An encoder and a linear layer: `(x, edge_index)` to logits, `[N, classes]`."""

    def __init__(self, encoder: nn.Module, classifier: nn.Linear) -> None:
        super().__init__()
        self.encoder, self.classifier = encoder, classifier

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.classifier(self.encoder(x, edge_index))


@dataclass(frozen=True)
class NodeResult:
    """What :func:`fit_node_classifier` returns.

    Attributes:
        model: In eval mode, with the weights of its best validation epoch.
        valid_accuracy, test_accuracy: Its accuracies, as fractions. The second is NaN if there are no test nodes.
        history: For each epoch, its `stage` (1 or 2), `epoch` (from 1), `train_loss` and `valid` accuracy.
        cluster: Under ClusterSCL, each node's likeliest cluster at the end of stage one, `[N]`.
    """

    model: NodeClassifier
    valid_accuracy: float
    test_accuracy: float
    history: list[dict[str, Any]]
    cluster: Tensor | None


def fit_node_classifier(
    encoder: nn.Module,
    data: Data,
    loss: str = "clusterscl",
    *,
    seed: int = 0,
    split: int = 0,
    num_clusters: int | None = None,
    freeze_encoder: bool = False,
    lr: float = 0.01,
    weight_decay: float | None = None,
    epochs: int = 1000,
    patience: int = 50,
    contrastive_epochs: int = 15,
    contrastive_dropout: bool = False,
    batch_size: int | None = None,
    temperature: float = 0.3,
    cluster_temperature: float = 0.07,
    entropy_weight: float = 0.1,
    progress: bool = True,
) -> NodeResult:
    """Trains `encoder`, in place and on its device, with a linear classifier. Every step runs on the whole graph.

    Args:
        encoder: Any module from `(x, edge_index)` to embeddings, `[N, channels]`.
        data: With `x`, `edge_index`, `y`, `train_mask`, `val_mask` and `test_mask`. It is left as it is.
        loss: `"clusterscl"` or `"supcon"` for stage one, or `"ce"` for stage two alone.
        seed: For the new layers, the batches and dropout. The caller's random state is left as it is.
        split: The column of masks of shape `[N, splits]`.
        num_clusters: METIS parts and prototypes; by default the number of classes.
        freeze_encoder: Whether stage two trains the classifier only.
        lr: Adam's first rate in each stage. It halves every 50 steps.
        weight_decay: Adam's; by default 5e-4 for `"ce"` and 2e-3 for the others.
        epochs, patience: Stage two ends after `epochs`, or after `patience` without a better validation accuracy.
        contrastive_epochs: The length of stage one, whose best epoch on validation is kept.
        contrastive_dropout: Whether the encoder's dropout acts in stage one too.
        batch_size: Anchors per step of stage one; by default a fifth of the training nodes, from 32 to 512.
        temperature, cluster_temperature, entropy_weight: The loss's.
        progress: Whether to show progress on standard error.
    """
    if not isinstance(encoder, nn.Module):
        raise ValueError(f"'encoder' must be a torch.nn.Module, not {describe(encoder)}")
    check_choice("loss", loss, list(WEIGHT_DECAYS))
    check_count("seed", seed, minimum=0)
    check_count("epochs", epochs)
    check_count("patience", patience)
    check_count("contrastive_epochs", contrastive_epochs)
    checked_number("lr", lr)
    weight_decay = WEIGHT_DECAYS[loss] if weight_decay is None else weight_decay
    checked_number("weight_decay", weight_decay, zero_allowed=True)
    device = next((tensor.device for tensor in chain(encoder.parameters(), encoder.buffers())), torch.device("cpu"))
    graph = SplitGraph.from_data(data, split, device)
    trainer = _Trainer(encoder, graph, lr, weight_decay, progress)

    with _training_state(seed, device):
        z = trainer.embed()  # this also gives lazy layers their weights
        classifier, cluster = nn.Linear(z.size(1), graph.num_classes).to(z), None
        if loss != "ce":
            criterion: SupConLoss | ClusterSCLLoss = SupConLoss(temperature)
            if loss == "clusterscl":
                count = graph.num_classes if num_clusters is None else num_clusters
                criterion = ClusterSCLLoss(z.size(1), count, temperature, cluster_temperature, entropy_weight).to(z)
            if batch_size is None:
                batch_size = min(max(math.ceil(len(graph.train.ids) / 5), 32), 512)
            head, sampler = _ProjectionHead(z.size(1)).to(z), PositivePairSampler(graph.train.y, batch_size)
            cluster = trainer.contrast(head, criterion, classifier, sampler, contrastive_epochs, contrastive_dropout)
        trainer.classify(classifier, epochs, patience, freeze_encoder)
        with torch.no_grad():
            logits = classifier(trainer.embed())
    model = NodeClassifier(encoder, classifier).eval()
    return NodeResult(model, graph.valid.accuracy(logits), graph.test.accuracy(logits), trainer.history, cluster)


@contextmanager
def _training_state(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch and turns gradients on, for this block only."""
    # A caller's autocast would otherwise go on using its casts of the first step's weights.
    uncached = torch.autocast(device.type, enabled=torch.is_autocast_enabled(device.type), cache_enabled=False)
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type), torch.enable_grad(), uncached:
        torch.manual_seed(seed)
        yield
    torch.clear_autocast_cache()


class _ProjectionHead(nn.Module):
    """Two layers, centred over the graph's nodes in place of biases.

    An untrained encoder's outputs often differ by far less than a bias. After normalisation all rows would then point
    the same way, and training would stall.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Linear(channels, channels, bias=False) for _ in range(2))

    def forward(self, z: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        hidden = self.first(z - z.mean(0)).relu()
        return self.second(hidden[rows] - hidden.mean(0))


class _Trainer:
    def __init__(self, encoder: nn.Module, graph: SplitGraph, lr: float, weight_decay: float, progress: bool) -> None:
        self.encoder, self.graph, self.lr, self.weight_decay, self.progress = encoder, graph, lr, weight_decay, progress
        self.history: list[dict[str, Any]] = []

    @torch.no_grad()
    def embed(self) -> Tensor:
        """All nodes' embeddings in eval mode, `[N, channels]`."""
        z, size = self.encoder.eval()(self.graph.x, self.graph.edge_index), len(self.graph.x)
        if not isinstance(z, Tensor) or not z.is_floating_point() or z.dim() != 2 or len(z) != size:
            raise ValueError(f"'encoder' must return floats of shape [{size}, channels], not {describe(z)}")
        wide = torch.promote_types(z.dtype, torch.float32)
        if not z.sum(dtype=wide).isfinite():
            raise ValueError("'encoder' returned NaN or infinite values: check 'x', or try a lower 'lr'")
        return z.detach().to(wide if torch.is_autocast_enabled(z.device.type) else z.dtype)

    def contrast(
        self,
        head: _ProjectionHead,
        criterion: SupConLoss | ClusterSCLLoss,
        classifier: nn.Linear,
        sampler: PositivePairSampler,
        epochs: int,
        dropout: bool,
    ) -> Tensor | None:
        """Stage one. It leaves `classifier` pointing at the class means, and returns each node's cluster, if any."""
        graph, parts = self.graph, None
        if isinstance(criterion, ClusterSCLLoss):
            parts = AddClusters(criterion.num_clusters)(Data(graph.x, graph.edge_index)).cluster

        def losses() -> Iterator[Tensor]:
            self.encoder.train(dropout)
            for module in self.encoder.modules():
                if getattr(module, "track_running_stats", False):  # batch norm trains even where dropout rests
                    module.train()
            for batch in sampler:
                z = self.encoder(graph.x, graph.edge_index)
                yield criterion(head(z, graph.train.ids[batch]), graph.train.y[batch])

        @torch.no_grad()
        def refresh() -> Tensor:
            z = self.embed()
            if isinstance(criterion, ClusterSCLLoss):
                criterion.reset_prototypes(head(z), parts)
            _point_at_class_means(classifier, z, graph.train)
            return classifier(z)

        refresh()
        self._run(1, [self.encoder, head, criterion, classifier], losses, refresh, epochs, patience=epochs)
        with torch.no_grad():
            return criterion.assign(head(self.embed())).argmax(1) if isinstance(criterion, ClusterSCLLoss) else None

    def classify(self, classifier: nn.Linear, epochs: int, patience: int, freeze_encoder: bool) -> None:
        """Stage two."""
        graph, frozen = self.graph, self.embed() if freeze_encoder else None

        def losses() -> Iterator[Tensor]:
            z = self.encoder.train()(graph.x, graph.edge_index) if frozen is None else frozen
            yield F.cross_entropy(classifier(z[graph.train.ids]), graph.train.y)

        @torch.no_grad()
        def predict() -> Tensor:
            return classifier(self.embed() if frozen is None else frozen)

        self._run(2, [classifier] if freeze_encoder else [self.encoder, classifier], losses, predict, epochs, patience)

    def _run(
        self,
        stage: int,
        modules: list[nn.Module],
        losses: Callable[[], Iterator[Tensor]],
        predict: Callable[[], Tensor],
        epochs: int,
        patience: int,
    ) -> None:
        """Each epoch takes a step on each of `losses()` and scores `predict()`. Leaves `modules` at the best one."""
        trained = nn.ModuleList(modules)
        fused = self.graph.x.device.type in ("cpu", "cuda")
        optimizer = torch.optim.Adam(trained.parameters(), self.lr, weight_decay=self.weight_decay, fused=fused)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, HALVING_STEPS, gamma=0.5)
        optimizer.zero_grad()
        best_accuracy, best_epoch, best_state = -1.0, 0, {}
        interval = 0.1 if sys.stderr.isatty() else 30  # a log file gets far fewer updates
        with tqdm(desc=f"Stage {stage}", total=epochs, mininterval=interval, disable=not self.progress) as bar:
            for epoch in range(1, epochs + 1):
                values = []
                for loss in losses():
                    loss.backward()
                    optimizer.step()
                    optimizer.zero_grad()
                    schedule.step()
                    values.append(loss.detach())
                mean = float(torch.stack(values).mean())
                if not math.isfinite(mean):
                    raise ValueError(f"The loss became {mean} in epoch {epoch} of stage {stage}: try a lower 'lr'")
                accuracy = self.graph.valid.accuracy(predict())
                self.history.append({"stage": stage, "epoch": epoch, "train_loss": mean, "valid": accuracy})
                if accuracy > best_accuracy:
                    best_accuracy, best_epoch, best_state = accuracy, epoch, deepcopy(trained.state_dict())
                bar.set_postfix_str(f"best valid accuracy {best_accuracy:.3f}", refresh=False)
                bar.update()
                if epoch - best_epoch >= patience:
                    bar.total = epoch
                    break
        trained.load_state_dict(best_state)


def _point_at_class_means(classifier: nn.Linear, z: Tensor, train: Nodes) -> None:
    """Makes `classifier` pick the class whose mean, seen from the training nodes' centre, is nearest in angle."""
    centre = z[train.ids].mean(0)
    offsets = z[train.ids] - centre
    directions = F.normalize(torch.zeros_like(classifier.weight).index_add_(0, train.y, offsets), dim=1)
    spread = (offsets @ directions.T).std(correction=0)
    classifier.weight.copy_(directions * torch.where(spread > 0, START_LOGIT_STD / spread, 0))
    classifier.bias.copy_(-classifier.weight @ centre)
