import warnings

import torch
import torch.nn.functional as F
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn

from .._checks import check_count, checked_number, describe, is_integer
from ._blocks import contrast


class SupConLoss(nn.Module):
    """The supervised contrastive loss of Khosla et al. (NeurIPS 2020), in memory linear in the batch.

    Each row is an anchor, contrasted with every other row; those with its label are its positives. The loss is the
    mean over the anchors that have a positive, and a differentiable 0 if none has. Rows with a negative label are
    unlabelled and take no part.
    """

    def __init__(self, temperature: float = 0.07) -> None:
        super().__init__()
        self.temperature = checked_number("temperature", temperature)

    def forward(self, h: Tensor, y: Tensor) -> Tensor:
        """`h` is `[B, channels]`, of any length, and `y` is `[B]`, integer. Returns a scalar of float32 or wider."""
        _check_embeddings(h)
        _check_ids("y", y, h)
        with torch.autocast(h.device.type, enabled=False):
            return contrast(_unit_rows(h, y), y, self.temperature)

    def extra_repr(self) -> str:
        return f"temperature={self.temperature}"


class ClusterSCLLoss(nn.Module):
    """The loss of "ClusterSCL: Cluster-Aware Supervised Contrastive Learning on Graphs" (Wang et al., WWW 2022).

    It is :class:`SupConLoss`, with the same rules for labels, except that each anchor belongs softly to the clusters
    and sees the other rows pulled toward its cluster's prototype. Give `parameters()` to the optimiser.

    Args:
        channels: The width of the embeddings.
        num_clusters: The number of prototypes.
        temperature: τ, of the contrast between rows.
        cluster_temperature: κ, of the assignment to clusters.
        entropy_weight: η. The assignments' mean entropy, over all labelled rows, is subtracted with this weight, so
            the loss can be negative. A batch without a positive pair has this term alone.

    Attributes:
        prototypes: `[num_clusters, channels]`, learned, and used as stored: they are never normalised.
    """

    def __init__(
        self,
        channels: int,
        num_clusters: int,
        temperature: float = 0.07,
        cluster_temperature: float = 0.07,
        entropy_weight: float = 0.1,
    ) -> None:
        super().__init__()
        check_count("channels", channels)
        check_count("num_clusters", num_clusters)
        self.channels, self.num_clusters = channels, num_clusters
        self.temperature = checked_number("temperature", temperature)
        self.cluster_temperature = checked_number("cluster_temperature", cluster_temperature)
        self.entropy_weight = checked_number("entropy_weight", entropy_weight, zero_allowed=True)
        self.prototypes = nn.Parameter(torch.empty(num_clusters, channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.uniform_(self.prototypes)

    def forward(self, h: Tensor, y: Tensor) -> Tensor:
        """`h` is `[B, channels]`, of any length, and `y` is `[B]`, integer. Returns a scalar of float32 or wider."""
        _check_embeddings(h, self.channels)
        _check_ids("y", y, h)
        with torch.autocast(h.device.type, enabled=False):
            h, labelled = _unit_rows(h, y), y >= 0
            affinity, log_prior = self._affinity_and_log_prior(h)
            entropy = -((log_prior.exp() * log_prior).sum(1) * labelled).sum() / labelled.sum().clamp(min=1)
            return contrast(h, y, self.temperature, (affinity, log_prior)) - self.entropy_weight * entropy

    def assign(self, h: Tensor) -> Tensor:
        """Each row's probabilities over the clusters: `[B, channels]` to `[B, num_clusters]`."""
        _check_embeddings(h, self.channels)
        with torch.autocast(h.device.type, enabled=False):
            return self._affinity_and_log_prior(_unit_rows(h))[1].exp()

    @torch.no_grad()
    def reset_prototypes(self, h: Tensor, cluster: Tensor | None = None) -> None:
        """Sets each prototype, in place, to the mean of its part's normalised rows. An empty part's is kept.

        Args:
            h: `[N, channels]`, usually of all nodes, labelled or not.
            cluster: Each row's part, `[N]`, as from `AddClusters`. By default k-means finds the parts, following
                torch's seed.
        """
        _check_embeddings(h, self.channels)
        if not h.isfinite().all():
            raise ValueError("'h' holds NaN or infinite values")
        h = _unit_rows(h)
        if cluster is None:
            cluster = _k_means(h, self.num_clusters)
        _check_ids("cluster", cluster, h)
        cluster = cluster.long()
        if ((cluster < 0) | (cluster >= self.num_clusters)).any():
            found = f"{int(cluster.min())} to {int(cluster.max())}"
            raise ValueError(f"'cluster' must hold ids from 0 to {self.num_clusters - 1}, not {found}")
        means = h.new_zeros(self.prototypes.shape).index_add_(0, cluster, h)
        sizes = cluster.bincount(minlength=self.num_clusters)[:, None]
        self.prototypes.copy_(torch.where(sizes > 0, means / sizes, self.prototypes))

    def _affinity_and_log_prior(self, h: Tensor) -> tuple[Tensor, Tensor]:
        affinity = h @ self.prototypes.to(h.dtype).T
        return affinity, (affinity / self.cluster_temperature).log_softmax(1)

    def extra_repr(self) -> str:
        return (
            f"{self.channels}, {self.num_clusters}, temperature={self.temperature}, "
            f"cluster_temperature={self.cluster_temperature}, entropy_weight={self.entropy_weight}"
        )


def _unit_rows(h: Tensor, y: Tensor | None = None) -> Tensor:
    # Half precision is too coarse for similarities that are then divided by a small temperature.
    h = h.to(torch.promote_types(h.dtype, torch.float32))
    if y is not None:  # whatever an unlabelled row holds, NaN too, must reach no gradient
        h = h.masked_fill(y[:, None] < 0, 0)
    return F.normalize(h, dim=1)


def _k_means(h: Tensor, num_clusters: int) -> Tensor:
    if not len(h):
        return h.new_empty(0, dtype=torch.long)
    points = h.cpu().double()
    count = min(num_clusters, len(points.unique(dim=0)))  # k-means++ needs a distinct point for each centre
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        _, parts = kmeans2(points.numpy(), count, iter=20, minit="++", seed=int(torch.randint(2**31, ())))
    return torch.from_numpy(parts).to(h.device)


def _check_embeddings(h: Tensor, channels: int | None = None) -> None:
    if not isinstance(h, Tensor) or not h.is_floating_point() or h.dim() != 2 or h.size(1) != (channels or h.size(1)):
        raise ValueError(f"'h' must be floats of shape [rows, {channels or 'channels'}], not {describe(h)}")


def _check_ids(name: str, ids: Tensor, h: Tensor) -> None:
    if not isinstance(ids, Tensor) or not is_integer(ids) or ids.shape != h.shape[:1]:
        raise ValueError(f"'{name}' must be integers of shape [{len(h)}], one per row of 'h', not {describe(ids)}")
    if ids.device != h.device:
        raise ValueError(f"'{name}' is on {ids.device}, but 'h' is on {h.device}")
