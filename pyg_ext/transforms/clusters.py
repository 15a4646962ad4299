from itertools import pairwise

import numpy as np
import pymetis
import torch
from scipy.sparse import csr_array
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from .._checks import check_count
from ..ops.path_search import Adjacency
from ._batching import attach, graph_of


class AddClusters(BaseTransform):
    """Adds `cluster`, `[N]` int64: METIS's split of the nodes into parts of about equal size with few edges between.

    Direction, self-loops and repeated edges are ignored, and the result is the same on every run. Each graph of a
    `Batch` is split by itself. A part may be empty; a graph of at most `num_clusters` nodes gets a part per node.
    """

    def __init__(self, num_clusters: int) -> None:
        check_count("num_clusters", num_clusters)
        self.num_clusters = int(num_clusters)

    def forward(self, data: Data) -> Data:
        edge_index, ptr = graph_of(data)
        Adjacency.from_edges(edge_index, ptr)  # refuses bad edges
        edges = edge_index.numpy(force=True)
        source, target = edges[:, edges[0] != edges[1]]
        # METIS may crash unless each edge is listed once in each direction and there are no loops.
        directed = csr_array((np.ones(len(source), bool), (source, target)), shape=(ptr[-1], ptr[-1]))
        links = directed + directed.T
        cluster = np.empty(ptr[-1], np.int64)
        for start, stop in pairwise(ptr):
            cluster[start:stop] = self._split(links[start:stop, start:stop])
        return attach(data, ptr, per_pair=False, cluster=torch.from_numpy(cluster).to(edge_index.device))

    def _split(self, links: csr_array) -> np.ndarray:
        if links.shape[0] <= self.num_clusters:
            return np.arange(links.shape[0])
        adjacency = pymetis.CSRAdjacency(links.indptr, links.indices)
        return np.asarray(pymetis.part_graph(self.num_clusters, adjacency, options=pymetis.Options(seed=0))[1])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.num_clusters})"
