"""A batch's degrees, distances and paths: taken from the caller if they fit its edges, else computed."""

import numpy as np
import torch
from torch import Tensor

from .._checks import describe, is_integer
from .kernels import search
from .layout import PairLayout
from .path_search import Adjacency, batch_wide_hops, check_graph_sizes


def _stale(name: str, transform: str, reason: str) -> ValueError:
    return ValueError(
        f"'{name}' does not fit this graph: {reason}. If nodes or edges were added, dropped or reordered after it was "
        f"computed, run {transform} again, as the last transform."
    )


def _host_array(name: str, value: Tensor, shape: tuple[int, ...], dtype: type, transform: str) -> np.ndarray:
    if not isinstance(value, Tensor) or value.shape != shape or not is_integer(value):
        raise _stale(name, transform, f"expected integers of shape {list(shape)}, not {describe(value)}")
    array = value.numpy(force=True)
    narrowed: np.ndarray = np.ascontiguousarray(array, dtype)
    if array.dtype != dtype and (narrowed != array).any():
        raise _stale(name, transform, "its values are out of range")
    return narrowed


class Structure:
    """One batch's checked edges, with the distances and paths that were asked for.

    Attributes:
        spd: `[P]` int16, after :meth:`resolve_paths`.
        hops: `[P, max_hops]` batch-wide columns, after :meth:`resolve_paths` with `max_hops`; else `None`.
    """

    spd: Tensor
    hops: Tensor | None = None

    def __init__(self, edge_index: Tensor, layout: PairLayout, max_nodes: int | None = None) -> None:
        if max_nodes is not None:
            check_graph_sizes(layout.host_ptr, max_nodes)
        self.layout = layout
        self.adjacency = Adjacency.from_edges(edge_index, layout.host_ptr)
        self.edge_index = edge_index.long()
        # What the fused path sum reads. They are tensors so that `torch.compile` can pass them along.
        self.edge_groups = [layout.pair_ptr, *map(torch.from_numpy, self.adjacency[1:4])]

    def resolve_paths(self, spd: Tensor | None, hops: Tensor | None, max_hops: int | None) -> None:
        """Sets `spd` and, if `max_hops` is given, `hops`."""
        edges, num_pairs, device = self.adjacency, self.layout.num_pairs, self.edge_index.device
        if spd is not None:
            transform = "AddShortestPaths" if max_hops is None else "AddEdgeSequences"
            distances = _host_array("spd", spd, (num_pairs,), np.int16, transform)
            if not search.distances_fit(edges.ptr, edges.starts, edges.targets, distances):
                raise _stale("spd", transform, "its distances are not those of 'edge_index'")
        if max_hops is not None and hops is None:
            spd, hops = edges.paths(max_hops)
        else:
            spd = edges.distances() if spd is None else spd
            if max_hops is not None and hops is not None:
                hops = self._checked_hops(hops, spd, max_hops)
        self.spd = spd.to(device, torch.int16)
        if max_hops is not None and hops is not None:
            self.hops = batch_wide_hops(hops.to(device), self.edge_index, self.layout)

    def _checked_hops(self, hops: Tensor, spd: Tensor, max_hops: int) -> Tensor:
        edges, transform = self.adjacency, f"AddEdgeSequences(max_hops={max_hops})"
        if isinstance(hops, Tensor) and hops.dim() == 2:
            hops = hops[:, :max_hops]
        paths = _host_array("hops", hops, (len(spd), max_hops), np.int32, transform)
        distances = np.ascontiguousarray(spd.numpy(force=True), np.int16)
        if not search.paths_fit(edges.ptr, edges.starts, edges.targets, edges.ranks, distances, paths):
            raise _stale("hops", transform, "its paths do not follow 'edge_index'")
        return hops

    def degrees(self, in_degree: Tensor | None = None, out_degree: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """In-degrees and out-degrees, `[N]` each. Given ones may exceed the counts here, as the degrees of a whole
        graph do on a sampled subgraph."""
        sources, targets = self.edge_index
        return self._degree("in_degree", targets, in_degree), self._degree("out_degree", sources, out_degree)

    def _degree(self, name: str, ends: Tensor, given: Tensor | None) -> Tensor:
        counted = torch.bincount(ends, minlength=self.layout.num_nodes)
        if given is None:
            return counted
        if (_host_array(name, given, (len(counted),), np.int64, "AddDegree") < counted.numpy(force=True)).any():
            raise _stale(name, "AddDegree", "'edge_index' has more edges at some node")
        return given

    def count_out_neighbours(self) -> Tensor:
        """`[N]`: the out-degree, with parallel edges counted once."""
        (sources, targets), num_nodes = self.edge_index, self.layout.num_nodes
        return torch.bincount((sources * num_nodes + targets).unique() // max(num_nodes, 1), minlength=num_nodes)
