"""One graph and its split, checked and on the encoder's device."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from .._checks import check_count, describe, is_integer


class Nodes(NamedTuple):
    """Labelled nodes: their ids and their classes, `[n]` each."""

    ids: Tensor
    y: Tensor

    def accuracy(self, logits: Tensor) -> float:
        """`logits` is `[N, classes]`, for the whole graph. NaN if there are no nodes."""
        correct = int((logits[self.ids].argmax(1) == self.y).sum())
        return correct / len(self.y) if len(self.y) else float("nan")


@dataclass(frozen=True)
class SplitGraph:
    x: Tensor
    edge_index: Tensor
    num_classes: int
    train: Nodes
    valid: Nodes
    test: Nodes

    @classmethod
    def from_data(cls, data: Data, split: int, device: torch.device) -> Self:
        if not isinstance(data, Data):
            raise ValueError(f"'data' must be one graph, a Data such as dataset[0], not {describe(data)}")
        for name in ("x", "edge_index", "y", "train_mask", "val_mask", "test_mask"):
            if not isinstance(getattr(data, name, None), Tensor):
                hint = "; torch_geometric.transforms.RandomNodeSplit makes the masks" if "mask" in name else ""
                raise ValueError(f"'data' needs a tensor '{name}'{hint}")
        size, edges = len(data.x), data.edge_index
        if not is_integer(edges) or edges.dim() != 2 or len(edges) != 2 or ((edges < 0) | (edges >= size)).any():
            raise ValueError(f"'edge_index' must be integers of shape [2, edges], from 0 to {size - 1}")
        if not is_integer(data.y) or data.y.shape not in ((size,), (size, 1)):
            raise ValueError(f"'y' must be one integer class per node, of shape [{size}], not {describe(data.y)}")
        check_count("split", split, minimum=0)
        y = data.y.reshape(size).to(device, torch.long)
        train, valid, test = (_masked_nodes(data, name, split, y) for name in ("train_mask", "val_mask", "test_mask"))
        for name, nodes in (("train_mask", train), ("val_mask", valid)):
            if not len(nodes.ids):
                raise ValueError(f"'{name}' selects no labelled node")
        return cls(data.x.to(device), edges.to(device), int(y.max()) + 1, train, valid, test)


def _masked_nodes(data: Data, name: str, split: int, y: Tensor) -> Nodes:
    mask = data[name]
    if mask.dtype != torch.bool or mask.dim() not in (1, 2) or len(mask) != len(y):
        raise ValueError(f"'{name}' must be booleans of shape [{len(y)}] or [{len(y)}, splits], not {describe(mask)}")
    # Some data sets have a column of training nodes per split, but one test mask for all.
    columns = mask if mask.dim() == 2 else mask[:, None].expand(-1, data.train_mask[0].numel())
    if split >= columns.size(1):
        raise ValueError(f"'split' is {split}, but '{name}' has only {columns.size(1)} column(s), counted from 0")
    selected = columns[:, split].to(y.device)
    if unlabelled := int((selected & (y < 0)).sum()):
        warnings.warn(f"'{name}' selects {unlabelled} node(s) with a negative label; they are left out", stacklevel=2)
    ids = (selected & (y >= 0)).nonzero()[:, 0]
    return Nodes(ids, y[ids])
