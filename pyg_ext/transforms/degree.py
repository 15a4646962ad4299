import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from ..ops.path_search import Adjacency
from ._batching import attach, graph_of


class AddDegree(BaseTransform):
    """Adds `in_degree` and `out_degree`, `[N]` int64, to a graph or a `Batch`.

    Every listed edge counts: each parallel edge, and a self-loop once in each direction.
    """

    def forward(self, data: Data) -> Data:
        edge_index, ptr = graph_of(data)
        Adjacency.from_edges(edge_index, ptr)  # refuses bad edges
        out_degree, in_degree = (torch.bincount(ends, minlength=int(ptr[-1])) for ends in edge_index)
        return attach(data, ptr, per_pair=False, in_degree=in_degree, out_degree=out_degree)
