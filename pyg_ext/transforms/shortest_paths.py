from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from .._checks import check_count
from ..ops.path_search import DEFAULT_MAX_NODES, Adjacency, check_graph_sizes, check_max_nodes, find_distances
from ._batching import attach, graph_of


class AddShortestPaths(BaseTransform):
    """Adds `spd`, `[n²]` int16, to a graph or a `Batch`: at `i * n + j`, the number of hops from i to j along edge
    direction, or -1 if there is no path. Apply it after any transform that changes nodes or edges.

    Args:
        max_nodes: A larger graph is refused.
    """

    def __init__(self, max_nodes: int = DEFAULT_MAX_NODES) -> None:
        check_max_nodes(max_nodes)
        self.max_nodes = max_nodes

    def forward(self, data: Data) -> Data:
        edge_index, ptr = graph_of(data)
        check_graph_sizes(ptr, self.max_nodes)
        return attach(data, ptr, per_pair=True, spd=find_distances(edge_index, ptr))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(max_nodes={self.max_nodes})"


class AddEdgeSequences(BaseTransform):
    """Adds `spd`, as :class:`AddShortestPaths` does, and `hops`, `[n², max_hops]` int32: the first edges of one
    shortest path from i to j, then -1. Only `paths="one"` reads it.

    The entries are columns of the graph's own `edge_index`, also after batching; see
    :func:`~pyg_ext.ops.batch_wide_hops`. Of tied paths it takes the one whose interior nodes v have the least `Σ 2^v`,
    as the official code does, and of parallel edges the last listed. Self-loops are on no path.

    Args:
        max_hops: How many edges of each path to keep.
        max_nodes: A larger graph is refused.
    """

    def __init__(self, max_hops: int = 5, *, max_nodes: int = DEFAULT_MAX_NODES) -> None:
        check_count("max_hops", max_hops)
        check_max_nodes(max_nodes)
        self.max_hops = max_hops
        self.max_nodes = max_nodes

    def forward(self, data: Data) -> Data:
        edge_index, ptr = graph_of(data)
        check_graph_sizes(ptr, self.max_nodes)
        spd, hops = Adjacency.from_edges(edge_index, ptr).paths(self.max_hops)
        return attach(data, ptr, per_pair=True, spd=spd.to(edge_index.device), hops=hops.to(edge_index.device))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(max_hops={self.max_hops}, max_nodes={self.max_nodes})"
