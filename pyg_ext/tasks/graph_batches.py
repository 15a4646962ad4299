"""Collating batches of graphs by position."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.data.collate import collate

from ..ops.layout import offsets, ranges

# All that the graph-level task reads.
_KEYS = ("x", "edge_index", "edge_attr", "y", "y_bound")


class GraphBatches:
    """Maps a list of positions to one `Data` with `x`, `edge_index`, `edge_attr`, `batch` and the labels.

    A list, or an `InMemoryDataset` without a transform, is gathered from its joined tensors in a few calls, and not
    graph by graph as PyG's loader does. Any other data set is read on every pass, so that its transform runs.

    Attributes:
        sizes: `[graphs]`, the node counts.
        y: `[graphs, tasks]` float64 with NaN for gaps, or `None` without labels.
        y_bound: Like `y`: 1 where the true value is above the label, -1 where it is below, else 0.
        prepare: An optional transform for each batch.
    """

    def __init__(self, graphs: Sequence[Data], name: str) -> None:
        if len(graphs) == 0:
            raise ValueError(f"'{name}' has no graphs")
        self.prepare: Callable[[Data], Data] | None = None
        self._lazy: Sequence[Data] | None = None
        if isinstance(graphs, InMemoryDataset) and graphs.transform is None and graphs.slices is not None:
            self._data, self._slices, self._ids = graphs._data, graphs.slices, torch.as_tensor(graphs.indices())
        else:
            is_list = isinstance(graphs, list | tuple)
            self._lazy = None if is_list else graphs
            parts = [_essentials(graphs[index], f"{name}[{index}]", is_list) for index in range(len(graphs))]
            self._data, self._slices = _join(parts, name)
            self._ids = torch.arange(len(parts))
        if "x" not in self._slices:
            raise ValueError(f"The graphs of '{name}' have no 'x'")
        self.sizes: np.ndarray = self._slices["x"].diff()[self._ids].numpy()
        self.y, self.y_bound = self._labels("y", name), self._labels("y_bound", name)

    def __call__(self, positions: list[int]) -> Data:
        sizes = torch.from_numpy(self.sizes[positions])
        if self._lazy is not None:
            whole = Batch.from_data_list([self._lazy[position] for position in positions])
            batch = Data(x=whole.x, edge_index=whole.edge_index, edge_attr=whole.edge_attr, batch=whole.batch)
        else:
            ids = self._ids[positions]
            batch = Data(x=self._gather("x", ids), edge_attr=self._gather("edge_attr", ids))
            shifts = torch.from_numpy(offsets(sizes.numpy())[:-1]).repeat_interleave(self._counts("edge_index", ids))
            batch.edge_index = self._gather("edge_index", ids, dim=1)
            batch.edge_index += shifts
            batch.batch = torch.repeat_interleave(sizes)
        batch.position = torch.tensor(positions)
        return batch if self.prepare is None else self.prepare(batch)

    def _counts(self, key: str, ids: Tensor) -> Tensor:
        return self._slices[key][ids + 1] - self._slices[key][ids]

    def _gather(self, key: str, ids: Tensor, dim: int = 0) -> Tensor | None:
        if key not in self._slices:
            return None
        counts = self._counts(key, ids)
        return self._data[key].index_select(dim, ranges(self._slices[key][ids], counts, int(counts.sum())))

    def _labels(self, key: str, name: str) -> Tensor | None:
        if key not in self._slices:
            return None
        if len(self._counts(key, self._ids).unique()) > 1:
            raise ValueError(f"The graphs of '{name}' differ in the length of '{key}': give one value per task")
        labels = self._gather(key, self._ids)
        return None if labels is None else labels.reshape(len(self._ids), -1).double()


def _essentials(graph: Data, where: str, with_structure: bool) -> Data:
    for key in ("x", "edge_index"):
        if getattr(graph, key, None) is None:
            raise ValueError(f"{where} has no '{key}'")
    kept = {key: torch.as_tensor(graph[key]) for key in _KEYS if getattr(graph, key, None) is not None}
    labels: dict[str, Tensor] = {key: kept[key].flatten() for key in ("y", "y_bound") if key in kept}
    return Data(**{**kept, **labels}) if with_structure else Data(x=torch.empty(len(graph.x), 0), **labels)


def _join(graphs: list[Data], name: str) -> tuple[Data, dict[str, Tensor]]:
    keys = sorted(graphs[0].keys())
    for index, graph in enumerate(graphs):
        if sorted(graph.keys()) != keys:
            raise ValueError(f"{name}[{index}] has {sorted(graph.keys())}, but {name}[0] has {keys}")
    try:
        data, slices, _ = collate(Data, graphs, increment=False, add_batch=False)
    except RuntimeError as error:
        raise ValueError(f"The graphs of '{name}' differ in their feature shapes: {error}") from error
    return data, slices
