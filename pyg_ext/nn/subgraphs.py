"""The subgraphs that HetGT attends over, built once per forward."""

from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

import torch
import torch_geometric.typing
from torch import Tensor
from torch_geometric.utils import scatter, segment, softmax

from .._checks import check_count, describe, is_integer
from ..ops.layout import PairLayout


class Subgraphs(NamedTuple):
    """The S sparse subgraphs as one edge list, and the layout of the fully connected one.

    Node i's neighbourhood in sparse subgraph m is number `i * S + m`. The edges are sorted by neighbourhood.
    """

    sources: Tensor  # [edges]
    neighbourhoods: Tensor  # [edges]
    ptr: Tensor  # [N * S + 1], each neighbourhood's first edge
    layout: PairLayout
    order: Tensor | None  # [N], the nodes graph by graph; None if they came that way
    ranks: Tensor | None  # [N], the inverse of `order`

    def softmax(self, scores: Tensor) -> Tensor:
        """Normalises `scores`, `[edges, heads]`, within each neighbourhood."""
        if _uses_torch_scatter():
            return softmax(scores, ptr=self.ptr)
        return softmax(scores, self.neighbourhoods, num_nodes=self.ptr.size(0) - 1)

    def sum(self, messages: Tensor) -> Tensor:
        """`[edges, channels]` to `[N * S, channels]`."""
        if _uses_torch_scatter():
            return segment(messages, self.ptr)
        return scatter(messages, self.neighbourhoods, dim_size=self.ptr.size(0) - 1)


def _uses_torch_scatter() -> bool:
    # PyG hands only its `ptr` forms to torch_scatter; without that package, its `index` forms are the faster.
    return torch_geometric.typing.WITH_TORCH_SCATTER and not torch.compiler.is_compiling()


def type_ids(edge_types: int | Sequence[int]) -> list[int]:
    """The ids that a count or a list of edge types stands for."""
    if isinstance(edge_types, Integral) or not isinstance(edge_types, Sequence):
        check_count("edge_types", edge_types, minimum=0)
        return list(range(edge_types))
    if not all(isinstance(kind, Integral) for kind in edge_types) or len(set(edge_types)) != len(edge_types):
        raise ValueError(f"'edge_types' must be a count or a list of distinct integers, not {edge_types!r}")
    return [int(kind) for kind in edge_types]


@torch.compiler.disable
def build_subgraphs(
    x: Tensor, edge_index: Tensor, edge_type: Tensor, batch: Tensor | None, edge_types: list[int]
) -> Subgraphs:
    """The connected subgraph, then one for each of `edge_types`. Each is a set of pairs, with every self-loop."""
    num_nodes, count = len(x), 1 + len(edge_types)
    if batch is None:
        batch = torch.zeros(num_nodes, dtype=torch.long, device=x.device)
    _check_graph(num_nodes, edge_index, edge_type, batch)
    is_link = edge_index[0] != edge_index[1]
    (sources, targets), kinds = edge_index[:, is_link].long(), edge_type[is_link].long()
    is_kind = kinds[:, None] == kinds.new_tensor(edge_types)
    if not is_kind.any(1).all():
        unknown = int(kinds[~is_kind.any(1)][0])
        raise ValueError(f"'edge_type' holds {unknown}, which is not among the layer's 'edge_types', {edge_types}")

    every = torch.arange(num_nodes * count, device=x.device)
    neighbourhoods = torch.cat([every, targets * count, targets * count + 1 + is_kind.nonzero()[:, 1]])
    pairs = torch.unique(neighbourhoods * num_nodes + torch.cat([every // count, sources, sources]))
    neighbourhoods = pairs // num_nodes
    ptr = torch.cat([every.new_zeros(1), torch.bincount(neighbourhoods).cumsum(0)])

    order = ranks = None
    if (batch[1:] < batch[:-1]).any():
        batch, order = batch.sort(stable=True)
        ranks = order.argsort()
    return Subgraphs(
        pairs - neighbourhoods * num_nodes, neighbourhoods, ptr, PairLayout.from_batch(batch), order, ranks
    )


def _check_graph(num_nodes: int, edge_index: Tensor, edge_type: Tensor, batch: Tensor) -> None:
    if not (isinstance(edge_index, Tensor) and is_integer(edge_index) and edge_index.shape[:-1] == (2,)):
        raise ValueError(f"'edge_index' must be integers of shape [2, num_edges], not {describe(edge_index)}")
    for name, value, size in (("edge_type", edge_type, edge_index.size(1)), ("batch", batch, num_nodes)):
        if not (isinstance(value, Tensor) and is_integer(value) and value.shape == (size,)):
            raise ValueError(f"'{name}' must be integers of shape [{size}], not {describe(value)}")
    outside = edge_index[(edge_index < 0) | (edge_index >= num_nodes)]
    if len(outside):
        raise ValueError(f"'edge_index' names node {int(outside[0])}, but 'x' has {num_nodes} nodes")
    graphs = batch[edge_index.long()]
    crossing = (graphs[0] != graphs[1]).nonzero()
    if len(crossing):
        raise ValueError(f"Column {int(crossing[0])} of 'edge_index' joins two different graphs of 'batch'")
