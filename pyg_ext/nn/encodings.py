"""Graphormer's three structural encodings (Ying et al., NeurIPS 2021, arXiv:2106.05234)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from .._checks import check_choice, check_count, describe, is_integer
from ..ops.kernels.search import UNREACHABLE
from ..ops.layout import PairLayout
from ..ops.lookup import lookup
from ..ops.path_sum import path_sum
from ..ops.structure import Structure
from .features import FeatureSpec, as_floats, feature_embedding, plain_spec


@torch.compiler.disable
def _capped(name: str, values: Tensor, lowest: int, cap: int, length: int | None = None) -> Tensor:
    """Table rows, `[rows, 1]`, for `values`: `lowest` is row 0, and everything from `cap` up shares the top row."""
    if (
        not isinstance(values, Tensor)
        or values.dim() != 1
        or not is_integer(values)
        or length not in (None, len(values))
    ):
        raise ValueError(f"'{name}' must be integers of shape [{length or 'rows'}], not {describe(values)}")
    if len(values) and values.min() < lowest:
        raise ValueError(f"'{name}' holds {int(values.min())}, but its lowest allowed value is {lowest}")
    return values.to(torch.long, copy=True).clamp_(max=cap).sub_(lowest)[:, None]


class CentralityEncoding(nn.Module):
    """Adds learned vectors for each node's in-degree and out-degree.

    Args:
        channels: The width of `x`.
        max_degree: Higher degrees share this one's vectors.
    """

    def __init__(self, channels: int, max_degree: int = 64) -> None:
        super().__init__()
        check_count("channels", channels)
        check_count("max_degree", max_degree, minimum=0)
        self.max_degree = max_degree
        self.in_weight = nn.Parameter(torch.empty(max_degree + 1, channels))
        self.out_weight = nn.Parameter(torch.empty(max_degree + 1, channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # Small, so that a degree never seen in training adds no noise.
        nn.init.normal_(self.in_weight, std=0.02)
        nn.init.normal_(self.out_weight, std=0.02)

    def forward(self, x: Tensor, in_degree: Tensor, out_degree: Tensor | None = None) -> Tensor:
        """`x` is `[N, channels]`, as is the result. The degrees are `[N]`; without `out_degree` the graph is taken to
        be undirected, so that it equals `in_degree`."""
        in_rows = _capped("in_degree", in_degree, 0, self.max_degree, x.size(0))
        out_rows = in_rows if out_degree is None else _capped("out_degree", out_degree, 0, self.max_degree, x.size(0))
        return x + lookup(self.in_weight, in_rows) + lookup(self.out_weight, out_rows)

    def extra_repr(self) -> str:
        return f"{self.in_weight.size(1)}, max_degree={self.max_degree}"


class SpatialEncoding(nn.Module):
    """A learned attention bias for each distance and head. Row 0 of `weight` is for unreachable pairs, and row `d + 1`
    for distance `d`.

    Args:
        heads: The number of attention heads.
        max_dist: Longer distances share this one's bias.
    """

    def __init__(self, heads: int, max_dist: int = 32) -> None:
        super().__init__()
        check_count("heads", heads)
        check_count("max_dist", max_dist, minimum=0)
        self.max_dist = max_dist
        self.weight = nn.Parameter(torch.empty(max_dist + 2, heads))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Starts as a penalty on distance, steep in the first head and nearly flat in the last: training converges
        sooner than from a flat bias."""
        slopes = torch.logspace(1, -4, self.weight.size(1), base=2)
        distances = torch.arange(self.max_dist + 2).roll(1)  # unreachable lies one past the maximum
        self.weight.copy_(-distances[:, None] * slopes)

    def forward(self, spd: Tensor) -> Tensor:
        """Maps `spd`, `[P]`, to `[P, heads]`."""
        return lookup(self.weight, _capped("spd", spd, UNREACHABLE, self.max_dist))

    def extra_repr(self) -> str:
        return f"{self.weight.size(1)}, max_dist={self.max_dist}"


