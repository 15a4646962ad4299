"""What lets one transform serve both a single graph and a whole `Batch`."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from ..ops.layout import PairLayout, offsets


def graph_of(data: Data) -> tuple[Tensor, np.ndarray]:
    """Returns `edge_index`, and each graph's first node as `[graphs + 1]`."""
    if not isinstance(data, Data):
        raise ValueError(f"Expected a Data or a Batch of them, not {type(data).__name__}; see to_homogeneous()")
    store = data._store._mapping  # PyG's own look-ups take longer than the search of a small graph
    edge_index, batch, x = store.get("edge_index"), store.get("batch"), store.get("x")
    is_plain = type(data) is Data and type(x) is Tensor and "num_nodes" not in store
    num_nodes = x.shape[0] if is_plain else data.num_nodes
    if num_nodes is None:
        raise ValueError("The graph's size is unknown: set 'x' or 'num_nodes'")
    if edge_index is None:
        if "adj_t" in store or "adj" in store:
            raise ValueError("The graph has a sparse adjacency matrix, but this transform needs 'edge_index'")
        edge_index = torch.empty(2, 0, dtype=torch.long)
    if batch is None:
        return edge_index, np.array([0, num_nodes], np.int64)
    return edge_index, PairLayout.from_batch(batch, data.num_graphs if isinstance(data, Batch) else None).host_ptr


def attach(data: Data, ptr: np.ndarray, *, per_pair: bool, **attributes: Tensor) -> Data:
    """Sets node or pair attributes; on a `Batch`, so that `to_data_list()` keeps them."""
    for name, value in attributes.items():
        data[name] = value
    if isinstance(data, Batch) and hasattr(data, "_slice_dict"):
        slices = torch.from_numpy(offsets(np.diff(ptr) ** 2) if per_pair else ptr)
        # New dictionaries, because the shallow copy shares the old ones with the caller's batch.
        data._slice_dict = {**data._slice_dict, **dict.fromkeys(attributes, slices)}
        data._inc_dict = {**data._inc_dict, **dict.fromkeys(attributes, torch.zeros_like(slices[1:]))}
    return data
