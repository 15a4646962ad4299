"""Shortest paths within each graph of a batch. The search runs on the CPU, wherever the graph lives."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._checks import check_count, describe, is_integer
from .kernels import search
from .kernels.search import NO_EDGE
from .layout import PairLayout

DEFAULT_MAX_NODES = 10_000
# Distances are int16.
_NODE_LIMIT = 2**15


class Adjacency(NamedTuple):
    """Checked edges, grouped by source: see :func:`kernels.search.group_edges`."""

    ptr: np.ndarray
    starts: np.ndarray
    targets: np.ndarray
    columns: np.ndarray
    ranks: np.ndarray

    @staticmethod
    def from_edges(edge_index: Tensor, ptr: np.ndarray) -> "Adjacency":
        edges = _host_edges(edge_index)
        column, *groups = search.group_edges(edges, ptr)
        _refuse_bad_column(edges, ptr, column)
        return Adjacency(ptr, *groups)

    def distances(self) -> Tensor:
        """`[P]` int16."""
        return torch.from_numpy(search.distances(self.ptr, self.starts, self.targets))

    def paths(self, max_hops: int) -> tuple[Tensor, Tensor]:
        """Distances, `[P]` int16, and the first edges of one path per pair, `[P, max_hops]` int32."""
        spd, hops = search.paths(self.ptr, self.starts, self.targets, self.ranks, max_hops)
        return torch.from_numpy(spd), torch.from_numpy(hops)


def find_distances(edge_index: Tensor, ptr: np.ndarray) -> Tensor:
    """`Adjacency.distances` in one kernel call, which matters for a single small graph."""
    edges = _host_edges(edge_index)
    column, spd = search.distances_from_edges(edges, ptr)
    _refuse_bad_column(edges, ptr, column)
    return torch.from_numpy(spd) if edge_index.is_cpu else torch.from_numpy(spd).to(edge_index.device)


def _host_edges(edge_index: Tensor) -> np.ndarray:
    if not (
        isinstance(edge_index, Tensor)
        and edge_index.layout == torch.strided
        and edge_index.shape[:-1] == (2,)
        and is_integer(edge_index)
    ):
        raise ValueError(
            f"'edge_index' must be a dense integer tensor of shape [2, num_edges], not {describe(edge_index)}"
        )
    if type(edge_index) is not Tensor and hasattr(edge_index, "as_tensor"):  # PyG's EdgeIndex
        edge_index = edge_index.as_tensor()
    return np.ascontiguousarray((edge_index if edge_index.is_cpu else edge_index.cpu()).numpy(), np.int64)


def _refuse_bad_column(edges: np.ndarray, ptr: np.ndarray, column: int) -> None:
    if column != NO_EDGE:
        source, target = edges[:, column]
        in_range = min(source, target) >= 0 and max(source, target) < ptr[-1]
        fault = "joins two different graphs" if in_range else f"is out of range for {ptr[-1]} nodes"
        raise ValueError(f"Column {column} of 'edge_index', {source} -> {target}, {fault}")


def check_max_nodes(max_nodes: int) -> None:
    check_count("max_nodes", max_nodes)
    if max_nodes > _NODE_LIMIT:
        raise ValueError(f"'max_nodes' can be at most {_NODE_LIMIT}, since distances are int16, not {max_nodes}")


def check_graph_sizes(ptr: np.ndarray, max_nodes: int) -> None:
    """Refuses a graph whose pairs would exhaust memory, before any are allocated."""
    if ptr[-1] <= max_nodes:
        return
    sizes = np.diff(ptr)
    if (size := int(sizes.max())) > max_nodes:
        which = f"Graph {sizes.argmax()} of the batch" if len(sizes) > 1 else "The graph"
        raise ValueError(
            f"{which} has {size:,} nodes ({size**2:,} pairs), more than max_nodes={max_nodes:,}. Raise 'max_nodes' if "
            f"memory allows, or work on subgraphs (torch_geometric.utils.k_hop_subgraph). If these are several "
            f"graphs, pass 'batch'."
        )


def batch_wide_hops(hops: Tensor, edge_index: Tensor, layout: PairLayout) -> Tensor:
    """Turns `hops`, which count each graph's own edges, into columns of the batch's `edge_index`.

    Args:
        hops: `[P, max_hops]`, from :class:`~pyg_ext.transforms.AddEdgeSequences`.
        edge_index: `[2, E]`.
        layout: The batch's layout.

    Returns:
        `[P, max_hops]` int64. Padding stays -1.
    """
    graph_of_edge = torch.bucketize(edge_index[0].contiguous(), layout.ptr[1:], right=True)
    graph_of_edge, columns = graph_of_edge.sort(stable=True)
    first_edge = torch.searchsorted(graph_of_edge, torch.arange(layout.num_graphs, device=hops.device))
    shift = first_edge.repeat_interleave(layout.pair_ptr.diff(), output_size=layout.num_pairs)
    columns = torch.cat([columns, columns.new_full((1,), NO_EDGE)])
    return columns[torch.where(hops == NO_EDGE, NO_EDGE, hops + shift[:, None])]