class EdgePathEncoding(nn.Module):
    """An attention bias from the edges `e_p` of the shortest path from i to j: `Σ_p x[e_p] · weight[p]` over its first
    `max_hops` edges, divided by their number.

    Args:
        edge_dim: The width of the float edge features.
        heads: The number of attention heads.
        max_hops: How many edges of each path count.
        paths: `"all"` averages over tied paths, so that node numbering has no effect. `"one"` is the paper's rule: it
            follows the path that :class:`~pyg_ext.transforms.AddEdgeSequences` picks.
    """

    def __init__(self, edge_dim: int, heads: int, max_hops: int = 5, paths: str = "all") -> None:
        super().__init__()
        check_count("edge_dim", edge_dim)
        check_count("heads", heads)
        check_count("max_hops", max_hops)
        check_choice("paths", paths, ("all", "one"))
        self.max_hops = max_hops
        self.paths = paths
        self.weight = nn.Parameter(torch.empty(max_hops, edge_dim, heads))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.1 * self.weight.size(1) ** -0.5)

    def forward(
        self,
        edge_attr: Tensor,
        edge_index: Tensor,
        spd: Tensor,
        batch: Tensor | None = None,
        *,
        hops: Tensor | None = None,
        layout: PairLayout | None = None,
    ) -> Tensor:
        """Args:
            edge_attr: `[E, edge_dim]`.
            edge_index: `[2, E]`.
            spd: `[P]`.
            batch: `[N]`, sorted. `None` means one graph.
            hops: `[P, max_hops]`, for `paths="one"`. It is computed if not given.
            layout: Takes the place of `batch`.

        Returns:
            `[P, heads]`.
        """
        return self.encode(edge_attr, self._structure(edge_index, spd, batch, hops, layout))

    def encode(self, edge_attr: Tensor, structure: Structure) -> Tensor:
        """:meth:`forward`, for a structure that :meth:`resolve` has filled."""
        max_hops, edge_dim, heads = self.weight.shape
        edge_attr = as_floats("edge_attr", edge_attr, edge_dim).to(self.weight.dtype)
        terms = edge_attr @ self.weight.transpose(0, 1).flatten(1)
        return path_sum(terms.unflatten(1, (max_hops, heads)), structure)

    def resolve(self, structure: Structure, spd: Tensor | None, hops: Tensor | None) -> None:
        if hops is not None and self.paths == "all":
            raise ValueError(
                "'hops' was given, but paths='all' averages every shortest path and needs only 'spd'. Leave 'hops' "
                "out, or build the layer with paths='one'"
            )
        structure.resolve_paths(spd, hops, self.max_hops if self.paths == "one" else None)

    @torch.compiler.disable
    def _structure(
        self, edge_index: Tensor, spd: Tensor, batch: Tensor | None, hops: Tensor | None, layout: PairLayout | None
    ) -> Structure:
        if layout is None and batch is not None:
            layout = PairLayout.from_batch(batch)
        elif layout is None:
            size = math.isqrt(spd.numel())
            if size**2 != spd.numel():
                raise ValueError(f"'spd' has {spd.numel()} entries, which is not n² for one graph: pass 'batch'")
            layout = PairLayout(np.array([size]), spd.device)
        structure = Structure(edge_index, layout)
        self.resolve(structure, spd, hops)
        return structure

    def extra_repr(self) -> str:
        return f"{self.weight.size(1)}, {self.weight.size(2)}, max_hops={self.max_hops}, paths={self.paths!r}"


class StructuralEncodings(nn.Module):
    """The three encodings together, as the conv and the model use them. A `None` argument leaves that one out."""

    def __init__(
        self,
        channels: int,
        heads: int,
        edge_dim: FeatureSpec | None,
        max_degree: int | None,
        max_dist: int | None,
        max_hops: int,
        paths: str,
    ) -> None:
        super().__init__()
        check_choice("paths", paths, ("all", "one"))
        self.centrality = None if max_degree is None else CentralityEncoding(channels, max_degree)
        self.spatial = None if max_dist is None else SpatialEncoding(heads, max_dist)
        self.edge_embedding = self.edge_path = None
        if edge_dim is not None:
            width = plain_spec(edge_dim)
            if isinstance(width, list):
                self.edge_embedding, width = feature_embedding("edge_attr", width, heads), heads
            self.edge_path = EdgePathEncoding(width, heads, max_hops, paths)

    def reset_parameters(self) -> None:
        reset_children(self)

    def resolve(self, structure: Structure, spd: Tensor | None, hops: Tensor | None, needs_spd: bool = False) -> None:
        """Finds or checks the distances and paths that :meth:`bias` reads."""
        if self.edge_path is not None:
            self.edge_path.resolve(structure, spd, hops)
        elif self.spatial is not None or needs_spd:
            structure.resolve_paths(spd, None, None)

    def bias(self, structure: Structure, edge_attr: Tensor | None) -> Tensor | None:
        """`[P, heads]`."""
        bias = None if self.spatial is None else self.spatial(structure.spd)
        if self.edge_path is None:
            return bias
        if edge_attr is None:
            raise ValueError("The model was built with 'edge_dim': pass 'edge_attr', or build it with edge_dim=None")
        if self.edge_embedding is not None:
            edge_attr = self.edge_embedding(edge_attr)
        along_paths = self.edge_path.encode(edge_attr, structure)
        return along_paths if bias is None else bias + along_paths


def reset_children(module: nn.Module) -> None:
    """Resets every submodule, looking inside containers."""
    for child in module.children():
        reset = getattr(child, "reset_parameters", None)
        if reset is None:
            reset_children(child)
        else:
            reset()
